// The address says what is shown, and opening it shows that again. Its parts are joined by `&`:
// `pod=NAME`, a place such as `notes`, `container-N` or `probe-N-INDEX`, and `view=FROM-TO`.

/** Browsers refuse an address that changes much more often, as it would under the wheel. */
const ADDRESS_PAUSE_MS = 100;

/**
 * @param {string | null} pod
 * @param {string[]} others
 * @returns {string}
 */
function addressOf(pod, ...others) {
  return `#${[...(pod ? [new URLSearchParams({ pod })] : []), ...others].join('&')}`;
}

/**
 * Adds links that narrow the page to one pod. A menu would keep the timeline's keys for itself.
 * @returns {(pod: string | null) => string | null} narrows it, and gives the pod if there is such a one
 */
function offerPods() {
  const parts = [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll('[data-pod]'))];
  const pods = new Set(parts.map((part) => part.dataset.pod));
  /** @type {(label: string, pod: string | null) => HTMLElement} */
  const link = (label, pod) => Object.assign(element('a', 'link choice', label), { href: addressOf(pod) });
  const name = element('strong', '');
  const caveat = '. The answer above and the notes are still those of all pods. ';
  const notice = element('p', 'narrowed', 'Showing only ', name, caveat, link('Show all pods', null));
  notice.hidden = true;
  if (pods.size > 1) {
    document.querySelector('#overview h2')?.after(notice);
    for (const row of parts.filter((part) => part.matches('li'))) row.append(link('only this pod', row.dataset.pod ?? null));
  }
  return (wanted) => {
    const pod = wanted !== null && pods.has(wanted) ? wanted : null;
    name.textContent = pod;
    notice.hidden = !pod;
    for (const part of parts) part.hidden = pod !== null && part.dataset.pod !== pod;
    return pod;
  };
}

/**
 * @param {Timeline[]} timelines
 * @returns {void}
 */
function followAddress(timelines) {
  const narrow = offerPods();
  /** @type {string | null} */
  let pod = null;
  let pending = 0;

  /** @type {() => void} */
  const follow = () => {
    clearTimeout(pending);
    const parts = new URLSearchParams(location.hash.slice(1));
    const place = [...parts].find(([, value]) => !value)?.[0] ?? '';
    const [number, index] = /^(?:probe|container)-(\d+)(?:-(\d+))?$/.exec(place)?.slice(1).map(Number) ?? [];
    const [from, to] = /^(\d{1,15})-(\d{1,15})$/.exec(parts.get('view') ?? '')?.slice(1).map(Number) ?? [];
    const timeline = timelines[number];
    const hasProbe = Boolean(timeline?.chart.container.probes[index]);
    pod = narrow(parts.get('pod'));
    timelines.forEach((it) => it.reset());
    if (hasProbe) {
      timeline.select(index);
      timeline.frame();
    }
    if (from < to) timeline?.chart.view.show(from, to);
    timelines.forEach((it) => it.draw());
    if (!hasProbe) return place ? document.getElementById(place)?.scrollIntoView() : undefined;
    timeline.chart.canvas.focus({ preventScroll: true });
    timeline.place.scrollIntoView();
    timeline.reveal();
  };

  for (const timeline of timelines) {
    const { view, probes } = timeline.chart;
    /** @type {() => void} */
    const write = () => {
      const place = probes.selected === null ? `container-${timeline.number}` : `probe-${timeline.number}-${probes.selected}`;
      history.replaceState(null, '', addressOf(pod, place, `view=${Math.round(view.from)}-${Math.round(view.to)}`));
    };
    timeline.onChange = () => {
      clearTimeout(pending);
      pending = setTimeout(write, ADDRESS_PAUSE_MS);
    };
  }
  addEventListener('hashchange', follow);
  // A link within the page keeps to the chosen pod, and works even if the address is already its own.
  document.addEventListener('click', (event) => {
    const link = event.target instanceof Element && event.target.closest('a[href^="#"]');
    if (!(link instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.pushState(null, '', link.matches('.choice') ? link.href : addressOf(pod, link.hash.slice(1)));
    follow();
  });
  if (location.hash) follow();
}
