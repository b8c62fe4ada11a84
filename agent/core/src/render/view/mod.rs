//! Turns a report into sections, rows and sentences, once. The short text, `--details` and the page
//! choose how much of it to show and where, and never what it says.

pub mod answer;
pub mod changes;
pub mod claim;
pub mod compare;
pub mod endings;
pub mod experiment;
pub mod failures;
pub mod fixes;
pub mod instance;
pub mod notes;
mod requests;
pub mod risk;
mod runtime;
pub mod section;
mod spec_notes;
mod start;
pub mod throttling;
mod tracing;
mod untraced;
pub mod verdict;
pub mod workload;

use std::collections::{BTreeMap, BTreeSet};

use self::{claim::Claim, fixes::Fixes, notes::Note, section::Section, workload::Replicas};
use super::words::{count, duration};
use crate::report::{Container, Report};

pub struct View<'a> {
    /// What was traced. Of several pods, it names the most harmed.
    pub subject: String,
    pub answer: String,
    /// The same, with the name of a lone container too.
    pub named_answer: String,
    /// What has to be read with the answer.
    pub remarks: Vec<String>,
    /// How many probes failed, and how many of those had each cause.
    pub failed: String,
    pub causes: BTreeMap<Claim, u64>,
    /// Those with several pods, the most harmed first.
    pub workloads: Vec<Replicas<'a>>,
    /// One for each container, the most harmed first.
    pub sections: Vec<Section<'a>>,
    pub notes: Vec<Note>,
    /// When tracing began, and how long it lasted.
    pub start: String,
    pub traced: String,
    /// The node, and what tracing cost it.
    pub setting: Vec<String>,
}

impl<'a> View<'a> {
    pub fn of(report: &'a Report) -> Self {
        let all = Container::all(report);
        let answer = answer::answer(report);
        let named_answer = match (&all[..], &report.experiment) {
            ([only], None) => format!("{}: {answer}", only.latest.label()),
            _ => answer.clone(),
        };
        let mut causes = BTreeMap::new();
        for probe in report.probes.iter().filter(|it| it.outcome.is_failure()) {
            *causes.entry(Claim::cause(probe).bare()).or_default() += 1;
        }
        let workloads = Replicas::all(report, &all);
        let sections = Section::all(report, all);
        Self {
            subject: match &workloads[..] {
                [only] if sections.iter().all(|it| it.is_a_replica) => only.label.clone(),
                _ => subject(report, &sections),
            },
            workloads,
            answer,
            named_answer,
            remarks: requests::remarks(report),
            failed: failures::tally(&report.summary),
            causes,
            sections,
            notes: notes::notes(report),
            start: report.start.get(..19).unwrap_or_default().replace('T', " ") + " UTC",
            traced: duration(report.duration_ns),
            setting: tracing::setting(report),
        }
    }

    /// Whether the answer does not say the same already.
    pub fn lacks(&self, workload: &Replicas) -> bool {
        !(self.answer).starts_with(&format!("{}: {}", workload.label, workload.verdict))
    }

    /// Those of the workloads, and then of the first `sections`.
    pub fn fixes(&self, sections: usize) -> impl Iterator<Item = &Fixes> + Clone {
        let of_workloads = self.workloads.iter().flat_map(|it| &it.fixes);
        of_workloads.chain(self.sections.iter().take(sections).map(|it| &it.fixes))
    }
}

fn subject(report: &Report, sections: &[Section]) -> String {
    let mut in_pods = sections
        .iter()
        .filter(|it| it.container.latest.names.pod.is_some());
    let pods = BTreeSet::from_iter(in_pods.clone().map(|it| &it.pod)).len() as u64;
    match in_pods.next() {
        Some(first) if pods > 1 => format!("{} and {}", first.pod, count(pods - 1, "other pod")),
        _ => report.targets.join(", "),
    }
}
