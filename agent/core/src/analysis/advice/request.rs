//! A higher request, for probes that waited for a CPU behind other cgroups.

use super::{container::Container, round_up, with_margin};
use crate::report::{Advice, Cause, Certainty, Edit, Grounds};

/// A request of more than this would be a guess at a node that is simply full.
const MOST_MILLICORES: u64 = 4000;

pub fn advise(container: &Container) -> Option<Advice> {
    let queued = container.failures().filter(|probe| {
        probe.cause == Some(Cause::Contention)
            && probe.certainty == Certainty::Measured
            && !probe.recorded.behind_own_threads
    });
    // Time in the queue falls in proportion to the weight. `None` if no weight is enough.
    let factors = queued.map(|probe| {
        let (time, deadline_ns) = (probe.time.split, probe.deadline_ns?);
        let room_ns = deadline_ns.checked_sub(probe.time.total_ns - time.queued_ns)?;
        with_margin(time.queued_ns)
            .checked_next_multiple_of(room_ns)
            .map(|ns| ns / room_ns)
            .filter(|_| probe.recorded.good_reply_ns.is_some())
    });
    let factor = factors.max()?;
    let had = container
        .spec()
        .and_then(|spec| spec.cpu_request_millicores);
    let limit = container.spec().and_then(|spec| spec.cpu_limit_millicores);
    let millicores = (had.filter(|had| *had > 0).zip(factor))
        .map(|(had, factor)| round_up(had.saturating_mul(factor)))
        .filter(|millicores| *millicores <= MOST_MILLICORES);
    let mut edits = Vec::from_iter(millicores.map(Edit::Request));
    if let Some(millicores) = millicores.filter(|_| limit.is_some() && millicores > limit) {
        edits.push(Edit::Limit(millicores));
    }
    Some(Advice {
        millicores,
        edits,
        ..container.advice(Grounds::Request { had, factor })
    })
}
