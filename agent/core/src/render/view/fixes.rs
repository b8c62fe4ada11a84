//! What to do about one container: the fix for the commonest cause first, a longer timeout last.

use super::{
    changes::{self, ASSUMPTIONS, next_step, no_advice_because},
    risk, runtime,
};
use crate::{
    render::{
        patch::{self, Paste, Patch},
        words::{capitalized, count, duration},
    },
    report::{
        Advice, Basis, Container, Fix, Grounds, LimitGrounds, Prediction, Proposal, Report, Shape,
        WhatIf, Workload,
    },
};

const MAX_CURES: usize = 3;
const MAX_STOPGAPS_NAMED: usize = 3;
pub const PATCH_FILE: &str = "patch.json";

pub struct Fixes {
    pub title: String,
    /// For its commonest causes. Where no setting mends them, what to do instead.
    pub cures: Vec<Step>,
    /// Smaller changes that may help.
    pub extras: Vec<Step>,
    /// Longer timeouts, which mend no cause.
    pub stopgaps: Vec<Step>,
    /// Why `try` would settle its cause, and each way to run that.
    pub trial: Option<(String, Vec<String>)>,
    /// All that a patch can carry of these.
    pub patch: Patch,
    pub what_ifs: Vec<Predictions>,
}

#[derive(Default)]
pub struct Step {
    /// With its grounds.
    pub text: String,
    /// Without them: a sentence for a cure, and a few words for the others.
    pub gist: String,
    /// It can take the place of the one before.
    pub is_alternative: bool,
    pub paste: Option<Paste>,
    /// What the gist must not be read without.
    pub left_open: Option<String>,
}

pub struct Predictions {
    pub is_asked: bool,
    pub rows: Vec<[String; 4]>,
    /// What they must be read with.
    pub remark: String,
}

impl Fixes {
    /// A container that `needs_attention` always has a cure, if only a sentence on why not.
    pub fn of(report: &Report, container: &Container, needs_attention: bool) -> Self {
        let path = &container.latest.path;
        let advice = Vec::from_iter(report.advice.iter().filter(|it| it.cgroup == *path));
        let proposal = report.experiments.iter().find(|it| it.cgroup == *path);
        let subject = (container.latest.label(), proposal);
        Self {
            what_ifs: predictions(report, container),
            ..Self::from(report, container, &advice, subject, needs_attention)
        }
    }

    /// Its workload has the advice, so only the predictions are its own.
    pub fn of_a_replica(report: &Report, container: &Container) -> Self {
        Self {
            what_ifs: predictions(report, container),
            ..Self::from(
                report,
                container,
                &[],
                (container.latest.label(), None),
                false,
            )
        }
    }

    /// For the container of each pod that has the name of `lead`.
    pub fn of_workload(
        report: &Report,
        workload: &Workload,
        lead: &Container,
        is_one_of_several: bool,
    ) -> Self {
        let latest = lead.latest;
        let advice = Vec::from_iter(workload.advice.iter().filter(|it| it.cgroup == latest.path));
        let is_its = |it: &&Proposal| {
            (it.names.namespace.as_ref() == Some(&workload.namespace)
                && it.names.container == latest.names.container)
                && (workload.replicas.iter())
                    .any(|pod| !pod.gone && it.names.pod.as_ref() == Some(&pod.pod))
        };
        let proposal = report
            .experiments
            .iter()
            .find(is_its)
            .filter(|_| lead.is_hurt());
        let label = workload.label();
        let label = match (&latest.names.container, is_one_of_several) {
            (Some(name), true) => format!("{label}/{name}"),
            _ => label,
        };
        let mut fixes = Self::from(report, lead, &advice, (label, proposal), true);
        let settles = |it: &Shape| match it {
            Shape::SettingsChanged { failed: 0, .. } => {
                Some("No change is advised, as no probe was seen to fail with the later settings.")
            }
            Shape::LimitsDiffer {
                highest_millicores: None,
            } => Some("No change is advised until all its pods have the same settings."),
            _ => None,
        };
        if let Some(text) = workload
            .patterns
            .iter()
            .find_map(settles)
            .filter(|_| advice.is_empty())
        {
            fixes.cures = vec![Step::plain(text.into())];
        }
        fixes
    }

    /// `subject` is what the advice is for, and the trial that would settle its cause.
    fn from(
        report: &Report,
        container: &Container,
        advice: &[&Advice],
        (subject, proposal): (String, Option<&Proposal>),
        needs_attention: bool,
    ) -> Self {
        let (timeouts, others): (Vec<&Advice>, Vec<_>) =
            advice.iter().partition(|it| it.fix == Fix::Timeout);
        let mending = others.iter().filter(|it| it.mends > 0);
        let (first, rest) = others.split_at(mending.count().clamp(1, MAX_CURES).min(others.len()));
        let steps = |all: &[&Advice], gist: fn(&Advice) -> String| {
            Vec::from_iter(all.iter().map(|it| Step {
                text: changes::sentences(it),
                gist: gist(it),
                is_alternative: it.alternative,
                paste: patch::to_apply(report, container, it),
                left_open: match &it.grounds {
                    Grounds::Limit(grounds) => left_open(report, grounds, it.starting_point),
                    _ => None,
                },
            }))
        };
        let mut cures = steps(first, action);
        if cures.is_empty() && needs_attention {
            cures.push(Step::plain(without_a_fix(
                report,
                container,
                proposal.is_some(),
            )));
        }
        let title = if advice.is_empty() {
            "Next, for"
        } else {
            "What to change in"
        };
        Self {
            title: format!("{title} {subject}"),
            cures,
            extras: steps(rest, in_a_word),
            stopgaps: steps(&timeouts, longer_timeout),
            trial: proposal.map(|it| {
                (
                    changes::proposal(it),
                    changes::try_commands(it, &report.reach),
                )
            }),
            patch: patch::patch_for(report, advice, PATCH_FILE),
            what_ifs: Vec::new(),
        }
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.cures.iter().chain(&self.extras).chain(&self.stopgaps)
    }

    pub fn is_empty(&self) -> bool {
        self.steps().next().is_none() && self.what_ifs.is_empty() && self.trial.is_none()
    }

    /// The stopgaps in one sentence.
    pub fn stopgap(&self) -> Option<String> {
        let named = self.stopgaps.iter().take(MAX_STOPGAPS_NAMED);
        let mut each = Vec::from_iter(named.map(|it| it.gist.clone()));
        if let more @ 1.. = (self.stopgaps.len() - each.len()) as u64 {
            each.push(format!("one for {}", count(more, "other probe")));
        }
        let each = (!each.is_empty()).then(|| each.join(" and "))?;
        Some(format!(
            "A timeout of {each} may end the failures, but not their cause."
        ))
    }
}

impl Step {
    fn plain(text: String) -> Self {
        Self {
            gist: text.clone(),
            text,
            ..Self::default()
        }
    }
}

fn predictions(report: &Report, container: &Container) -> Vec<Predictions> {
    let own = (report.what_if.iter()).filter(|it| it.cgroup == container.latest.path);
    Vec::from_iter(own.map(|it| Predictions {
        is_asked: it.is_asked,
        rows: cells(it),
        remark: remark(it),
    }))
}

fn without_a_fix(report: &Report, container: &Container, is_open: bool) -> String {
    let causes = container.tally().causes;
    let commonest = causes.iter().max_by_key(|(_, count)| **count);
    match (commonest, no_advice_because(report)) {
        _ if is_open => "Settle the cause with the `try` command below.".into(),
        (_, Some(why)) if report.experiment.is_some() => format!("No change is advised: {why}."),
        (Some((cause, _)), _) => {
            let limit = match container.failures().any(|it| it.throttling_contributed) {
                true => "Throttling played a part, so a higher CPU limit may help too.",
                false => "No CPU limit is known to mend this.",
            };
            format!("{}. {limit}", capitalized(next_step(*cause)))
        }
        (None, _) if container.is_hurt() => {
            "No probe was seen to fail, so no CPU or probe setting is advised. Start from how it ended."
                .into()
        }
        _ if let Some(it) = container.risk() => risk::next_step(&it),
        (None, why) => {
            let why = why.as_deref().unwrap_or("no probe failed");
            let cost = match container.was_throttled() && report.request_ports.is_empty() {
                true => " To see what the stalls cost ordinary requests, add --requests PORT.",
                false => "",
            };
            format!("No change is advised: {why}.{cost}")
        }
    }
}

fn action(advice: &Advice) -> String {
    match &advice.grounds {
        Grounds::Limit(grounds) => changes::raise(advice, grounds),
        _ => changes::sentences(advice),
    }
}

/// What a higher limit does not settle.
fn left_open(report: &Report, grounds: &LimitGrounds, is_to_start_from: bool) -> Option<String> {
    let sentences = [
        (grounds.own_limit_too).then(|| "Raise the container's own limit as far.".into()),
        (grounds.guaranteed).then(|| "Raise requests.cpu with it, to stay Guaranteed.".into()),
        (grounds.others > 0).then(|| {
            let others = count(grounds.others, "failure");
            format!("That leaves {others} with another cause.")
        }),
        match grounds.basis {
            Basis::Tried | Basis::Helped | Basis::Start(..) => None,
            Basis::Threads(_) => Some("If that is not enough, add workers or replicas.".into()),
            // The next trace will say.
            _ if is_to_start_from => None,
            _ => Some(format!(
                "Under load it may still be throttled, and ordinary requests may pay for that. {}",
                match report.request_ports.is_empty() {
                    true => "To time them, add --requests PORT.",
                    false => "To size it for them, run `try` with --requests and --goal.",
                }
            )),
        },
    ];
    let sentences = Vec::from_iter(sentences.into_iter().flatten());
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn in_a_word(advice: &Advice) -> String {
    match &advice.grounds {
        Grounds::Runtime(_) => capitalized(&runtime::setting(advice, None)),
        Grounds::Parallelism(grounds) => capitalized(&runtime::setting(advice, Some(grounds))),
        Grounds::Startup(grounds) if grounds.has_one => "Lengthen the startupProbe".into(),
        Grounds::Startup(_) => "Add a startupProbe".into(),
        Grounds::Timeout(_) => "Raise the timeout".into(),
        Grounds::Limit(_) => "Raise the CPU limit".into(),
        Grounds::Request { .. } => "Raise requests.cpu".into(),
        Grounds::CallsADependency { .. } | Grounds::SharesAnEndpoint { .. } => {
            "Give liveness an endpoint of its own".into()
        }
        Grounds::ExecsSpendTheQuota { .. } => "Replace the exec probe".into(),
        Grounds::WrongPort { .. } => "Check the probe's port".into(),
        Grounds::WrongAddress { .. } => "Check the address that it listens on".into(),
        Grounds::NotAccepting => "Allow more connections".into(),
        Grounds::Queue(..) => "Add workers".into(),
        Grounds::Wait(_) => "Shorten a wait".into(),
    }
}

fn longer_timeout(advice: &Advice) -> String {
    let probe = advice.probe.as_deref().unwrap_or_default();
    format!("{} s for {probe}", advice.seconds.unwrap_or(0))
}

fn remark(what_if: &WhatIf) -> String {
    let exceeded = what_if.predictions.iter().filter(|it| it.is_overloaded);
    match exceeded.filter_map(|it| it.millicores).max() {
        Some(limit) => format!(
            "The load alone, of {}m, exceeds {limit}m, so work would pile up and no probe is known to pass. {ASSUMPTIONS}",
            what_if.load_millicores
        ),
        None => ASSUMPTIONS.into(),
    }
}

/// A heading, then a row for each prediction.
fn cells(what_if: &WhatIf) -> Vec<[String; 4]> {
    let range = |least: u64, most: u64| match most > least {
        true => format!("{least} to {most}"),
        false => least.to_string(),
    };
    let line = |(index, found): (usize, &Prediction)| {
        let limit = (found.millicores).map_or("none".into(), |millicores| format!("{millicores}m"));
        let limit = match found.question.millicores {
            None if index == 0 => format!("{limit}, as traced"),
            _ => limit,
        };
        let restarts = found.restarts.zip(found.restarts_at_most);
        [
            limit,
            found.timeout_ns.map_or("as traced".into(), duration),
            range(found.failures, found.failures + found.unknown),
            restarts.map_or("-".into(), |(least, most)| range(least, most)),
        ]
    };
    let failures = format!("failures of {}", what_if.probes);
    let heading = ["what if: limit", "timeout", &failures, "restarts"].map(String::from);
    let rows = what_if.predictions.iter().enumerate().map(line);
    [heading].into_iter().chain(rows).collect()
}
