// Running totals. Any stretch of one is summed by two searches, so drawing costs the same at any zoom.

/**
 * @param {Differences} differences
 * @returns {Float64Array}
 */
function summed(differences) {
  const sums = new Float64Array(differences.length);
  for (let index = 0, sum = 0; index < sums.length; index++) sums[index] = sum += differences[index];
  return sums;
}

/**
 * How many of `sorted` are at most `value`.
 * @param {ArrayLike<number>} sorted
 * @param {number} value
 * @returns {number}
 */
function countUpTo(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** A total that rises evenly from one reading to the next. */
class Total {
  /**
   * @param {Differences} times
   * @param {Differences} rises
   */
  constructor(times, rises) {
    this.times = summed(times);
    this.totals = summed(rises);
  }

  /**
   * The time that lies inside some spans.
   * @param {Differences} edges their starts and ends in turn
   * @returns {Total}
   */
  static ofSpans(edges) {
    return new Total(edges, edges.map((length, index) => (index % 2 ? length : 0)));
  }

  /**
   * @param {number} time
   * @returns {number}
   */
  at(time) {
    const { times, totals } = this;
    const next = countUpTo(times, time);
    if (next === 0) return 0;
    if (next === times.length) return totals[next - 1];
    const share = (time - times[next - 1]) / (times[next] - times[next - 1]);
    return totals[next - 1] + share * (totals[next] - totals[next - 1]);
  }

  /**
   * The rise per microsecond.
   * @param {number} from
   * @param {number} to
   * @returns {number}
   */
  rate(from, to) {
    return to > from ? (this.at(to) - this.at(from)) / (to - from) : 0;
  }
}
