// The throttle windows, one lane for each CPU.

const SHADES = 12;
const LABEL_HEIGHT = 13;

/** @implements {Panel} */
class WindowPanel {
  /** @param {Container} container */
  constructor({ lanes, stalled }) {
    this.lanes = lanes.map(({ cpu, estimated, edges }) => ({
      label: `${estimated ? '≈ ' : ''}CPU ${cpu}`,
      time: Total.ofSpans(edges),
    }));
    this.laneHeight = clamp(Math.floor(160 / lanes.length), 3, 16);
    // Thin lanes cannot be read together at a glance.
    this.any = lanes.length > 2 ? Total.ofSpans(stalled) : null;
    this.height = lanes.length * this.laneHeight + (this.any ? 20 : 0);
    const estimates = lanes.some((lane) => lane.estimated) ? '; ≈ marks estimated starts' : '';
    this.title = lanes.length ? `Throttled, on each CPU${estimates}` : 'No throttle window was seen';
  }

  /**
   * @param {Pen} pen
   * @param {View} view
   * @param {number} top
   * @returns {void}
   */
  draw(pen, view, top) {
    if (this.any) {
      pen.text('ink', 'any', view.left - 10, top + 7, 'right');
      drawLane(pen, view, this.any, top, 14);
    }
    const first = top + (this.any ? 20 : 0);
    const height = this.laneHeight - (this.laneHeight > 8 ? 2 : 1);
    this.lanes.forEach(({ label, time }, index) => {
      const y = first + index * this.laneHeight;
      if (index % Math.ceil(LABEL_HEIGHT / this.laneHeight) === 0) {
        pen.text('muted', label, view.left - 6, y + height / 2, 'right');
      }
      drawLane(pen, view, time, y, height);
    });
  }
}

/**
 * Each column is as strong as its share of throttled time, and the briefest window still shows.
 * @param {Pen} pen
 * @param {View} view
 * @param {Total} throttled
 * @param {number} top
 * @param {number} height
 * @returns {void}
 */
function drawLane(pen, view, throttled, top, height) {
  pen.box('well', [view.left, top, view.right - view.left, height]);
  let [start, shade] = [view.left, 0];
  for (let x = view.left; x <= view.right; x++) {
    const share = x < view.right ? throttled.rate(view.time(x), view.time(x + 1)) : 0;
    const next = Math.min(SHADES, Math.ceil(share * SHADES));
    if (next === shade) continue;
    if (shade) pen.box('throttled', [start, top, x - start, height], 0.15 + (0.85 * shade) / SHADES);
    [start, shade] = [x, next];
  }
}
