// Starts the page.

/**
 * Paper cannot be unfolded.
 * @returns {void}
 */
function unfoldForPrinting() {
  addEventListener('beforeprint', () => {
    const folded = [...document.querySelectorAll('details')].filter((it) => !it.open && !it.closest('.timeline'));
    folded.forEach((it) => (it.open = true));
    addEventListener('afterprint', () => folded.forEach((it) => (it.open = false)), { once: true });
  });
}

/** @returns {Timeline[]} */
function start() {
  /** @type {Trace} */
  const trace = JSON.parse(document.getElementById('data')?.textContent ?? '');
  const places = [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll('.timeline'))];
  const all = places.map((place) => new Timeline(place, trace));
  /** @type {() => void} */
  const draw = () => all.forEach((timeline) => timeline.draw());
  // It reports once at the start, too.
  new ResizeObserver(draw).observe(/** @type {HTMLElement} */ (document.querySelector('header')));
  for (const query of ['(prefers-color-scheme: dark)', 'print']) matchMedia(query).addEventListener('change', draw);
  addCopyButtons();
  unfoldForPrinting();
  followKeys(all);
  followAddress(all);
  return all;
}

const timelines = start();
