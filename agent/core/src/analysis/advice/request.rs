//! A higher request, for probes that waited for a CPU behind other cgroups.

use super::{container::Container, round_up, with_margin};
use crate::report::{Advice, Cause, Certainty, Edit, Grounds, ProbeReport};

/// A request of more than this would be a guess at a node that is simply full.
const MOST_MILLICORES: u64 = 4000;
/// A smaller request loses to almost any neighbour.
const LEAST_MILLICORES: u64 = 100;

/// Time in the queue falls in proportion to the weight. `None` if that says nothing.
fn factor(probe: &&ProbeReport) -> Option<u64> {
    let queued_ns = probe.recorded.queued_ns;
    let rest_ns = probe.time.total_ns.saturating_sub(queued_ns);
    let room_ns = (probe.deadline_ns?).checked_sub(rest_ns)?;
    probe.recorded.good_reply_ns?;
    Some(with_margin(queued_ns).checked_next_multiple_of(room_ns)? / room_ns)
}

/// A full node still gives a pod what it requests, so this fits its work into the deadline.
fn share(probe: &&ProbeReport) -> Option<u64> {
    let time = probe.time.split;
    let room_ns = probe.deadline_ns?.checked_sub(time.blocked_ns)?;
    with_margin(time.running_ns)
        .saturating_mul(1000)
        .checked_div(room_ns)
}

pub fn advise(container: &Container) -> Option<Advice> {
    let queued = Vec::from_iter(container.failures().filter(|probe| {
        probe.cause == Some(Cause::Contention) && !probe.recorded.behind_own_threads
            // No request wins back what the hypervisor takes.
            && probe.recorded.queued_ns > probe.stolen_ns
    }));
    let certainty = queued.iter().map(|probe| probe.certainty).min()?;
    let factor = queued.iter().filter_map(factor).max();
    let spec = container.spec();
    let had = spec.and_then(|spec| spec.cpu_request_millicores);
    let scaled = (had.filter(|had| *had > 0).zip(factor)).map(|(had, by)| had.saturating_mul(by));
    let share = queued
        .iter()
        .filter_map(share)
        .fold(LEAST_MILLICORES, u64::max);
    let guess = share.max(had.unwrap_or(0).saturating_mul(2));
    let millicores = Some(round_up(scaled.unwrap_or(guess))).filter(|it| *it <= MOST_MILLICORES);

    // With no spec, an edit could lower the request that it has.
    let mut edits = Vec::from_iter(spec.and(millicores).map(Edit::Request));
    let limit = spec.and_then(|spec| spec.cpu_limit_millicores);
    edits.extend(
        millicores
            .filter(|_| limit.is_some() && millicores > limit)
            .map(Edit::Limit),
    );
    Some(Advice {
        millicores,
        mends: queued.len() as u64,
        starting_point: scaled.is_none() || certainty == Certainty::Suspected,
        edits,
        ..container.advice(Grounds::Request { had, factor })
    })
}
