//! All that a report says of a workload with several pods.

use super::{answer, claim::Claim, fixes::Fixes};
use crate::{
    render::words::{count, time_of_day},
    report::{Cause, Certainty, Container, Outage, Replica, Report, Shape, TakeOver, Workload},
};

pub struct Replicas<'a> {
    pub label: String,
    pub verdict: String,
    /// How its pods' failures go together.
    pub patterns: Vec<String>,
    /// A heading, then a row for each pod.
    pub rows: Vec<[String; 7]>,
    /// For each of its containers that needs any.
    pub fixes: Vec<Fixes>,
    pub facts: &'a Workload,
}

impl<'a> Replicas<'a> {
    /// `containers` are all of the report's, the most harmed first.
    pub fn all(report: &'a Report, containers: &[Container]) -> Vec<Self> {
        let several = report.workloads.iter().filter(|it| it.has_several_pods());
        several.map(|it| Self::of(report, it, containers)).collect()
    }

    fn of(report: &Report, workload: &'a Workload, all: &[Container]) -> Self {
        let own = Vec::from_iter(all.iter().filter(|it| workload.has(it)));
        let leads = Vec::from_iter(
            own.iter()
                .filter(|it| workload.leads.contains(&it.latest.id)),
        );
        let shown = leads
            .iter()
            .enumerate()
            .filter(|(place, it)| *place == 0 || it.is_hurt());
        let has_nodes = workload.replicas.iter().any(|it| it.node.is_some());
        let node = if has_nodes { "node" } else { "" };
        let heading = ["pod", node, "from", "failed", "restarts", "cause", "used"];
        let rows = workload.replicas.iter().map(|it| row(workload, it));
        Self {
            label: workload.label(),
            verdict: answer::of_workload(workload, &own),
            patterns: workload
                .patterns
                .iter()
                .map(|it| pattern(workload, it))
                .collect(),
            rows: [heading.map(String::from)]
                .into_iter()
                .chain(rows)
                .collect(),
            fixes: shown
                .map(|(_, it)| Fixes::of_workload(report, workload, it, leads.len() > 1))
                .collect(),
            facts: workload,
        }
    }

    pub fn is_hurt(&self) -> bool {
        self.facts.replicas.iter().any(|it| it.hurt)
    }
}

/// Without what all its pods' names begin with, where that leaves enough to tell it by.
pub fn short_name<'a>(workload: &Workload, pod: &'a str) -> &'a str {
    let last = pod.rsplit('-').next().unwrap_or(pod);
    let namesakes = workload.pods.iter().filter(|it| it.ends_with(last));
    match last.len() == 5 && namesakes.count() == 1 {
        true => last,
        false => pod,
    }
}

fn row(workload: &Workload, pod: &Replica) -> [String; 7] {
    let name = short_name(workload, &pod.pod);
    let used = match (&pod.took_over, pod.used_millicores) {
        (Some(it), _) => format!("{}m, then {}m", it.before_millicores, it.after_millicores),
        (None, Some(used)) => format!("{used}m"),
        (None, None) => "?".into(),
    };
    let limit = (pod.limit_millicores).map_or(", no limit".into(), |it| format!(" of {it}m"));
    let first = pod
        .first_failure
        .as_deref()
        .and_then(|it| time_of_day(it).get(..8));
    [
        format!("{name}{}", if pod.gone { " (gone)" } else { "" }),
        pod.node.clone().unwrap_or_default(),
        first.unwrap_or("-").into(),
        format!("{} of {}", pod.failed, pod.probes),
        pod.restarts.to_string(),
        match pod.cause {
            None => "-".into(),
            Some(Cause::Unknown) => "cannot tell".into(),
            Some(cause) => Claim::new(cause.name(), pod.certainty).to_string(),
        },
        used + &limit,
    ]
}

fn take_over(workload: &Workload, pod: &str, it: &TakeOver) -> String {
    let why = match it.because {
        Outage::Unready => "was unready",
        Outage::Restarted => "was restarted",
        Outage::Failing => "kept failing",
    };
    format!(
        "once {} {why}, the use of {} rose from {}m to {}m",
        short_name(workload, &it.from),
        short_name(workload, pod),
        it.before_millicores,
        it.after_millicores
    )
}

pub fn pattern(workload: &Workload, pattern: &Shape) -> String {
    match pattern {
        Shape::LoadMoved => {
            let mut each = (workload.replicas.iter())
                .filter_map(|it| Some(take_over(workload, &it.pod, it.took_over.as_ref()?)));
            let first = each.next().unwrap_or_default();
            let others = match each.count() as u64 {
                0 => String::new(),
                more => format!(" So did that of {}.", count(more, "other pod")),
            };
            format!("The pods failed in turn as the load moved: {first}.{others}")
        }
        Shape::AtOnce {
            pods,
            peer,
            certainty,
        } => {
            let who = match *pods == workload.pods.len() as u64 {
                true if *pods == 2 => "Both pods".into(),
                true => format!("All {pods} pods"),
                false => format!("{pods} pods"),
            };
            match (peer, certainty) {
                (Some(peer), Certainty::Measured) => format!(
                    "{who} failed at once while they waited for {peer}, so look at that dependency first."
                ),
                (Some(peer), _) => format!(
                    "{who} failed at once and seem to have waited for {peer}, so look at that dependency first."
                ),
                (None, _) => format!(
                    "{who} answered with errors at once, so look for a dependency that they share."
                ),
            }
        }
        Shape::OneNode {
            node,
            short_of_cpu,
            pods_elsewhere,
        } => {
            let (others, next) = (
                count(*pods_elsewhere, "pod"),
                match short_of_cpu {
                    true => "That node is short of CPU, so look at what else runs there.",
                    false => {
                        "Look at that node, and at how traffic is spread, before the template."
                    }
                },
            );
            format!(
                "Probes failed only on node {node}, while {others} with the same settings passed elsewhere. {next}"
            )
        }
        Shape::SettingsChanged {
            pods,
            probes,
            failed,
        } => {
            let since = match (probes, failed) {
                (0, _) => "no probe has been seen".into(),
                (_, 0) => format!("none of {} failed", count(*probes, "probe")),
                _ => format!("{failed} of {} failed", count(*probes, "probe")),
            };
            format!(
                "The CPU or probe settings changed meanwhile. In the {} with the later ones, {since}.",
                count(*pods, "pod")
            )
        }
        Shape::LimitsDiffer { highest_millicores } => format!(
            "Its pods' CPU limits differ, as during a rollout, and some have {}. No lower limit is advised.",
            highest_millicores.map_or("none".into(), |it| format!("{it}m"))
        ),
    }
}
