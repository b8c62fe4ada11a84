//! The smallest CPU limit that would have passed. Only measured throttling leads here.

use std::collections::BTreeMap;

use super::{container::Container, round_up, with_margin};
use crate::report::{
    Advice, Cause, Certainty, Edit, Grounds, Level, LimitGrounds, LimitReport, ProbeReport,
};

pub fn advise(container: &Container) -> Vec<Advice> {
    // The instances of a container have a cgroup each, and one limit in the spec.
    let mut by_level: BTreeMap<&str, (&LimitReport, Vec<&ProbeReport>)> = BTreeMap::new();
    let measured = container.throttled();
    for probe in measured.filter(|probe| probe.certainty == Certainty::Measured) {
        let mut levels = container.instances.iter().flat_map(|one| &one.limits);
        let id = probe.recorded.limit.map(|(id, _)| id);
        if let Some(level) = levels.find(|level| Some(level.id) == id)
            && !probe.recorded.bad_reply
        {
            let key = if level.level == Level::Own {
                ""
            } else {
                &level.path
            };
            let (_, probes) = by_level.entry(key).or_insert((level, Vec::new()));
            probes.push(probe);
        }
    }
    let levels = by_level.into_values();
    levels
        .filter_map(|(level, probes)| for_level(container, level, &probes))
        .collect()
}

fn for_level(
    container: &Container,
    level: &LimitReport,
    probes: &[&ProbeReport],
) -> Option<Advice> {
    let needs = probes.iter().filter_map(|probe| {
        let had = probe.recorded.limit?.1.millicores().round() as u64;
        let deadline_ns = probe.deadline_ns.unwrap_or(probe.duration_ns);
        let least = container.model(probe).least_millicores(deadline_ns)?;
        // It did fail, whatever the model makes of its luck.
        Some((least.max(had.saturating_add(1)), had))
    });
    let (least, had) = needs.max()?;
    let millicores = round_up(with_margin(least));
    let is_own = level.level == Level::Own;
    let own_limit_too = !is_own
        && (container.latest.limits.iter())
            .any(|own| own.level == Level::Own && own.limit.millicores() < millicores as f64);
    let guaranteed = is_own && container.is_guaranteed();
    let edits = [
        (level.level == Level::Pod).then_some(Edit::PodLimit(millicores)),
        (is_own || own_limit_too).then_some(Edit::Limit(millicores)),
        guaranteed.then_some(Edit::Request(millicores)),
    ];
    let is_other = |probe: &&ProbeReport| {
        probe.certainty == Certainty::Measured
            && probe.cause != Some(Cause::Throttling)
            && !probe.throttling_contributed
    };
    let grounds = LimitGrounds {
        level: level.level,
        path: level.path.clone(),
        had,
        least,
        mended: probes.len() as u64,
        others: container.failures().filter(is_other).count() as u64,
        in_a_pod: container.is_in_a_pod(),
        guaranteed,
        own_limit_too,
    };
    Some(Advice {
        millicores: Some(millicores),
        edits: edits.into_iter().flatten().collect(),
        ..container.advice(Grounds::Limit(grounds))
    })
}
