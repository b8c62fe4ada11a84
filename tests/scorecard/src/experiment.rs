//! Scores `try`: its result against the scenario's truth, and its limit against the smallest that passes.

use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use throttletrace_tests::markdown::table;
use throttletrace_tests::report::Cure;

use crate::record::Attempt;
use crate::scenario::{Scenario, Truth};
use crate::schedule::Finished;
use crate::stage::Stage;
use crate::table::share;
use crate::toolchain::Toolchain;
use crate::trial::{self, Advised, DRIFT_MS, GOAL_PERCENT, Trial};

/// As with the default phase and kubelet's default period.
const PROBES_A_PHASE: u64 = 3;
/// More than `try` has time for.
const MOST_PROBES: u32 = 250;

pub struct Tried {
    truth: Truth,
    result: Cure,
    answer: String,
    phases: usize,
    /// Of the limit that it named, if that was the cure.
    trial: Option<Trial>,
}

/// Without a limit or a failure there is nothing to try.
pub fn applies_to(scenario: &Scenario) -> bool {
    !scenario.no_limit && scenario.truth != Truth::Harmless && scenario.passes_first == 0
}

pub fn run(scenario: &Scenario, tools: &Toolchain, captures: Option<&Path>) -> Result<Tried> {
    let probed = Scenario {
        probes: MOST_PROBES,
        period_ms: scenario.period_ms + DRIFT_MS,
        ..*scenario
    };
    let dir = TempDir::new()?;
    let capture = dir.path().join("capture.jsonl");
    let phase_ms = PROBES_A_PHASE * probed.period_ms;
    let (attempts, ended) = Stage::to_be_raised(&probed, tools)?.try_limit(phase_ms, &capture)?;
    ensure!(attempts.iter().any(Attempt::failed), "no probe failed");
    let report = ended.live_report()?;
    if let Some(dir) = captures {
        fs::create_dir_all(dir)?;
        fs::copy(capture, dir.join(scenario.name).with_extension("jsonl"))?;
    }
    let experiment = report.experiment.context("no experiment")?;
    let limit = experiment.millicores.filter(|_| scenario.truth.is_limit());
    let advised = Advised {
        limit,
        ..Advised::default()
    };
    Ok(Tried {
        truth: scenario.truth,
        result: experiment.result,
        answer: report.summary.answer,
        phases: experiment.phases.len(),
        trial: limit
            .map(|_| Trial::run(scenario, tools, advised, None, None))
            .transpose()?,
    })
}

impl Tried {
    fn is_right(&self) -> bool {
        self.result
            == if self.truth.is_limit() {
                Cure::Cured
            } else {
                Cure::NotCured
            }
    }

    fn is_wrong(&self) -> bool {
        !self.is_right() && self.result != Cure::Inconclusive
    }

    fn passes(&self) -> bool {
        (self.trial.as_ref().and_then(|trial| trial.millicores))
            .is_some_and(|applied| applied.passes())
    }

    fn is_near(&self) -> bool {
        let both = (self.trial.as_ref())
            .and_then(|trial| trial.advised.limit.zip(trial.smallest_millicores));
        self.passes() && both.is_some_and(|(named, smallest)| 2 * named <= 3 * smallest)
    }

    fn cells(&self) -> [String; 6] {
        let of_trial = |cell: fn(&Trial) -> String| self.trial.as_ref().map_or(String::new(), cell);
        let mark = if self.is_wrong() { ", WRONG" } else { "" };
        [
            format!("{:?}{mark}", self.result),
            self.phases.to_string(),
            of_trial(|trial| trial::millicores(trial.advised.limit)),
            of_trial(|trial| {
                trial
                    .millicores
                    .map_or(0, |applied| applied.passed)
                    .to_string()
            }),
            of_trial(|trial| trial::millicores(trial.smallest_millicores)),
            of_trial(|trial| trial::ratio(trial.advised.limit, trial)),
        ]
    }
}

impl fmt::Display for Tried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.cells().join(" ").trim_end(), self.answer)
    }
}

/// What is counted, how many did well, of how many, and the share that must.
fn tallies(results: &[Finished<Tried>]) -> [(&'static str, usize, usize, usize); 4] {
    let tried = || {
        results
            .iter()
            .filter_map(|(_, result)| result.as_ref().ok())
    };
    let count = |which: fn(&Tried) -> bool| tried().filter(|one| which(one)).count();
    let (right, named) = (count(Tried::is_right), count(|one| one.trial.is_some()));
    let decided = right + count(Tried::is_wrong);
    [
        ("`cured` or `not_cured` is right", right, decided, 100),
        (
            "It gives one of the two",
            decided,
            results.len(),
            GOAL_PERCENT,
        ),
        (
            "The limit that it names passes every probe",
            count(Tried::passes),
            named,
            100,
        ),
        (
            "The same, at no more than 1.5 times the smallest",
            count(Tried::is_near),
            named,
            100,
        ),
    ]
}

pub fn meets_goal(results: &[Finished<Tried>]) -> bool {
    (tallies(results).iter()).all(|(_, good, all, percent)| good * 100 >= all * percent)
}

pub fn figures(results: &[Finished<Tried>]) -> String {
    let rows = tallies(results).map(|(what, good, all, percent)| {
        [
            what.into(),
            share(good as u32, all as u32),
            format!("{percent}%"),
        ]
    });
    table(["`try`", "Scenarios", "Goal"], &rows)
}

pub fn render(results: &[Finished<Tried>]) -> String {
    let rows = results.iter().map(|(name, result)| {
        let mut cells = [const { String::new() }; 7];
        cells[0] = (*name).into();
        match result {
            Ok(tried) => cells[1..].clone_from_slice(&tried.cells()),
            Err(_) => cells[1] = "could not run".into(),
        }
        cells
    });
    let head = [
        "Scenario",
        "Result",
        "Phases",
        "Named",
        "Passed of 4",
        "Smallest",
        "Ratio",
    ];
    format!(
        "{}\n{}",
        figures(results),
        table(head, &Vec::from_iter(rows))
    )
}
