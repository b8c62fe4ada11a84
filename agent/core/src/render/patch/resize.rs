//! The command that resizes a running pod, where Kubernetes is known to allow that.

use super::{
    draft::Draft,
    workload::{kubectl, object, quoted},
};
use crate::{
    escape::shell_word,
    event::Owner,
    report::{Container, Edit, Level, Proposal, Report},
};

/// Longer than kubelet's longest back-off.
const PATIENCE: &str = "6m";

/// A resize may not change the QoS class.
fn keeps_its_class(report: &Report, container: &Container, edits: &[Edit]) -> bool {
    let (mut limit, mut request) = (None, None);
    for edit in edits {
        match edit {
            Edit::Limit(to) => limit = Some(*to),
            Edit::Request(to) => request = Some(*to),
            _ => return false,
        }
    }
    let own = (container.latest.limits.iter()).find(|it| it.level == Level::Own);
    let limit = limit.or(own.map(|it| it.limit.millicores().round() as u64));
    match container.is_guaranteed() {
        true => request == limit && report.resizes_guaranteed == Some(true),
        false if container.latest.path.contains("besteffort") => false,
        false => request
            .zip(limit)
            .is_none_or(|(request, limit)| request < limit),
    }
}

/// Some kubelets leave the pod's own limit as it was if the container is not running, so this waits.
pub fn command(
    report: &Report,
    container: &Container,
    name: &str,
    edits: &[Edit],
) -> Option<String> {
    let (names, spec) = (
        &container.latest.names,
        container.latest.setup.whole_spec.as_ref(),
    );
    // A static pod has a hash for its UID, and only its file on the node can change it.
    let is_static = names.pod_uid.as_ref().is_some_and(|uid| !uid.contains('-'));
    let is_allowed = !is_static
        && !spec.is_some_and(|it| it.has_own_resources)
        && keeps_its_class(report, container, edits);
    let mut draft = Draft::new(spec, true);
    draft.add(name, edits);
    let pod = Owner {
        kind: "Pod".into(),
        name: (names.pod.clone()).filter(|_| is_allowed && !draft.is_empty())?,
        group: None,
    };
    let list = if draft.is_a_sidecar(name)? {
        "initContainer"
    } else {
        "container"
    };
    let running = format!("{{.status.{list}Statuses[?(@.name=={name:?})].state.running}}");
    let (kubectl, pod) = (kubectl(report, names)?, object(&pod, ' '));
    Some(format!(
        "{kubectl} wait {pod} --timeout={PATIENCE} --for=jsonpath={} && {kubectl} patch {pod} --subresource resize -p {}",
        shell_word(&running),
        quoted(&draft.merge_patch(&[])),
    ))
}

/// The trial of a higher limit, by hand.
pub fn to_try(report: &Report, trial: &Proposal) -> Option<String> {
    let mut all = Container::all(report).into_iter();
    let container = all.find(|it| it.latest.path == trial.cgroup && trial.level.0 == Level::Own)?;
    let request = container
        .is_guaranteed()
        .then_some(Edit::Request(trial.millicores));
    let edits = Vec::from_iter([Edit::Limit(trial.millicores)].into_iter().chain(request));
    command(report, &container, trial.names.container.as_ref()?, &edits)
}
