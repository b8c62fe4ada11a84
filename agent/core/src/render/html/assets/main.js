// Puts a timeline in each container's section.

class Timeline {
  /**
   * @param {HTMLElement} place
   * @param {Trace} trace
   * @param {Container} container
   */
  constructor(place, trace, container) {
    this.chart = new Chart(trace, container);
    this.legend = legendOf(this.chart);
    this.range = element('span', 'range muted');
    this.headline = element('div', '');
    this.headline.setAttribute('aria-live', 'polite');
    this.detail = element('div', '');

    const { canvas } = this.chart;
    canvas.tabIndex = 0;
    // With this role a screen reader passes the arrow keys on.
    canvas.setAttribute('role', 'application');
    canvas.setAttribute('aria-label', `Timeline of ${container.label}. The arrow keys step through its probes.`);
    const { buttons, help } = controlsOf(this);
    followPointer(this);
    place.replaceChildren(
      element('div', 'controls', ...buttons),
      canvas,
      element('div', 'under', this.legend.list, this.range),
      help,
    );

    if (container.probes.length) {
      place.append(element('div', 'detail', this.headline, this.detail));
      this.select(container.worst ?? mostTelling(container.probes));
    }
  }

  /**
   * @param {number} index
   * @returns {void}
   */
  select(index) {
    const { view, probes, container } = this.chart;
    const probe = container.probes[index];
    probes.selected = index;
    if (probe.at > view.to || probe.at + probe.duration < view.from) view.pan(probe.at - view.from - view.span / 6);
    this.headline.replaceChildren(headlineOf(probe));
    this.detail.replaceChildren(detailOf(probe));
  }

  /** @returns {void} */
  draw() {
    this.chart.draw();
    this.legend.draw();
    this.range.textContent = this.chart.view.describe();
  }
}

/**
 * The index of the slowest failure, or else of the slowest probe.
 * @param {Probe[]} probes
 * @returns {number}
 */
function mostTelling(probes) {
  /** @type {(a: Probe, b: Probe) => boolean} */
  const outranks = (a, b) => (a.failed === b.failed ? a.duration > b.duration : a.failed);
  return probes.reduce((best, probe, index) => (outranks(probe, probes[best]) ? index : best), 0);
}

/** @returns {Timeline[]} */
function start() {
  /** @type {Trace} */
  const trace = JSON.parse(document.getElementById('data')?.textContent ?? '');
  const places = [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll('.timeline'))];
  const all = places.map((place) => new Timeline(place, trace, trace.containers[Number(place.dataset.container)]));
  /** @type {() => void} */
  const draw = () => all.forEach((timeline) => timeline.draw());
  // It reports once at the start, too.
  new ResizeObserver(draw).observe(/** @type {HTMLElement} */ (document.querySelector('header')));
  for (const query of ['(prefers-color-scheme: dark)', 'print']) matchMedia(query).addEventListener('change', draw);
  return all;
}

const timelines = start();
