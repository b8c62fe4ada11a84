//! Scores `try`: its result against the scenario's truth, and its limit by applying it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use throttletrace_tests::markdown::table;
use throttletrace_tests::product;
use throttletrace_tests::report::Cure;

use crate::change::Change;
use crate::record::{Attempt, captures_dir};
use crate::rhythm::{PROBES_A_PHASE, Rhythm};
use crate::scenario::{Scenario, Traffic, Truth};
use crate::stage::{STOP, Stage};
use crate::table::share;
use crate::third_party::Work;
use crate::toolchain::Toolchain;
use crate::trial::DRIFT_MS;

/// More than `try` has time for.
const MOST_PROBES: u32 = 400;
/// Three cycles of the periodic load. A steady one gets a third of that.
const TRIAL_PROBES: u32 = 6 * PROBES_A_PHASE as u32;

#[derive(Clone, Deserialize, Serialize)]
pub struct Tried {
    name: String,
    rhythm: Rhythm,
    is_limit: bool,
    result: Cure,
    #[serde(skip)]
    answer: String,
    phases: usize,
    /// All of them together, in lengths of `--phase`.
    length: f64,
    named: Option<Named>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
struct Named {
    millicores: u64,
    passes: bool,
    /// Two thirds of it do not pass, so it is no more than 1.5 times the smallest that does.
    is_near: bool,
    /// If they were seen to fail: whether `--what-if` approved them, on a trace at the named limit.
    approved_too_little: Option<bool>,
}

/// Without a limit or a failure there is nothing to try, and only our own clients have a rhythm.
pub fn applies_to(scenario: &Scenario) -> bool {
    let has_a_generator =
        (scenario.asked_recipe()).is_some_and(|it| matches!(it.work, Work::Command(_)));
    let has_clients = scenario.traffic != Traffic::None && !has_a_generator;
    !scenario.no_limit
        && scenario.truth != Truth::Harmless
        && scenario.passes_first == 0
        && (has_clients || scenario.rhythm == Rhythm::Steady)
}

pub fn run(scenario: &Scenario, tools: &Toolchain, captures: Option<&Path>) -> Result<Tried> {
    let scenario = Scenario {
        period_ms: scenario.period_ms + DRIFT_MS,
        ..*scenario
    };
    let probed = Scenario {
        probes: MOST_PROBES,
        ..scenario
    };
    let dir = TempDir::new()?;
    let capture = dir.path().join("capture.jsonl");
    let phase_ms = PROBES_A_PHASE * probed.period_ms;
    let (attempts, ended) = Stage::to_be_raised(&probed, tools)?.try_limit(phase_ms, &capture)?;
    ensure!(attempts.iter().any(Attempt::failed), "no probe failed");
    ensure!(!STOP.load(Ordering::Relaxed), "interrupted");
    let report = ended.live_report()?;
    if let Some(dir) = captures {
        fs::create_dir_all(dir)?;
        let name = format!("{}-{:?}.jsonl", scenario.name, scenario.rhythm);
        fs::copy(capture, dir.join(name.to_lowercase()))?;
    }
    let experiment = report.experiment.context("no experiment")?;
    let limit = experiment.millicores.filter(|_| scenario.truth.is_limit());
    let length_ns: u64 = experiment.phases.iter().map(|it| it.duration_ns).sum();
    Ok(Tried {
        name: scenario.name.into(),
        rhythm: scenario.rhythm,
        is_limit: scenario.truth.is_limit(),
        result: experiment.result,
        answer: report.summary.answer,
        phases: experiment.phases.len(),
        length: (length_ns as f64 / 1e5 / phase_ms as f64).round() / 10.0,
        named: (limit.map(|it| apply(&scenario, tools, it, dir.path()))).transpose()?,
    })
}

fn apply(scenario: &Scenario, tools: &Toolchain, millicores: u64, dir: &Path) -> Result<Named> {
    let probes = match scenario.rhythm {
        _ if scenario.liveness.is_some() => scenario.probes,
        Rhythm::Steady => TRIAL_PROBES / 3,
        _ => TRIAL_PROBES,
    };
    let under = |millicores| {
        let changed = Change::of_cpu(scenario, millicores).apply(Scenario {
            probes,
            ..*scenario
        });
        changed.context("it has no such limit")
    };
    let decides = |attempt: &Attempt| attempt.failed() == scenario.liveness.is_none();

    let (named, capture) = (under(millicores)?, dir.join("named.jsonl"));
    let mut stage = Stage::limited(&named, tools)?;
    let tracer = stage.trace(&capture, None)?;
    let passes = named.passes(&stage.probe_until(decides)?);
    tracer.report()?;
    drop(stage);

    let lower = under(millicores * 2 / 3 / 10 * 10)?;
    let is_near = !lower.passes(&Stage::limited(&lower, tools)?.probe_until(decides)?);
    let question = format!("--what-if=cpu={}m", millicores * 2 / 3 / 10 * 10);
    let report = product::run(product::replay(&capture)?.args(["--json", &question]))?.report()?;
    let tables = report.json["what_if"].as_array().context("no what_if")?;
    let mut predictions = tables.iter().map(|it| &it["predictions"][1]);
    let approves =
        !tables.is_empty() && predictions.all(|it| it["failures"] == 0 && it["unknown"] == 0);
    Ok(Named {
        millicores,
        passes,
        is_near,
        approved_too_little: is_near.then_some(approves),
    })
}

impl Tried {
    fn is_decided(&self) -> bool {
        self.result != Cure::Inconclusive
    }

    pub fn is_wrong(&self) -> bool {
        self.is_decided() && self.is_limit != (self.result == Cure::Cured)
    }

    fn cells(&self) -> [String; 9] {
        let of_named = |cell: fn(Named) -> String| self.named.map_or(String::new(), cell);
        fn word(is_good: bool) -> String {
            if is_good { "yes" } else { "NO" }.into()
        }
        let mark = if self.is_wrong() { ", WRONG" } else { "" };
        [
            self.name.clone(),
            format!("{:?}", self.rhythm).to_lowercase(),
            format!("{:?}{mark}", self.result),
            self.phases.to_string(),
            format!("{:.1}", self.length),
            of_named(|it| format!("{}m", it.millicores)),
            of_named(|it| word(it.passes)),
            of_named(|it| word(it.is_near)),
            of_named(|it| (it.approved_too_little).map_or(String::new(), |it| word(!it))),
        ]
    }
}

impl fmt::Display for Tried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {}",
            self.cells()[1..].join(" ").trim_end(),
            self.answer
        )
    }
}

fn kept_file() -> PathBuf {
    captures_dir().with_file_name("try.json")
}

/// Keeps these results in place of the same scenarios' earlier ones, and returns all that are kept.
pub fn keep(results: Vec<Tried>) -> Result<Vec<Tried>> {
    let earlier: Vec<Tried> = serde_json::from_str(&fs::read_to_string(kept_file())?)?;
    let all = earlier.into_iter().chain(results);
    let all = BTreeMap::from_iter(all.map(|it| ((it.name.clone(), it.rhythm), it)));
    let lines = all.values().map(serde_json::to_string);
    let lines = lines.collect::<Result<Vec<_>, _>>()?;
    fs::write(kept_file(), format!("[\n{}\n]\n", lines.join(",\n")))?;
    Ok(all.into_values().collect())
}

pub fn figures(results: &[Tried]) -> String {
    let column = |is_steady: bool| {
        let tried =
            || (results.iter()).filter(move |it| (it.rhythm == Rhythm::Steady) == is_steady);
        let of = |all: Vec<bool>| {
            share(
                all.iter().filter(|it| **it).count() as u32,
                all.len() as u32,
            )
        };
        let named = || tried().filter_map(|it| it.named);
        let mean = |of: fn(&Tried) -> f64| {
            let all = Vec::from_iter(tried().filter(|it| it.named.is_some()).map(of));
            format!(
                "{:.1}",
                all.iter().fold(0.0, |sum, it| sum + it) / all.len().max(1) as f64
            )
        };
        [
            of(tried()
                .filter(|it| it.is_decided())
                .map(Tried::is_wrong)
                .collect()),
            of(tried().map(Tried::is_decided).collect()),
            of(named().map(|it| it.passes).collect()),
            of(named().map(|it| it.passes && it.is_near).collect()),
            mean(|it| it.phases as f64),
            mean(|it| it.length),
            of(named().filter_map(|it| it.approved_too_little).collect()),
        ]
    };
    let rows = [
        ("`cured` or `not_cured` is wrong", "never"),
        ("It gives one of the two", "95%, and 80%"),
        ("The limit that it names passes every probe", "95%"),
        ("The same, at no more than 1.5 times the smallest", "95%"),
        ("Phases to a limit, on average", "7 if steady"),
        ("Their time, in lengths of `--phase`", ""),
        ("`--what-if` approves a lower limit that fails", "never"),
    ];
    let cells = column(true).into_iter().zip(column(false));
    let rows = (rows.into_iter().zip(cells))
        .map(|((what, goal), (steady, uneven))| [what.into(), steady, uneven, goal.into()]);
    let head = ["`try`", "Steady load", "Periodic, or in bursts", "Goal"];
    table(head, &Vec::from_iter(rows))
}

pub fn render(results: &[Tried]) -> String {
    let head = [
        "Scenario", "Load", "Result", "Phases", "Time", "Named", "Passes", "Near", "What-if",
    ];
    let rows = Vec::from_iter(results.iter().map(Tried::cells));
    format!("{}\n{}", figures(results), table(head, &rows))
}
