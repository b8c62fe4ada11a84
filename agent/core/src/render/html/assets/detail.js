// The selected probe: its verdict, and its path with a row for each state.

/** @type {State[]} */
const STATES = ['starting', 'throttled', 'queued', 'running', 'blocked', 'unknown'];

/**
 * What is read aloud when the selection changes.
 * @param {Probe} probe
 * @param {string} container
 * @returns {HTMLElement}
 */
function headlineOf(probe, container) {
  const status = probe.status !== null && probe.outcome !== 'timeout' ? ` (${probe.status})` : '';
  const result = `${probe.outcome.replace('_', ' ')}${status} after ${duration(probe.duration)}`;
  const streak = probe.streak === null ? '' : `, ${probe.streak}`;
  const when = ` in ${container} at ${probe.start.slice(11, 23)}: ${result}${streak} `;
  const badge = probe.cause && element('span', `badge ${probe.cause.sureness}`, probe.cause.text);
  return element('p', 'headline', element('strong', '', probe.title), when, badge);
}

/**
 * Its path, with all that came before its timer started as one stretch.
 * @param {Probe} probe
 * @returns {Segment[]}
 */
function stretchesByTimer({ segments, timerStart }) {
  /** @type {Segment[]} */
  const timed = segments.map(([at, length, ...rest]) => {
    const from = Math.max(at, timerStart);
    return [from, at + length - from, ...rest];
  });
  if (segments.length) timed.unshift([0, timerStart, 'starting', null]);
  return timed.filter(([, length]) => length > 0);
}

/**
 * @param {Probe} probe
 * @returns {HTMLElement}
 */
function pathOf(probe) {
  const deadline = probe.deadline === null ? null : probe.timerStart + probe.deadline;
  // A probe that ended well before its deadline would be squeezed into a corner.
  const marked = deadline !== null && deadline <= 2 * probe.total ? deadline : null;
  const whole = Math.max(probe.total, marked ?? 0, 1);
  /** @type {(className: string, at: number, length: number | null) => HTMLElement} */
  const placed = (className, at, length) => {
    const made = element('span', className);
    made.style.left = `${(100 * at) / whole}%`;
    if (length !== null) made.style.width = `${(100 * length) / whole}%`;
    return made;
  };
  const stretches = stretchesByTimer(probe);
  const isListed = (/** @type {State} */ state) => !['starting', 'unknown'].includes(state) || probe.time[state] > 0;
  const rows = STATES.filter(isListed).map((state) => {
    const own = stretches.filter((stretch) => stretch[2] === state);
    const total = probe.time[state] ? [[0, Math.min(probe.time[state], whole)]] : [];
    const bars = (probe.segments.length ? own : total).map(([at, length]) => placed(`stretch ${state}`, at, length));
    const track = element('div', 'track', ...bars, marked === null ? null : placed('deadline', marked, null));
    return element('tr', '', rowHeading(state), element('td', 'number', duration(probe.time[state])), element('td', '', track));
  });
  const caption = element('caption', 'muted', captionOf(probe, marked !== null));
  return element('table', 'path', caption, element('tbody', '', ...rows));
}

/**
 * @param {Probe} probe
 * @param {boolean} marksDeadline
 * @returns {string}
 */
function captionOf(probe, marksDeadline) {
  const kept = probe.segments.reduce((sum, [, length]) => sum + length, 0);
  const sentences = [`Its path of ${duration(probe.total)}${probe.segments.length ? ', from left to right' : ''}.`];
  if (!probe.segments.length) sentences.push('Only the totals were kept, not their order.');
  else if (kept < 0.98 * probe.total) sentences.push('Short stretches are counted but not drawn.');
  if (probe.timerStart) sentences.push('Starting it counts towards its CPU time, but not towards its deadline.');
  const rest = Object.values(probe.time).reduce((sum, length) => sum + length, 0) - probe.total;
  if (rest > 0.02 * probe.total + MS) sentences.push(`The figures include ${duration(rest)} that a wait still had to run.`);
  if (probe.deadline !== null) {
    const deadline = `${probe.deadlineAssumed ? 'assumed ' : ''}deadline`;
    sentences.push(`The ${marksDeadline ? `line is its ${deadline},` : `${deadline} was`} ${duration(probe.deadline)}.`);
  }
  // It is no part of the path, and another figure for throttling would only confuse.
  if (probe.overlap && !probe.time.throttled && !probe.timerStart) {
    sentences.push(`The container was throttled for ${duration(probe.overlap)} meanwhile, on some CPU.`);
  }
  return sentences.join(' ');
}

/**
 * The same path as text.
 * @param {Segment[]} segments
 * @returns {HTMLElement | null}
 */
function stretchesOf(segments) {
  if (!segments.length) return null;
  /** @type {(tag: 'th' | 'td', cells: string[]) => HTMLElement} */
  const row = (tag, cells) => element('tr', '', ...cells.map((cell) => element(tag, '', cell)));
  const rows = segments.map(([at, length, state, thread, wait, peer, behindLock]) => {
    const waited = [wait, peer && `to ${peer}`, behindLock && '(this thread held it up)'].filter(Boolean).join(' ');
    return row('td', [duration(at), duration(length), state, String(thread ?? ''), waited]);
  });
  const table = element('table', 'plain', row('th', ['after', 'for', 'state', 'thread', 'waiting for']), ...rows);
  return element('details', '', element('summary', '', 'Each stretch'), element('div', 'wide', table));
}

/**
 * @param {Probe} probe
 * @returns {HTMLElement}
 */
function detailOf(probe) {
  return element(
    'div',
    '',
    probe.explanation ? element('p', '', probe.explanation) : null,
    probe.total > 0 ? pathOf(probe) : null,
    stretchesOf(stretchesByTimer(probe)),
  );
}
