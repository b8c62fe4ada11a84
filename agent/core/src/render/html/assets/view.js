// The stretch of time that is shown, and where it lies on the canvas.

const NARROWEST_VIEW = 10 * MS;
const AXIS_STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500].map((step) => step * MS),
  ...[1, 2, 5, 10, 15, 30].map((step) => step * SECOND),
  ...[1, 2, 5, 10, 15, 30, 60, 120, 360, 720, 1440].map((step) => step * MINUTE),
];

/** @typedef {{time: number, label: string}} Tick */

class View {
  /** @param {Trace} trace */
  constructor(trace) {
    this.epoch = Date.parse(trace.start) * MS + Number(/\.\d{3}(\d{3})/.exec(trace.start)?.[1] ?? 0);
    this.length = Math.max(trace.length, NARROWEST_VIEW);
    this.from = 0;
    this.to = this.length;
    /** The plot's edges, in CSS pixels. */
    this.left = 68;
    this.right = 69;
  }

  /** @returns {number} */
  get span() {
    return this.to - this.from;
  }

  /**
   * @param {number} time
   * @returns {number}
   */
  x(time) {
    return this.left + ((time - this.from) / this.span) * (this.right - this.left);
  }

  /**
   * @param {number} x
   * @returns {number}
   */
  time(x) {
    return this.from + ((x - this.left) / (this.right - this.left)) * this.span;
  }

  /**
   * Shows as much of a stretch as was traced.
   * @param {number} from
   * @param {number} to
   * @returns {void}
   */
  show(from, to) {
    const span = clamp(to - from, NARROWEST_VIEW, this.length);
    this.from = clamp((from + to - span) / 2, 0, this.length - span);
    this.to = this.from + span;
  }

  /**
   * @param {number} factor above 1 zooms in
   * @param {number} pivot the time that stays in its place
   * @returns {void}
   */
  zoom(factor, pivot) {
    const bounded = Math.min(factor, this.span / NARROWEST_VIEW);
    this.show(pivot - (pivot - this.from) / bounded, pivot + (this.to - pivot) / bounded);
  }

  /**
   * @param {number} by
   * @returns {void}
   */
  pan(by) {
    this.show(this.from + by, this.to + by);
  }

  /**
   * @param {number} time
   * @returns {boolean}
   */
  holds(time) {
    return this.from <= time && time <= this.to;
  }

  /**
   * @param {Probe} probe
   * @returns {boolean} whether any of it is shown
   */
  touches({ at, total, duration }) {
    return at <= this.to && at + Math.max(total, duration) >= this.from;
  }

  /**
   * Round times of day, far enough apart for their labels.
   * @param {(label: string) => number} roomFor in pixels
   * @returns {Tick[]}
   */
  ticks(roomFor) {
    /** @type {(step: number) => boolean} */
    const hasRoom = (step) => this.x(step) - this.x(0) >= roomFor(timeOfDay(0, step < SECOND));
    const step = AXIS_STEPS.find(hasRoom) ?? this.span;
    const ticks = [];
    for (let wall = Math.ceil((this.epoch + this.from) / step) * step; ticks.length < 100; wall += step) {
      if (!(wall - this.epoch <= this.to)) break;
      ticks.push({ time: wall - this.epoch, label: timeOfDay(wall, step < SECOND) });
    }
    return ticks;
  }

  /** @returns {Tick[]} */
  ends() {
    return [this.from, this.to].map((time) => ({ time, label: timeOfDay(this.epoch + time, true) }));
  }

  /** @returns {string} */
  describe() {
    const [from, to] = this.ends();
    return `${from.label} to ${to.label} (${duration(Math.round(this.span))})`;
  }
}
