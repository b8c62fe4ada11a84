// What the chart's marks mean. Only those that it has are listed.

/**
 * @param {Chart} chart
 * @returns {{list: HTMLElement, draw: () => void}}
 */
function legendOf({ container, trace, panels }) {
  const looks = new Set(container.probes.map(lookOf));
  const [probes, windows, usage] = panels.map((panel) => panel.height > 0);
  /** @type {[shown: boolean, label: string, draw: (pen: Pen) => void][]} */
  const entries = Object.values(LOOKS).map((look) => [
    looks.has(look),
    look.label,
    (pen) => pen.mark(look.colour, look.shape, 9, 7),
  ]);
  const anyLate = container.probes.some((probe) => probe.total > probe.duration);
  const anyDeadline = container.probes.some((probe) => probe.deadline !== null);
  entries.push(
    [probes, 'until its result, when zoomed in', (pen) => pen.line('bad', [[0, 7], [18, 7]], 2)],
    [anyLate, 'its path after that', (pen) => pen.line('bad', [[0, 7], [18, 7]], 2, [2, 3])],
    [anyDeadline, 'its deadline', (pen) => (pen.line('bad', [[0, 7], [9, 7]], 2.5), pen.box('ink', [8, 1, 2, 12]))],
    [probes, 'the selected probe', (pen) => (pen.box('ink', [0, 0, 18, 14], SELECTION_OPACITY), pen.mark('ink', 'ring', 9, 7))],
    [windows, 'throttled (fainter for part of the time)', (pen) => pen.box('throttled', [0, 2, 18, 10])],
    [usage, 'CPU use in 100 ms', (pen) => [4, 12, 7].forEach((rise, at) => pen.box('use', [6 * at, 14 - rise, 6, rise]))],
    [usage, 'average of the last minute, or since the start', (pen) => pen.line('average', [[0, 7], [18, 7]], 2.5)],
    [container.restarts.length > 0, 'container ended', (pen) => pen.box('ink', [8, 0, 2, 14])],
    [trace.lossy.length > 0 || trace.fullFrom !== null, 'incomplete', (pen) => pen.hatch([0, 0, 18, 14])],
  );
  const keys = entries
    .filter(([shown]) => shown)
    .map(([, label, draw]) => ({ label, draw, canvas: element('canvas', 'key') }));
  return {
    list: element('ul', 'legend', ...keys.map(({ label, canvas }) => element('li', '', canvas, label))),
    draw: () => keys.forEach(({ draw, canvas }) => draw(new Pen(canvas, 18, 14))),
  };
}
