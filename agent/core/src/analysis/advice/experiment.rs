//! The change of limit that would settle a suspected verdict.

use super::{container::Container, round_up};
use crate::report::{Certainty, Doubt, Finding, Outcome, Proposal};

/// A trial should leave no doubt, so it goes well past what might be enough.
const FACTOR: f64 = 4.0;
const LEAST_MILLICORES: u64 = 1000;

pub fn propose(container: &Container) -> Option<Proposal> {
    let is_measured = |endpoint: String| {
        let timeouts = container
            .failures()
            .filter(|it| it.outcome == Outcome::Timeout);
        (timeouts.filter(|it| it.certainty == Certainty::Measured))
            .any(|it| it.endpoint() == endpoint)
    };
    let has_started = (container.instances.iter()).any(|it| it.start.is_some_and(|it| it.finished));
    let open = container.failures().filter(|probe| {
        let may_have_led_to_it = match probe.recorded.is_of_a_start {
            // One that was seen to finish has shown what it needs.
            true => probe.doubts.contains(&Doubt::UnfinishedStart) && !has_started,
            false => probe.throttling_contributed,
        };
        (probe.may_be_throttling() || may_have_led_to_it)
            && container.finding(probe) == Finding::Inconclusive
    });
    // A kill cuts the last probe of a run short; the others have settled that one already.
    let mut verdicts = std::collections::HashMap::new();
    let open: Vec<_> = open
        .filter(|probe| {
            probe.is_undecided()
                || !*(verdicts.entry(probe.endpoint()))
                    .or_insert_with(|| is_measured(probe.endpoint()))
        })
        .collect();
    let own = container
        .latest
        .limits
        .first()
        .map(|level| (level.id, level.limit));
    let governing = open.iter().rev().find_map(|probe| probe.recorded.limit);
    let (id, limit) = governing.or(own.filter(|_| !open.is_empty()))?;
    let millicores = round_up((limit.millicores() * FACTOR) as u64).max(LEAST_MILLICORES);
    let mut levels = container.instances.iter().flat_map(|one| &one.limits);
    let level = levels.find(|level| level.id == id)?;
    Some(Proposal {
        cgroup: container.latest.path.clone(),
        millicores,
        failures: open.len() as u64,
        level: (level.level, level.path.clone()),
        names: container.latest.names.clone(),
    })
}
