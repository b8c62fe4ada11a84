//! The notes on a `--pod-spec` file that does not go with the trace.

use std::collections::BTreeSet;

use crate::{
    render::words::{duration, some_of},
    report::{CgroupReport, Difference, Report, Tie},
};

/// Further differences are only counted.
const MAX_DIFFERENCES: usize = 6;

fn tie(
    Tie {
        pod,
        workloads,
        used,
    }: &Tie,
) -> String {
    let outcome = match used {
        Some(used) => format!("{used} was used, as no other has probes"),
        None => "None was used".into(),
    };
    format!(
        "In --pod-spec, {} fit {pod} equally well. {outcome}. Give only the pod's own, such as from `kubectl get pod POD -o yaml`.",
        some_of(workloads.iter().cloned())
    )
}

fn difference(difference: &Difference) -> String {
    let limit =
        |it: &Option<u64>| it.map_or("no CPU limit".into(), |it| format!("a limit of {it}m"));
    match difference {
        Difference::Limit { file, traced } => {
            format!(
                "the file has {}, but it ran with {}",
                limit(file),
                limit(traced)
            )
        }
        Difference::Timeout {
            probe,
            file_s,
            traced_ns,
            gave_up,
        } => format!(
            "the file gives {probe} a timeout of {file_s} s, but the prober {} {}",
            if *gave_up {
                "gave up after"
            } else {
                "waited for"
            },
            duration(*traced_ns)
        ),
        Difference::Lacks(probe) => format!("the file has no probe {probe}"),
        Difference::Setting {
            role,
            field,
            file,
            live,
        } => format!(
            "the {} probe's {field} is {file} in the file, but {live} on the API server",
            role.name()
        ),
        Difference::Owner { file, live } => {
            format!("the file describes {file}, but the API server says {live}")
        }
    }
}

fn differences(report: &Report) -> String {
    let gaps = &report.gaps.specs;
    let (shown, rest) = (gaps.differences).split_at(gaps.differences.len().min(MAX_DIFFERENCES));
    let mut text = "The --pod-spec file differs from what was traced.".to_owned();
    for group in shown.chunk_by(|a, b| a.0 == b.0) {
        let all = Vec::from_iter(group.iter().map(|(_, it)| difference(it)));
        text += &format!(" For {}, {}.", group[0].0, all.join("; "));
    }
    if !rest.is_empty() {
        text += &format!(" Differences not listed: {}.", rest.len());
    }
    if !gaps.followed.is_empty() {
        text += " The file already has some of what is advised, or more: keep its higher values.";
    }
    text + " The advice is for what was traced. If the file is newer, apply it and trace again."
}

/// The code and the text of each.
pub fn all(report: &Report) -> Vec<(&'static str, String)> {
    let gaps = &report.gaps.specs;
    let mut notes = Vec::new();
    if !gaps.unused.is_empty() {
        let name = |it: &CgroupReport| match (&it.names.namespace, &it.names.pod) {
            (Some(namespace), Some(pod)) => format!("{namespace}/{pod}"),
            _ => it.label(),
        };
        let traced = BTreeSet::from_iter(report.cgroups.iter().map(name));
        let text = format!(
            "The --pod-spec file names none of the traced pods, so it was not used. It has {}, and the trace has {}. Check its name and namespace.",
            some_of(gaps.unused.iter().cloned()),
            some_of(traced.into_iter()),
        );
        notes.push(("spec_unused", text));
    }
    notes.extend(gaps.ties.iter().map(|it| ("spec_ambiguous", tie(it))));
    if !gaps.differences.is_empty() {
        notes.push(("spec_differs", differences(report)));
    }
    notes
}
