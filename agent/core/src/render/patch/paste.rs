//! The one command that applies a piece of advice.

use serde_json::Value;

use super::{
    draft::Draft,
    workload::{TEMPLATE, Way, object},
};
use crate::{
    escape::{printable_json, shell_word},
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
    let kubectl = format!("kubectl -n {}", shell_word(names.namespace.as_ref()?));
    let flags = advice.edits.iter().map(|edit| match edit {
        Edit::Limit(to) => Some(format!(" --limits=cpu={to}m")),
        Edit::Request(to) => Some(format!(" --requests=cpu={to}m")),
        _ => None,
    });
    let resources: Option<String> = flags.collect();
    let draft = |in_place| {
        let mut draft = Draft::new(setup.whole_spec.as_ref(), in_place);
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
        let (owner, draft) = (
            setup.owner.as_ref().filter(|_| !is_disputed)?,
            draft(false)?,
        );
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
    let for_the_pod = || {
        // A static pod has a hash for its UID, and only its file on the node can change it.
        let is_static = names.pod_uid.as_ref().is_some_and(|uid| !uid.contains('-'));
        let pod = Owner {
            kind: "Pod".into(),
            name: (names.pod.clone()).filter(|_| !is_static && resources.is_some())?,
            group: None,
        };
        let patch = quoted(&draft(true)?.merge_patch(&[]));
        let command = format!(
            "patch {} --subresource resize -p {patch}",
            object(&pod, ' ')
        );
        let caveat = "That resizes only this pod, so change its manifest too.";
        Some((command, Some(caveat)))
    };
    let (command, caveat) = (for_the_owner().or_else(for_its_variables)).or_else(for_the_pod)?;
    Some(Paste {
        command: format!("{kubectl} {command}"),
        caveat,
    })
}

fn quoted(patch: &Value) -> String {
    shell_word(&printable_json(&patch.to_string()))
}
