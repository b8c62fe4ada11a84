//! The change of limit that would settle a suspected verdict.

use serde::Serialize;
use serde_json::json;

use super::{container::Container, round_up};
use crate::{
    escape::shell_word,
    render::count,
    report::{Cause, Certainty, Finding, Level, Outcome},
};

/// A trial should leave no doubt, so it goes well past what might be enough.
const FACTOR: f64 = 4.0;
const LEAST_MILLICORES: u64 = 1000;

#[derive(Clone, Debug, Serialize)]
pub struct Experiment {
    pub cgroup: String,
    pub millicores: u64,
    pub text: String,
    /// `None` where the limit is not a named container's.
    pub command: Option<String>,
}

pub fn propose(container: &Container) -> Option<Experiment> {
    let is_measured = |endpoint: String| {
        (container.throttled())
            .any(|probe| probe.certainty == Certainty::Measured && probe.endpoint() == endpoint)
    };
    let open = container.failures().filter(|probe| {
        let in_doubt = probe.outcome == Outcome::Timeout
            && probe.certainty == Certainty::Suspected
            && probe.overlap_ns.max(probe.time.split.throttled_ns) > probe.duration_ns / 33;
        let filled_the_queue = probe.cause == Some(Cause::Backlog) && probe.throttling_contributed;
        (in_doubt || filled_the_queue) && container.finding(probe) == Finding::Inconclusive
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
    let whose = match level.level {
        Level::Own => "the limit".into(),
        Level::Pod => "the pod's limit".into(),
        Level::Above | Level::Below => format!("the limit of {}", level.path),
    };
    Some(Experiment {
        cgroup: container.latest.path.clone(),
        millicores,
        text: format!(
            "To settle whether throttling caused {}, trace again and raise {whose} to {millicores}m \
             meanwhile. The report then compares the probes before and after.",
            count(open.len() as u64, "failure")
        ),
        command: resize(container, millicores).filter(|_| level.level == Level::Own),
    })
}

fn resize(container: &Container, millicores: u64) -> Option<String> {
    let names = &container.latest.names;
    let cpu = json!({ "cpu": format!("{millicores}m") });
    let mut resources = json!({ "limits": cpu });
    // A resize may not change the QoS class.
    if container.is_guaranteed() {
        resources["requests"] = cpu;
    }
    let container = json!({ "name": names.container.as_ref()?, "resources": resources });
    Some(format!(
        "kubectl patch pod {} -n {} --subresource resize -p {}",
        shell_word(names.pod.as_ref()?),
        shell_word(names.namespace.as_ref()?),
        shell_word(&json!({ "spec": { "containers": [container] } }).to_string()),
    ))
}
