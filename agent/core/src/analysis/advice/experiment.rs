//! The change of limit that would settle a suspected verdict.

use super::{container::Container, round_up};
use crate::report::{Cause, Certainty, Experiment, Finding, Outcome};

/// A trial should leave no doubt, so it goes well past what might be enough.
const FACTOR: f64 = 4.0;
const LEAST_MILLICORES: u64 = 1000;

pub fn propose(container: &Container) -> Option<Experiment> {
    let is_measured = |endpoint: String| {
        let timeouts = container
            .failures()
            .filter(|it| it.outcome == Outcome::Timeout);
        (timeouts.filter(|it| it.certainty == Certainty::Measured))
            .any(|it| it.endpoint() == endpoint)
    };
    let open = container.failures().filter(|probe| {
        let in_doubt = probe.outcome == Outcome::Timeout
            && probe.certainty == Certainty::Suspected
            && probe.overlap_ns.max(probe.time.split.throttled_ns) > probe.duration_ns / 33;
        let may_have_led_to_it =
            probe.throttling_contributed && probe.cause != Some(Cause::NotListening);
        (in_doubt || may_have_led_to_it) && container.finding(probe) == Finding::Inconclusive
    });
    // A kill cuts the last probe of a run short; the others have settled that one already.
    let mut verdicts = std::collections::HashMap::new();
    let open: Vec<_> = open
        .filter(|probe| {
            !*(verdicts.entry(probe.endpoint())).or_insert_with(|| is_measured(probe.endpoint()))
        })
        .collect();
    let (id, limit) = open.iter().rev().find_map(|probe| probe.recorded.limit)?;
    let millicores = round_up((limit.millicores() * FACTOR) as u64).max(LEAST_MILLICORES);
    let mut levels = container.instances.iter().flat_map(|one| &one.limits);
    let level = levels.find(|level| level.id == id)?;
    Some(Experiment {
        cgroup: container.latest.path.clone(),
        millicores,
        failures: open.len() as u64,
        level: (level.level, level.path.clone()),
        names: container.latest.names.clone(),
        guaranteed: container.is_guaranteed(),
    })
}
