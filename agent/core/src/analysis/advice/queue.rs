//! Whether a container's queue of requests is growing, as the waits of its probes show.

use super::container::Container;
use crate::{
    report::{Growth, ProbeReport},
    units::SECOND,
};

/// A wait that grows more slowly than this, for each second that passes, counts as level.
const LEAST_GROWTH: f64 = 0.15;
/// So does one that has not grown by this factor in all, as a level queue varies too.
const LEAST_RISE: f64 = 1.25;

/// `None` if the queue does not grow.
///
/// In a queue that is served in order, each second's arrivals then take that many seconds, so a
/// probe that comes a second later waits longer by the difference.
pub fn growth(container: &Container) -> Option<Growth> {
    let unit = container.failures().last()?.unit;
    let mut probes = container.timed();
    probes.retain(|it| it.unit == unit);
    // One that was never read waited at least as long as it was watched.
    let wait_ns = |it: &ProbeReport| it.recorded.turn_ns.unwrap_or(it.time.total_ns);
    let is_rising = |earlier: &&ProbeReport, later: &&ProbeReport| {
        later.outcome.is_failure()
            && (later.recorded.turn_ns.is_none() || wait_ns(later) > wait_ns(earlier))
    };
    let rising = probes.chunk_by(is_rising).max_by_key(|run| run.len())?;
    let first = rising.first().filter(|it| it.recorded.turn_ns.is_some())?;
    let longest = rising.iter().max_by_key(|it| wait_ns(it))?;
    let last_read = rising
        .iter()
        .rfind(|it| it.recorded.turn_ns.is_some() && it.at > first.at);
    let last = last_read.unwrap_or(longest);
    let rise_ns = wait_ns(last).saturating_sub(wait_ns(first));
    let growth = rise_ns as f64 / last.at.since(first.at).max(SECOND) as f64;
    let has_risen = wait_ns(longest) as f64 >= wait_ns(first) as f64 * LEAST_RISE;
    (rising.len() >= 3 && growth >= LEAST_GROWTH && has_risen).then_some(Growth {
        ratio: 1.0 + growth,
        is_least: last_read.is_none(),
    })
}
