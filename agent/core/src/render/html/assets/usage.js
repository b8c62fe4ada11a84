// CPU use from one reading to the next, against the average that a dashboard shows and the limit.

/** The kernel adds up CPU time in steps, so a shorter interval would show a false peak. */
const SHORTEST_READING = 50 * MS;

class Usage {
  /** @param {Instance} instance */
  constructor(instance) {
    this.instance = instance;
    this.used = new Total(instance.readAt, instance.used);
    /** @type {number[]} */
    this.edges = [];
    for (const time of this.used.times) {
      if (time - (this.edges.at(-1) ?? -Infinity) >= SHORTEST_READING) this.edges.push(time);
    }
    /** In millicores, from each edge to the next. */
    this.rates = this.edges.slice(1).map((to, index) => 1000 * this.used.rate(this.edges[index], to));
  }

  /**
   * The highest reading that touches a stretch.
   * @param {number} from
   * @param {number} to
   * @returns {number}
   */
  peak(from, to) {
    let peak = 0;
    for (let at = Math.max(0, countUpTo(this.edges, from) - 1); at < this.rates.length && this.edges[at] < to; at++) {
      peak = Math.max(peak, this.rates[at]);
    }
    return peak;
  }

  /**
   * @param {View} view
   * @returns {{from: number, to: number, millicores: number}[]}
   */
  limitsIn(view) {
    const { from: born, to: ended, limits } = this.instance;
    return limits.flatMap(({ from: set, millicores }, index) => {
      const from = Math.max(set, born, view.from);
      const to = Math.min(limits[index + 1]?.from ?? ended, ended, view.to);
      return millicores !== null && from < to ? [{ from, to, millicores }] : [];
    });
  }
}

/** @implements {Panel} */
class UsagePanel {
  /** @param {Instance[]} instances */
  constructor(instances) {
    this.usages = instances.map((instance) => new Usage(instance));
    const known = this.usages.some((usage) => usage.rates.length);
    this.title = known ? 'CPU use' : 'CPU use was not recorded';
    this.height = known ? 90 : 0;
    const read = this.usages.filter((usage) => usage.rates.length);
    this.first = read.reduce((least, { edges }) => Math.min(least, edges[0]), Infinity);
    this.last = read.reduce((most, { edges }) => Math.max(most, edges[edges.length - 1]), 0);
  }

  /**
   * Of the minute before `time`, or as much of it as was traced. It runs on through restarts, as a dashboard's does.
   * @param {number} time
   * @returns {number | null}
   */
  average(time) {
    if (time < this.first + SECOND || time > this.last) return null;
    const from = Math.max(this.first, time - MINUTE);
    return 1000 * this.usages.reduce((sum, usage) => sum + usage.used.rate(from, time), 0);
  }

  /**
   * @param {Pen} pen
   * @param {View} view
   * @param {number} top
   * @returns {void}
   */
  draw(pen, view, top) {
    if (!this.height) return;
    const columns = Array.from({ length: view.right - view.left }, (_, index) => view.left + index);
    const peaks = columns.map((x) =>
      this.usages.reduce((peak, usage) => Math.max(peak, usage.peak(view.time(x), view.time(x + 1))), 0),
    );
    const averages = columns.flatMap((x) => {
      const value = this.average(view.time(x + 0.5));
      return value === null ? [] : [{ x: x + 0.5, value }];
    });
    const limits = this.usages.flatMap((usage) => usage.limitsIn(view));
    const values = [peaks, averages.map(({ value }) => value), limits.map((limit) => limit.millicores)];
    const most = 1.2 * values.flat().reduce((most, value) => Math.max(most, value), 10);
    const y = pen.scale(view, [top, this.height], most, (value) => `${value}m`);

    columns.forEach((x, index) => pen.box('use', [x, y(peaks[index]), 1, y(0) - y(peaks[index])]));
    for (const { from, to, millicores } of limits) {
      pen.line('ink', [[view.x(from), y(millicores)], [view.x(to), y(millicores)]], 1, [6, 4]);
    }
    pen.line('average', averages.map(({ x, value }) => [x, y(value)]), 2.5);
    limits.forEach(({ to, millicores }, index) => {
      if (limits[index + 1]?.millicores === millicores) return;
      const label = `limit ${Math.round(millicores)}m`;
      pen.text('ink', label, Math.max(view.x(to) - 4, view.left + pen.width(label)), y(millicores) - 9, 'right');
    });
  }
}
