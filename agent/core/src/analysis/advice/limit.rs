//! The smallest CPU limit that would have passed. Only measured throttling leads here.

use std::collections::BTreeMap;

use super::{Advice, Edit, Fix, MARGIN, container::Container, round_up, with_margin};
use crate::{
    render::count,
    report::{Cause, Certainty, Level, LimitReport, ProbeReport},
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
    let (setting, mut edits) = match level.level {
        Level::Own if container.is_in_a_pod() => {
            ("limits.cpu".into(), vec![Edit::Limit(millicores)])
        }
        Level::Own => ("the CPU limit".into(), vec![Edit::Limit(millicores)]),
        Level::Pod => (
            "the pod's own limits.cpu".into(),
            vec![Edit::PodLimit(millicores)],
        ),
        Level::Above | Level::Below => (format!("the limit of {}", level.path), Vec::new()),
    };
    let mut text = format!(
        "Raise {setting} from {had}m to {millicores}m. In a replay, the {} would have passed from {least}m; \
         this adds a margin of {MARGIN}%.",
        count(probes.len() as u64, "throttled probe"),
    );
    let own = container.latest.limits.iter().find(|own| {
        own.level == Level::Own
            && level.level != Level::Own
            && own.limit.millicores() < millicores as f64
    });
    if own.is_some() {
        text += " Raise the container's own limit as far.";
        edits.push(Edit::Limit(millicores));
    }
    if container.is_guaranteed() && level.level == Level::Own {
        text += " Raise requests.cpu with it, to stay Guaranteed. Or remove the limit and keep the request: \
                 that ends all throttling, and makes the pod Burstable, which is evicted sooner.";
        edits.push(Edit::Request(millicores));
    } else if container.is_in_a_pod() {
        text += " Or remove the limit and keep the request: that ends all throttling, and a Burstable pod \
                 stays Burstable.";
    } else {
        text += " Or remove the limit, which ends all throttling.";
    }
    let is_other = |probe: &&ProbeReport| {
        probe.certainty == Certainty::Measured
            && probe.cause != Some(Cause::Throttling)
            && !probe.throttling_contributed
    };
    if let others @ 1.. = container.failures().filter(is_other).count() as u64 {
        text += &format!(
            " That leaves {} with another cause.",
            count(others, "failure")
        );
    }
    Some(Advice {
        millicores: Some(millicores),
        edits,
        ..container.advice(Fix::CpuLimit, text)
    })
}
