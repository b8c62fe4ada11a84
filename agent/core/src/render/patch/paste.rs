//! The one command that applies a piece of advice.

use super::{
    draft::Draft,
    resize,
    workload::{TEMPLATE, Way, kubectl, object, quoted},
};
use crate::{
    escape::shell_word,
    event::Owner,
    report::{Advice, Container, Difference, Edit, Report},
};

pub struct Paste {
    pub command: String,
    pub caveat: Option<&'static str>,
}

/// `None` where no one command of kubectl is known to do it.
pub fn to_apply(report: &Report, container: &Container, advice: &Advice) -> Option<Paste> {
    let (names, setup) = (&container.latest.names, &container.latest.setup);
    let name = advice.edited.as_ref().or(names.container.as_ref())?;
    let kubectl = kubectl(report, names)?;
    let flags = advice.edits.iter().map(|edit| match edit {
        Edit::Limit(to) => Some(format!(" --limits=cpu={to}m")),
        Edit::Request(to) => Some(format!(" --requests=cpu={to}m")),
        _ => None,
    });
    let resources: Option<String> = flags.collect();
    let draft = || {
        let mut draft = Draft::new(setup.whole_spec.as_ref(), false);
        draft.add(name, &advice.edits);
        Some(draft).filter(|it| !it.is_empty())
    };

    let is_disputed = report
        .gaps
        .specs
        .differences
        .iter()
        .any(|(label, difference)| {
            matches!(difference, Difference::Owner { .. }) && *label == container.latest.label()
        });
    let for_the_owner = || {
        let (owner, draft) = (setup.owner.as_ref().filter(|_| !is_disputed)?, draft()?);
        let (way, workload) = (Way::of(owner), object(owner, '/'));
        let (patch, flag) = way.patch(&draft)?;
        let is_plain = way == Way::Merge(TEMPLATE) && draft.is_plain();
        let command = match resources.as_ref().filter(|_| is_plain) {
            Some(flags) => format!("set resources {workload} -c {}{flags}", shell_word(name)),
            None => format!("patch {workload}{flag} -p {}", quoted(&patch)),
        };
        Some((command, draft.remarks.first().copied()))
    };
    let for_its_variables = || {
        let owner = setup.owner.as_ref().filter(|_| !is_disputed)?;
        // What a list of options holds already is not known, and would be lost.
        let is_whole = !advice.env.keys().any(|name| name.ends_with("_OPTIONS"));
        let is_plain = setup
            .spec
            .as_ref()
            .is_some_and(|it| !it.sidecar && it.injected != Some(true));
        let values = String::from_iter(advice.env.iter().map(|(name, it)| format!(" {name}={it}")));
        (is_whole && is_plain && !values.is_empty() && Way::of(owner) == Way::Merge(TEMPLATE)).then(
            || {
                (
                    format!(
                        "set env {} -c {}{values}",
                        object(owner, '/'),
                        shell_word(name)
                    ),
                    None,
                )
            },
        )
    };
    let Some((command, caveat)) = for_the_owner().or_else(for_its_variables) else {
        return Some(Paste {
            command: resize::command(report, container, name, &advice.edits)?,
            caveat: Some("That resizes only this pod, so change its manifest too."),
        });
    };
    let mut paste = Paste {
        command: format!("{kubectl} {command}"),
        caveat,
    };
    if setup.owner.as_ref().is_some_and(keeps_a_failing_pod) {
        let pod = Owner {
            kind: "Pod".into(),
            name: names.pod.clone()?,
            group: None,
        };
        match container.restarts.iter().any(|it| it.reason.is_a_probes()) {
            true => paste.command += &format!(" && {kubectl} delete {}", object(&pod, ' ')),
            false => paste.caveat = caveat.or(Some("If the pod is not replaced, delete it.")),
        }
    }
    Some(paste)
}

/// A StatefulSet's rollout waits for each pod to be ready first, and the other two have no rollout.
fn keeps_a_failing_pod(owner: &Owner) -> bool {
    let kinds = ["StatefulSet", "ReplicaSet", "ReplicationController"];
    owner.group.is_none() && kinds.contains(&owner.kind.as_str())
}
