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
    const { selected, probes } = chart;
    const all = [...container.probes.entries()].filter(([, probe]) => wanted(probe));
    if (step < 0) all.reverse();
    // A view that has left the selection behind is the place to go on from.
    const isNext = (/** @type {[number, Probe]} */ [index, { at }]) =>
      selected && view.touches(selected)
        ? step * (index - (probes.selected ?? 0)) > 0
        : step * (at - (step > 0 ? view.from : view.to)) >= 0;
    const [index, probe] = all.find(isNext) ?? all[0];
    view.pan(probe.at - view.from - view.span / 6);
    timeline.select(index);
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
    { label: 'Zoom to probe', keys: ['Enter'], run: () => timeline.frame() },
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
 * The buttons for the view and for the probes, and the list of the keys that do the same.
 * @param {Timeline} timeline
 * @returns {{buttons: HTMLElement[], help: HTMLElement}}
 */
function controlsOf(timeline) {
  const { actions } = timeline;
  /** @type {(action: Action) => HTMLElement} */
  const buttonOf = (action) => button(action.label, () => timeline.perform(action, false));
  const keys = actions.flat().map(({ label, keys }) => element('span', '', element('kbd', '', keys[0]), ` ${label.toLowerCase()}`));
  return {
    buttons: actions.map((group) => element('span', 'group', ...group.map(buttonOf))),
    help: element('p', 'help', element('span', '', 'Click a probe. Drag, or Ctrl+scroll, to zoom.'), ...keys),
  };
}

/**
 * A key goes to the timeline that has the focus, or else to the one that fills most of the window.
 * @param {Timeline[]} timelines
 * @returns {void}
 */
function followKeys(timelines) {
  /** @type {(timeline: Timeline) => number} */
  const claim = ({ place }) => {
    const { top, bottom } = place.getBoundingClientRect();
    const shown = Math.min(bottom, innerHeight) - Math.max(top, 0);
    return shown > 0 && place.contains(document.activeElement) ? Infinity : shown;
  };
  document.addEventListener('keydown', (event) => {
    const isTaken = event.key === 'Enter' && event.target instanceof Element && event.target.matches('button, summary, a');
    if (isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
    const timeline = timelines.reduce((best, other) => (claim(other) > claim(best) ? other : best), timelines[0]);
    const action = timeline?.actions.flat().find(({ keys }) => keys.includes(keyName(event)));
    if (!action || claim(timeline) <= 0) return;
    event.preventDefault();
    timeline.perform(action, true);
  });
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
      if (index !== null) {
        timeline.select(index);
        timeline.reveal();
      }
    }
    release();
    timeline.onChange();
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
    timeline.onChange();
  };
  canvas.addEventListener('wheel', scroll, { passive: false });
}
