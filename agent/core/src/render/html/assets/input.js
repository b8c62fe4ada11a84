// Buttons, keys and the pointer. Whatever the pointer can do, a key can.

const SHORTEST_DRAG = 6;

/** @typedef {{label: string, keys: string[], run: () => void}} Action */

/**
 * @param {Timeline} timeline
 * @returns {Action[][]} in groups
 */
function actionsOf(timeline) {
  const { chart } = timeline;
  const { view, container } = chart;
  /** @type {(factor: number) => void} */
  const zoom = (factor) => {
    const at = chart.selected?.at;
    view.zoom(factor, at !== undefined && view.holds(at) ? at : view.from + view.span / 2);
  };
  /** @type {(step: number, wanted: (probe: Probe) => boolean) => void} */
  const move = (step, wanted) => {
    const { probes } = container;
    let index = (chart.probes.selected ?? (step > 0 ? -1 : probes.length)) + step;
    while (probes[index] && !wanted(probes[index])) index += step;
    if (probes[index]) timeline.select(index);
  };
  /** @type {() => void} */
  const frame = () => {
    if (!chart.selected) return;
    const { at, total, duration } = chart.selected;
    const length = Math.max(total, duration, 100 * MS);
    view.show(at - length / 4, at + 1.25 * length);
  };
  const views = [
    { label: 'Zoom in', keys: ['+', '='], run: () => zoom(2) },
    { label: 'Zoom out', keys: ['-'], run: () => zoom(1 / 2) },
    { label: 'Earlier', keys: ['Shift+←'], run: () => view.pan(-view.span / 4) },
    { label: 'Later', keys: ['Shift+→'], run: () => view.pan(view.span / 4) },
    { label: 'All', keys: ['0'], run: () => view.show(0, view.length) },
  ];
  const probes = [
    { label: 'Previous probe', keys: ['←'], run: () => move(-1, () => true) },
    { label: 'Next probe', keys: ['→'], run: () => move(1, () => true) },
    { label: 'Zoom to probe', keys: ['Enter'], run: frame },
  ];
  const failures = [
    { label: 'Previous failure', keys: ['p'], run: () => move(-1, (probe) => probe.failed) },
    { label: 'Next failure', keys: ['n'], run: () => move(1, (probe) => probe.failed) },
  ];
  const anyFailed = container.probes.some((probe) => probe.failed);
  return [views, ...(container.probes.length ? [probes] : []), ...(anyFailed ? [failures] : [])];
}

/**
 * @param {KeyboardEvent} event
 * @returns {string}
 */
function keyName({ key, shiftKey }) {
  const arrow = { ArrowLeft: '←', ArrowRight: '→' }[key];
  return arrow ? `${shiftKey ? 'Shift+' : ''}${arrow}` : key;
}

/**
 * Listens for keys, and returns the buttons that do the same and the list of keys.
 * @param {Timeline} timeline
 * @returns {{buttons: HTMLElement[], help: HTMLElement}}
 */
function controlsOf(timeline) {
  const groups = actionsOf(timeline);
  /** @type {(action: Action) => void} */
  const perform = (action) => {
    action.run();
    timeline.draw();
  };
  timeline.chart.canvas.addEventListener('keydown', (event) => {
    const action = groups.flat().find(({ keys }) => keys.includes(keyName(event)));
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    perform(action);
  });
  const keys = groups.flat().map(({ label, keys }) => element('span', '', element('kbd', '', keys[0]), ` ${label.toLowerCase()}`));
  return {
    buttons: groups.map((group) => element('span', 'group', ...group.map((action) => button(action.label, () => perform(action))))),
    help: element('p', 'help', element('span', '', 'Click a probe. Drag, or Ctrl+scroll, to zoom.'), ...keys),
  };
}

/**
 * @param {Timeline} timeline
 * @returns {void}
 */
function followPointer(timeline) {
  const { chart } = timeline;
  const { canvas, view } = chart;
  /** @type {number | null} */
  let pressedAt = null;
  /** @type {() => void} */
  const release = () => {
    pressedAt = chart.dragged = null;
    timeline.draw();
  };
  canvas.addEventListener('pointerdown', (event) => {
    if (event.button !== 0) return;
    pressedAt = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener('pointermove', ({ offsetX }) => {
    if (pressedAt === null) return;
    chart.dragged = Math.abs(offsetX - pressedAt) < SHORTEST_DRAG ? null : [pressedAt, offsetX];
    timeline.draw();
  });
  canvas.addEventListener('pointerup', ({ offsetX, offsetY }) => {
    if (pressedAt === null) return;
    if (chart.dragged) {
      const ends = chart.dragged.map((x) => view.time(clamp(x, view.left, view.right)));
      view.show(Math.min(...ends), Math.max(...ends));
    } else {
      const index = chart.probes.near(view, offsetX, offsetY);
      if (index !== null) timeline.select(index);
    }
    release();
  });
  canvas.addEventListener('pointercancel', release);
  /** @type {(event: WheelEvent) => void} */
  const scroll = (event) => {
    const { deltaX, deltaY } = event;
    if (event.ctrlKey || event.metaKey) view.zoom(2 ** clamp(-deltaY / 100, -1, 1), view.time(event.offsetX));
    else if (Math.abs(deltaX) > Math.abs(deltaY)) view.pan(view.time(deltaX) - view.time(0));
    // Plain scrolling is left to the page.
    else return;
    event.preventDefault();
    timeline.draw();
  };
  canvas.addEventListener('wheel', scroll, { passive: false });
}
