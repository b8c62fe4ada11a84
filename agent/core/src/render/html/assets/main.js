// Starts the page.

/**
 * Paper is white, and cannot be unfolded.
 * @param {() => void} draw
 * @returns {void}
 */
function prepareForPrinting(draw) {
  addEventListener('beforeprint', () => {
    const folded = [...document.querySelectorAll('details')].filter((it) => !it.open && !it.closest('.timeline'));
    /** @type {(printing: boolean) => void} */
    const set = (printing) => {
      folded.forEach((it) => (it.open = printing));
      document.documentElement.classList.toggle('printing', printing);
      draw();
    };
    set(true);
    addEventListener('afterprint', () => set(false), { once: true });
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
  prepareForPrinting(draw);
  followKeys(all);
  followAddress(all);
  return all;
}

const timelines = start();
