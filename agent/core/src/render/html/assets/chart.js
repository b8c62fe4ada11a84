// One container's panels on one time axis, with what runs across them: restarts, gaps and the selection.

const RESTART_ROW = 20;
const TITLE_ROW = 30;
const AXIS_ROW = 30;
const LABEL_GAP = 24;
const SELECTION_OPACITY = 0.1;

class Chart {
  /**
   * @param {Trace} trace
   * @param {Container} container
   */
  constructor(trace, container) {
    this.trace = trace;
    this.container = container;
    this.view = new View(trace);
    this.lossy = summed(trace.lossy);
    this.probes = new ProbePanel(container.probes);
    /** @type {Panel[]} */
    this.panels = [this.probes, new WindowPanel(container), new UsagePanel(container.instances)];
    this.top = container.restarts.length ? RESTART_ROW : 0;
    this.bottom = this.panels.reduce((sum, panel) => sum + TITLE_ROW + panel.height, this.top);
    /** @type {[number, number] | null} The ends of a drag that is under way, in pixels. */
    this.dragged = null;
    /** @type {Tick[]} As last drawn. */
    this.ticks = [];
    this.canvas = element('canvas', 'chart');
    this.canvas.style.height = `${this.bottom + AXIS_ROW}px`;
  }

  /** @returns {Probe | null} */
  get selected() {
    return this.probes.selected === null ? null : this.container.probes[this.probes.selected];
  }

  /** @returns {void} */
  draw() {
    const { view, canvas, selected } = this;
    const pen = new Pen(canvas, canvas.clientWidth, this.bottom + AXIS_ROW);
    view.right = Math.max(view.left + 1, canvas.clientWidth - 12);
    this.drawAxis(pen);
    if (selected) pen.box('ink', this.band(selected.at, selected.at + Math.max(selected.total, selected.duration)), SELECTION_OPACITY);
    let top = this.top;
    const titles = this.panels.map((panel) => {
      panel.draw(pen, view, top + TITLE_ROW);
      top += TITLE_ROW + panel.height;
      return { title: panel.title, y: top - panel.height - 11 };
    });
    this.drawGaps(pen);
    this.drawRestarts(pen);
    for (const { title, y } of titles) pen.text('ink', title, view.left, y);
    if (this.dragged) {
      const [from, to] = this.dragged.map((x) => view.time(x)).sort((a, b) => a - b);
      pen.box('good', this.band(from, to), 0.25);
    }
  }

  /**
   * Round times, or the two ends of the view if there is no room for two round ones.
   * @param {Pen} pen
   * @returns {void}
   */
  drawAxis(pen) {
    const { view, top, bottom } = this;
    /** @type {(tick: Tick) => boolean} */
    const fits = ({ time, label }) => view.x(time) + pen.width(label) / 2 < this.canvas.clientWidth;
    const round = view.ticks((label) => pen.width(label) + LABEL_GAP).filter(fits);
    this.ticks = round.length > 1 ? round : view.ends();
    this.ticks.forEach(({ time, label }, index) => {
      const x = Math.round(view.x(time));
      pen.box('rule', [x, top + TITLE_ROW, 1, bottom - top - TITLE_ROW + 6]);
      pen.text('muted', label, x, bottom + 16, round.length < 2 && index ? 'right' : 'center');
    });
  }

  /**
   * The part of the plot that a stretch of time takes. It has no width if none of it is shown.
   * @param {number} from
   * @param {number} to
   * @returns {[x: number, y: number, width: number, height: number]}
   */
  band(from, to) {
    const { view } = this;
    const [left, right] = [from, to].map((time) => clamp(view.x(time), view.left, view.right));
    const width = to < view.from || from > view.to ? 0 : Math.max(2, right - left);
    return [left, this.top + TITLE_ROW, width, this.bottom - this.top - TITLE_ROW];
  }

  /**
   * @param {Pen} pen
   * @returns {void}
   */
  drawGaps(pen) {
    let drawnUntil = 0;
    /** @type {(from: number, to: number, label: string) => void} */
    const gap = (from, to, label) => {
      const place = this.band(from, to);
      const [x, y, width] = place;
      if (!width || x + width < drawnUntil + 1) return;
      drawnUntil = x + width;
      pen.hatch(place);
      if (width > pen.width(label)) pen.text('ink', label, x + width / 2, y + 6, 'center');
    };
    for (let at = 0; at < this.lossy.length; at += 2) gap(this.lossy[at], this.lossy[at + 1], 'records lost');
    drawnUntil = 0;
    if (this.trace.fullFrom !== null) gap(this.trace.fullFrom, this.trace.length, 'windows and CPU use not drawn');
  }

  /**
   * @param {Pen} pen
   * @returns {void}
   */
  drawRestarts(pen) {
    let free = 0;
    for (const { at, reason: label } of this.container.restarts) {
      if (!this.view.holds(at)) continue;
      const x = Math.round(this.view.x(at));
      pen.box('ink', [x - 1, RESTART_ROW - 2, 2, this.bottom - RESTART_ROW + 2]);
      const left = Math.max(0, Math.min(x - pen.width(label) / 2, this.view.right - pen.width(label)));
      if (left < free) continue;
      pen.text('ink', label, left, RESTART_ROW / 2 - 1);
      free = left + pen.width(label) + 10;
    }
  }
}
