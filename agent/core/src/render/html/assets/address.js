// What an address can ask for: one pod, as `#pod=NAME`, or one probe, as `#probe-CONTAINER-INDEX`.

/**
 * @param {Timeline[]} timelines
 * @returns {void}
 */
function followAddress(timelines) {
  const parts = [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll('[data-pod]'))];
  const pods = [...new Set(parts.map((part) => part.dataset.pod ?? ''))];
  const choice = element('select', '', new Option('all pods', ''), ...pods.map((pod) => new Option(pod, pod)));
  const caveat = element('span', 'muted', 'The answer above and the notes are still those of all pods.');
  if (pods.length > 1) {
    document.querySelector('#overview h2')?.after(element('p', 'controls', element('label', '', 'Show ', choice), caveat));
  }
  choice.addEventListener('change', () => (location.hash = String(new URLSearchParams({ pod: choice.value }))));

  /** @type {(pod: string) => void} */
  const narrow = (pod) => {
    choice.value = pods.includes(pod) ? pod : '';
    caveat.hidden = !choice.value;
    for (const part of parts) part.hidden = choice.value !== '' && part.dataset.pod !== pod;
    timelines.forEach((timeline) => timeline.draw());
  };
  /** @type {(hash: string) => void} */
  const follow = (hash) => {
    const pod = new URLSearchParams(hash.slice(1)).get('pod');
    if (pod !== null || !hash) narrow(pod ?? '');
    const [number, index] = /^#probe-(\d+)-(\d+)$/.exec(hash)?.slice(1).map(Number) ?? [];
    const timeline = timelines[number];
    if (!timeline?.chart.container.probes[index]) return;
    if (!timeline.place.offsetWidth) narrow('');
    timeline.select(index);
    timeline.frame();
    timeline.draw();
    timeline.chart.canvas.focus({ preventScroll: true });
    timeline.place.scrollIntoView();
    timeline.reveal();
  };
  addEventListener('hashchange', () => follow(location.hash));
  // A link to where the page already is fires no event.
  document.addEventListener('click', ({ target }) => {
    if (target instanceof HTMLAnchorElement && target.href === location.href) follow(location.hash);
  });
  caveat.hidden = true;
  if (location.hash) follow(location.hash);
}
