// Numbers as a person reads them, in the manner of the terminal's report.

const MS = 1000;
const SECOND = 1000 * MS;
const MINUTE = 60 * SECOND;

/**
 * @param {number} us
 * @returns {string}
 */
function duration(us) {
  if (us === 0) return '0 ms';
  if (us < MS / 20) return `${Math.ceil(us)} µs`;
  if (us % SECOND === 0 || us >= 10 * MINUTE) return `${(us / SECOND).toFixed(0)} s`;
  if (us < 9.95 * MS && us % MS !== 0) return `${(us / MS).toFixed(1)} ms`;
  if (us < 999.5 * MS) return `${(us / MS).toFixed(0)} ms`;
  return `${(us / SECOND).toFixed(us < 9.995 * SECOND ? 2 : 1)} s`;
}

/**
 * @param {number} us since the epoch
 * @param {boolean} exact whether to give milliseconds
 * @returns {string}
 */
function timeOfDay(us, exact) {
  const date = new Date(Math.floor(us / MS));
  return Number.isNaN(date.getTime()) ? '?' : date.toISOString().slice(-13, exact ? -1 : -5);
}

/**
 * The least of 1, 2, 5, 10 and so on that is at least `number`.
 * @param {number} number
 * @returns {number}
 */
function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(number));
  return power * ([1, 2, 5].find((step) => step * power >= number) ?? 10);
}

/**
 * @param {number} number
 * @param {number} least
 * @param {number} most
 * @returns {number}
 */
function clamp(number, least, most) {
  return Math.max(least, Math.min(most, number));
}
