//! The advice as a patch. It is JSON, so no name can be taken for anything but text.

mod draft;
mod paste;
mod resize;
mod workload;

use serde_json::Value;

use self::{
    draft::Draft,
    workload::{TEMPLATE, Way, object},
};
pub use self::{
    paste::{Paste, to_apply},
    resize::to_try,
};
use crate::{
    escape::shell_word,
    event::Owner,
    report::{Advice, Container, Fix, Report},
};

pub struct Patch {
    pub json: String,
    /// What it leaves out.
    pub remarks: Vec<String>,
    /// Words that lead up to the command that applies it, and that command. `None` if it is empty.
    pub to_apply: Option<(&'static str, String)>,
}

/// Escapes all but printable ASCII, so that showing the file cannot drive a terminal.
fn ascii(json: &Value) -> String {
    let text = format!("{json:#}\n");
    String::from_iter(text.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte @ (b'\n' | b' '..=b'~')) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    }))
}

/// The patch, and how to apply it.
fn for_owner(
    draft: &Draft,
    owner: Option<&Owner>,
    (kubectl, namespace): (&str, Option<&str>),
    file: &str,
) -> (Value, (&'static str, String)) {
    let file = shell_word(file);
    let namespace = namespace.map_or(String::new(), |name| format!(" -n {}", shell_word(name)));
    let Some(owner) = owner else {
        let how = "It is for a workload's pod template; a bare pod needs its own --pod-spec. Apply it with:";
        let command = format!("{kubectl} patch deployment NAME{namespace} --patch-file {file}");
        return (draft.merge_patch(TEMPLATE), (how, command));
    };
    let (way, object) = (Way::of(owner), object(owner, ' '));
    match (way, way.patch(draft)) {
        (_, Some((patch, flag))) => {
            let command = format!("{kubectl} patch {object}{namespace}{flag} --patch-file {file}");
            (patch, ("Apply it with:", command))
        }
        (Way::Remake(path), _) => {
            let (how, manifest) = match path {
                [] => (
                    "A running pod's probes cannot be changed, so patch its manifest and make the pod again:",
                    "POD",
                ),
                _ => (
                    "A Job's pod template cannot be changed, so patch its manifest and make the Job again:",
                    "JOB",
                ),
            };
            let command =
                format!("kubectl patch --local -f {manifest}.yaml --patch-file {file} -o yaml");
            (draft.merge_patch(path), (how, command))
        }
        _ => {
            let how = "No patch is known to be safe for the pod's owner, so it holds the values as a pod has them. \
                       Enter them where the owner sets its pods' resources and probes:";
            (
                draft.merge_patch(&[]),
                (how, format!("{kubectl} edit {object}{namespace}")),
            )
        }
    }
}

/// For the most harmed pod that has advice which a patch can carry. `file` is where it will be.
pub fn patch(report: &Report, file: &str) -> Patch {
    let mut all = Vec::new();
    for container in Container::all(report) {
        // A workload's advice stands for that of each of its pods.
        let workload = report.workloads.iter().find(|it| it.has(&container));
        let advice = workload.map_or(&report.advice, |it| &it.advice);
        all.extend(
            advice
                .iter()
                .filter(|it| it.cgroup == container.latest.path),
        );
    }
    patch_for(report, &all, file)
}

/// The same, for a part of the advice.
pub fn patch_for(report: &Report, all: &[&Advice], file: &str) -> Patch {
    let setup = |advice: &Advice| {
        let mut cgroups = report.cgroups.iter();
        cgroups
            .rfind(|cgroup| cgroup.path == advice.cgroup)
            .map(|cgroup| &cgroup.setup)
    };
    let owner = |advice: &Advice| setup(advice)?.owner.as_ref();
    let name = |advice: &Advice| {
        let in_spec = || Some(setup(advice)?.spec.as_ref()?.name.clone());
        (advice.edited.clone().or(advice.container.clone())).or_else(in_spec)
    };
    let fits = |advice: &&Advice| !advice.edits.is_empty() && name(advice).is_some();
    let first = all.iter().copied().find(fits);
    let is_same = |advice: &Advice| {
        first.is_some_and(|first| {
            advice.namespace == first.namespace
                && (advice.pod == first.pod
                    || owner(first).is_some() && owner(advice) == owner(first))
        })
    };

    let spec = first.and_then(|first| setup(first)?.whole_spec.as_ref());
    let mut draft = Draft::new(spec, false);
    for advice in all {
        let remark = match (name(advice), advice.fix) {
            (_, Fix::Runtime | Fix::Parallelism | Fix::ProbeDesign) => continue,
            (None, _) => "It leaves out advice for a container whose name is not known.",
            _ if report.gaps.specs.follows(advice) => {
                "It leaves out what the --pod-spec file already has."
            }
            (_, Fix::Timeout) if advice.edits.is_empty() => {
                "It leaves out a timeout, as the probe's role is not known: it needs a --pod-spec with that probe."
            }
            _ if advice.edits.is_empty() => "It leaves out advice that must be applied by hand.",
            _ if !is_same(advice) => "It leaves out the advice for other pods.",
            (Some(name), _) => {
                draft.add(&name, &advice.edits);
                continue;
            }
        };
        draft.remark(remark);
    }
    let mut remarks = Vec::from_iter(draft.remarks.iter().map(|it| it.to_string()));
    let Some(first) = first.filter(|_| !draft.is_empty()) else {
        remarks.insert(
            0,
            "It is empty, as there is no advice that it can carry.".into(),
        );
        return Patch {
            json: "{}\n".into(),
            remarks,
            to_apply: None,
        };
    };
    let (json, to_apply) = for_owner(
        &draft,
        owner(first),
        (&report.reach.kubectl(), first.namespace.as_deref()),
        file,
    );
    Patch {
        json: ascii(&json),
        remarks,
        to_apply: Some(to_apply),
    }
}
