// The probes: each a mark at its start, as high as it took long, with its deadline.

/** @typedef {{label: string, colour: string, shape: Shape}} Look */

/** In the order of drawing, so that a pass never hides a failure. */
const LOOKS = /** @satisfies {Record<string, Look>} */ ({
  passed: { label: 'passed', colour: 'good', shape: 'dot' },
  unknown: { label: 'result unknown', colour: 'muted', shape: 'ring' },
  nearMiss: { label: 'near miss', colour: 'warn', shape: 'triangle' },
  failed: { label: 'refused, reset or error', colour: 'other', shape: 'square' },
  timeout: { label: 'timed out', colour: 'bad', shape: 'cross' },
});
const MAX_DEADLINE_LINES = 4;
const CLICK_REACH = 24;

/**
 * @param {Probe} probe
 * @returns {Look}
 */
function lookOf(probe) {
  if (probe.failed) return probe.outcome === 'timeout' ? LOOKS.timeout : LOOKS.failed;
  if (probe.outcome === 'unknown') return LOOKS.unknown;
  return probe.nearMiss ? LOOKS.nearMiss : LOOKS.passed;
}

/**
 * A deadline that was observed differs by a little from probe to probe.
 * @param {Probe[]} probes
 * @returns {{length: number, label: string}[]} the commonest first
 */
function deadlinesOf(probes) {
  /** @type {Map<number, {length: number, count: number, assumed: boolean}>} */
  const found = new Map();
  for (const { deadline, deadlineAssumed } of probes) {
    if (deadline === null) continue;
    const length = Number(deadline.toPrecision(2));
    const { count, assumed } = found.get(length) ?? { count: 0, assumed: true };
    found.set(length, { length, count: count + 1, assumed: assumed && deadlineAssumed });
  }
  const commonest = [...found.values()].sort((a, b) => b.count - a.count).slice(0, MAX_DEADLINE_LINES);
  return commonest.map(({ length, assumed }) => ({
    length,
    label: `${assumed ? 'assumed ' : ''}deadline ${duration(length)}`,
  }));
}

/** @implements {Panel} */
class ProbePanel {
  /** @param {Probe[]} probes */
  constructor(probes) {
    this.title = probes.length ? 'Probes, by how long each took' : 'No probe was seen';
    this.height = probes.length ? 110 : 0;
    this.probes = probes;
    /** @type {number | null} */
    this.selected = null;
    /** @type {{index: number, x: number, y: number}[]} Where the marks were last drawn. */
    this.drawn = [];
  }

  /**
   * @param {Pen} pen
   * @param {View} view
   * @param {number} top
   * @returns {void}
   */
  draw(pen, view, top) {
    if (!this.height) return;
    const shown = [...this.probes.entries()].filter(([, probe]) => view.touches(probe));
    const longest = shown.reduce((most, [, probe]) => Math.max(most, probe.duration, probe.deadline ?? 0), MS);
    const y = pen.scale(view, [top, this.height], 1.25 * (shown.length ? longest : SECOND), duration);
    const deadlines = deadlinesOf(shown.map(([, probe]) => probe));
    for (const { length } of deadlines) {
      pen.line('muted', [[view.left, y(length)], [view.right, y(length)]], 1, [6, 4]);
    }
    this.drawn = shown.map(([index, probe]) => ({ index, x: view.x(probe.at), y: y(probe.duration) }));
    pen.within([view.left - 8, top - 12, view.right - view.left + 16, this.height + 24], () => {
      for (const look of Object.values(LOOKS)) this.drawAlike(pen, view, look);
      const ring = this.drawn.find(({ index }) => index === this.selected);
      if (ring) pen.mark('ink', 'ring', ring.x, ring.y, 10);
    });
    for (const { length, label } of deadlines) pen.text('ink', label, view.right - 4, y(length) - 14, 'right');
  }

  /**
   * @param {Pen} pen
   * @param {View} view
   * @param {Look} look
   * @returns {void}
   */
  drawAlike(pen, view, look) {
    /** @type {Set<number>} */
    const taken = new Set();
    for (const { index, x, y } of this.drawn) {
      const probe = this.probes[index];
      const spot = Math.round(x / 2) * 4096 + Math.round(y / 2);
      if (lookOf(probe) !== look || taken.has(spot)) continue;
      taken.add(spot);
      /** @type {(after: number) => number} */
      const xAfter = (after) => clamp(view.x(probe.at + after), -20, view.right + 20);
      const [start, result, reply] = [0, probe.duration, probe.total].map(xAfter);
      if (result - start > 8) {
        pen.line(look.colour, [[start, y], [result, y]], 2.5);
        if (reply > result) pen.line(look.colour, [[result, y], [reply, y]], 2, [2, 3]);
        if (probe.deadline !== null) pen.box('ink', [xAfter(probe.timerStart + probe.deadline) - 1, y - 6, 2, 12]);
      }
      pen.mark(look.colour, look.shape, x, y);
    }
  }

  /**
   * The probe that a click means: the nearest mark or bar, wherever in its column the click is.
   * @param {View} view
   * @param {number} x
   * @param {number} y
   * @returns {number | null}
   */
  near(view, x, y) {
    let [nearest, least] = [/** @type {number | null} */ (null), Infinity];
    for (const mark of this.drawn) {
      const probe = this.probes[mark.index];
      const across = Math.abs(x - clamp(x, mark.x, view.x(probe.at + probe.duration)));
      const distance = Math.hypot(across, y - mark.y) + Math.abs(x - mark.x) / 1000;
      if (across <= CLICK_REACH && distance < least) [nearest, least] = [mark.index, distance];
    }
    return nearest;
  }
}
