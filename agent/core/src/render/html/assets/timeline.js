// One container's chart, with its controls and the card of the selected probe.

class Timeline {
  /**
   * @param {HTMLElement} place
   * @param {Trace} trace
   */
  constructor(place, trace) {
    this.place = place;
    this.number = Number(place.dataset.container);
    const container = trace.containers[this.number];
    this.chart = new Chart(trace, container);
    this.actions = actionsOf(this);
    this.legend = legendOf(this.chart);
    this.range = element('span', 'range muted');
    this.headline = element('div', '');
    this.headline.setAttribute('aria-live', 'polite');
    this.detail = element('div', '');
    this.link = element('a', 'link', 'Link to this probe');

    const { canvas } = this.chart;
    canvas.tabIndex = 0;
    // With this role a screen reader passes the arrow keys on.
    canvas.setAttribute('role', 'application');
    canvas.setAttribute('aria-label', `Timeline of ${container.label}. The arrow keys step through its probes.`);
    const { buttons: [forView, ...forProbes], help } = controlsOf(this);
    const share = element('span', 'group', this.link, copyButton('Copy link', () => this.link.href, this.link));
    this.card = element('div', 'detail', element('div', 'controls', ...forProbes, share), this.headline, this.detail);
    this.card.hidden = !container.probes.length;
    followPointer(this);
    place.replaceChildren(element('div', 'controls', forView, this.range), canvas, this.legend.list, this.card, help);
    /** Called when a person has changed the selection or the view. */
    this.onChange = () => {};
    this.reset();
  }

  /**
   * As the page opens: the whole trace, and its worst probe.
   * @returns {void}
   */
  reset() {
    const { view, container } = this.chart;
    view.show(0, view.length);
    if (container.probes.length) this.select(container.worst ?? mostTelling(container.probes));
  }

  /**
   * @param {number} index
   * @returns {void}
   */
  select(index) {
    const { probes, container } = this.chart;
    probes.selected = index;
    this.link.href = `#probe-${this.number}-${index}`;
    this.headline.replaceChildren(headlineOf(container.probes[index], container.label));
    this.detail.replaceChildren(detailOf(container.probes[index]));
  }

  /**
   * Zooms to the selected probe.
   * @returns {void}
   */
  frame() {
    const { selected, view } = this.chart;
    if (!selected) return;
    const length = Math.max(selected.total, selected.duration, 100 * MS);
    view.show(selected.at - length / 4, selected.at + 1.25 * length);
  }

  /**
   * Scrolls in as much of the card as leaves the chart in sight, and its headline at any cost.
   * @returns {void}
   */
  reveal() {
    const below = this.card.getBoundingClientRect().bottom - innerHeight;
    scrollBy(0, Math.max(0, Math.min(below, this.chart.canvas.getBoundingClientRect().top)));
    this.headline.scrollIntoView({ block: 'nearest' });
  }

  /**
   * @param {Action} action
   * @param {boolean} byKey A button has to stay under the pointer, so the page moves less for one.
   * @returns {void}
   */
  perform(action, byKey) {
    const before = this.chart.selected;
    action.run();
    this.draw();
    this.onChange();
    if (this.chart.selected === before) return;
    if (byKey) this.reveal();
    else this.headline.scrollIntoView({ block: 'nearest' });
  }

  /** @returns {void} */
  draw() {
    if (!this.place.offsetWidth) return;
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
