//! Applies a report's advice to its scenario, and finds what would have been just enough.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use throttletrace_tests::markdown::table;
use throttletrace_tests::report::Report;
use throttletrace_tests::workload::cpus;

use crate::change::Change;
use crate::record::Attempt;
use crate::scenario::{Scenario, Traffic};
use crate::stage::Stage;
use crate::table::share;
use crate::toolchain::Toolchain;

/// With `DRIFT_MS` added to their period, the probes start all round the limit's 100 ms.
const PROBES: u32 = 4;
pub const DRIFT_MS: u64 = 25;
/// Just over the usual timeout.
const SHORT_PERIOD_MS: u64 = 1200;
/// A quota is set in whole milliseconds.
const STEP_MILLICORES: u64 = 10;
/// The share of trials that must hold.
pub const GOAL_PERCENT: usize = 95;

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Advised {
    pub limit: Option<u64>,
    pub request: Option<u64>,
    pub seconds: Option<u64>,
    /// These two are said of the limit.
    pub starting_point: bool,
    pub floor: bool,
}

impl Advised {
    pub fn new(report: &Report) -> Self {
        let of = |fix: &str| report.advice.iter().find(|advice| advice.fix == fix);
        let limit = of("cpu_limit");
        Self {
            limit: limit.and_then(|advice| advice.millicores),
            request: of("cpu_request").and_then(|advice| advice.millicores),
            seconds: of("timeout").and_then(|advice| advice.seconds),
            starting_point: limit.is_some_and(|advice| advice.starting_point),
            floor: limit.is_some_and(|advice| advice.floor),
        }
    }

    /// A pod that a neighbour starves needs a request, and any other a limit.
    pub fn millicores(&self, scenario: &Scenario) -> Option<u64> {
        scenario.neighbour.map_or(self.limit, |_| self.request)
    }
}

/// A setting, and how many probes passed under it. A start counts as one probe.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Applied<T = u64> {
    pub value: T,
    pub passed: u32,
    #[serde(default = "usual_probes")]
    pub of: u32,
}

fn usual_probes() -> u32 {
    PROBES
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Trial {
    pub had_millicores: u64,
    /// The millicores are a request, and no limit.
    #[serde(default)]
    pub of_request: bool,
    #[serde(default)]
    pub advised: Advised,
    pub millicores: Option<Applied>,
    pub timeout: Option<Applied>,
    /// The report's first advice, if it could be applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<Applied<Change>>,
    /// `None` if even all the CPUs are not enough.
    pub smallest_millicores: Option<u64>,
    /// The scenario's own `cure`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cure: Option<Applied<Change>>,
}

impl Trial {
    /// What does not depend on the product is taken from `earlier`, if there is one.
    pub fn run(
        scenario: &Scenario,
        tools: &Toolchain,
        advised: Advised,
        first: Option<Change>,
        earlier: Option<Self>,
    ) -> Result<Self> {
        // A chart's probes take longer, and a load has to last as long as the one that failed them.
        let base = Scenario {
            probes: if scenario.from_a_chart {
                scenario.probes
            } else {
                PROBES
            },
            period_ms: scenario.period_ms + DRIFT_MS,
            ..*scenario
        };
        let mut tried = Vec::<Applied<Change>>::new();
        let mut apply = |change: Option<Change>| -> Result<Option<Applied<Change>>> {
            let Some((changed, value)) = change.and_then(|it| Some((it.apply(base)?, it))) else {
                return Ok(None);
            };
            if !tried.iter().any(|known| known.value == value) {
                tried.push(Applied::run(value.clone(), &changed, tools)?);
            }
            Ok(tried.iter().find(|known| known.value == value).cloned())
        };
        let first = apply(first)?;
        let cpu = advised.millicores(scenario);
        let millicores = apply(cpu.map(|value| Change::of_cpu(&base, value)))?;
        let millicores = millicores.zip(cpu).map(|(run, value)| run.of(value));
        // For a chart, a timeout is tried only as the first advice.
        let seconds = advised.seconds.filter(|_| !scenario.from_a_chart);
        let timeout = apply(seconds.map(Change::Timeout))?;

        let had_millicores = match (base.neighbour, base.sidecar) {
            (Some(neighbour), _) => neighbour.our_request,
            (_, Some(sidecar)) if base.is_of_the_sidecar() => sidecar.millicores,
            _ => base.millicores,
        };
        let (smallest_millicores, cure) = match earlier {
            Some(earlier) => (earlier.smallest_millicores, earlier.cure),
            None => (
                search(&base, tools, had_millicores, millicores)?,
                apply(Change::cure(scenario))?,
            ),
        };
        Ok(Self {
            had_millicores,
            of_request: base.neighbour.is_some(),
            advised,
            millicores,
            timeout: timeout.zip(seconds).map(|(run, value)| run.of(value)),
            first,
            smallest_millicores,
            cure,
        })
    }

    /// Whether `change` ends the failures, as far as these runs show. The advice of a tape can
    /// change after its trial, and more of what passed is then taken to pass.
    pub fn verdict_on(&self, change: &Change, scenario: &Scenario) -> Option<bool> {
        if change.apply(*scenario).is_none() {
            return Some(false);
        }
        let runs = [
            self.first.clone(),
            (self.millicores).map(|run| run.of(Change::of_cpu(scenario, run.value))),
            self.timeout.map(|run| run.of(Change::Timeout(run.value))),
            self.cure.clone(),
        ];
        let runs = || runs.iter().flatten();
        let smallest = self
            .smallest_millicores
            .map(|it| Change::of_cpu(scenario, it));
        if let Some(same) = runs().find(|run| run.value == *change) {
            Some(same.passes())
        } else if runs().any(|run| run.passes() && change.covers(&run.value)) {
            Some(true)
        } else {
            let enough = smallest.filter(|it| it.covers(change) || change.covers(it));
            enough.map(|it| change.covers(&it))
        }
    }

    /// Whether millicores were advised, passed every probe, and are at most twice the smallest.
    pub fn holds(&self) -> bool {
        (self.millicores.zip(self.smallest_millicores))
            .is_some_and(|(applied, smallest)| applied.passes() && applied.value <= 2 * smallest)
    }
}

impl<T> Applied<T> {
    fn run(value: T, changed: &Scenario, tools: &Toolchain) -> Result<Self> {
        let attempts = Stage::limited(changed, tools)?.probe()?;
        let passed = attempts.iter().filter(|one| !one.failed()).count() as u32;
        let of = changed.liveness.map_or(attempts.len() as u32, |_| 1);
        Ok(Self { value, passed, of })
    }

    /// The same run, with another name for its setting.
    fn of<U>(&self, value: U) -> Applied<U> {
        let Self { passed, of, .. } = *self;
        Applied { value, passed, of }
    }

    pub fn passes(&self) -> bool {
        self.passed == self.of
    }
}

/// The fewest millicores that pass. A run under the advised ones has narrowed it down.
fn search(
    base: &Scenario,
    tools: &Toolchain,
    had: u64,
    advised: Option<Applied>,
) -> Result<Option<u64>> {
    let passes = |millicores| {
        let changed = Change::of_cpu(base, millicores).apply(*base);
        let changed = hurried(changed.context("it has no such limit")?);
        let decides = |attempt: &Attempt| attempt.failed() == changed.liveness.is_none();
        Ok(changed.passes(&Stage::limited(&changed, tools)?.probe_until(decides)?))
    };
    let (fails, enough) = match advised {
        Some(applied) if applied.passes() => (had, Some(applied.value)),
        Some(applied) => (had.max(applied.value), None),
        None => (had, None),
    };
    smallest(fails, enough, 1000 * cpus()?.len() as u64, passes)
}

/// A search ends at the first failure, and a probe that passes leaves no work behind, so the next
/// can come soon. A queue that grows needs its time, and so do a start and a pod that owes its
/// neighbour CPU.
fn hurried(scenario: Scenario) -> Scenario {
    let grows = matches!(scenario.traffic, Traffic::Rate { .. });
    if grows || scenario.liveness.is_some() || scenario.neighbour.is_some() {
        return scenario;
    }
    Scenario {
        period_ms: scenario.period_ms.min(SHORT_PERIOD_MS + DRIFT_MS),
        ..scenario
    }
}

/// The least that passes, to a step or 10%. `fails` and `enough` are known to do as they are named.
fn smallest(
    mut fails: u64,
    mut enough: Option<u64>,
    most: u64,
    passes: impl Fn(u64) -> Result<bool>,
) -> Result<Option<u64>> {
    loop {
        let next = match enough {
            None if fails >= most => return Ok(None),
            None => most.min(2 * fails),
            Some(enough) if enough < fails + (2 * STEP_MILLICORES).max(enough / 10) => {
                return Ok(Some(enough));
            }
            Some(enough) => (fails * enough).isqrt().max(fails + STEP_MILLICORES),
        } / STEP_MILLICORES
            * STEP_MILLICORES;
        if passes(next)? {
            enough = Some(next);
        } else {
            fails = next;
        }
    }
}

/// What is counted, how many of them did well, and how many there were.
fn tallies(trials: &[(&str, Trial)]) -> [(&'static str, usize, usize); 3] {
    let count = |which: fn(&Trial) -> bool| trials.iter().filter(|one| which(&one.1)).count();
    [
        (
            "A limit or request is advised, and every probe passes",
            count(|one| one.millicores.as_ref().is_some_and(Applied::passes)),
            trials.len(),
        ),
        (
            "The same, at no more than twice the smallest that passes",
            count(Trial::holds),
            trials.len(),
        ),
        (
            "Where a timeout is advised, every probe passes",
            count(|one| one.timeout.as_ref().is_some_and(Applied::passes)),
            count(|one| one.timeout.is_some()),
        ),
    ]
}

pub fn meets_goal(trials: &[(&str, Trial)]) -> bool {
    (tallies(trials).iter()).all(|(_, good, all)| good * 100 >= all * GOAL_PERCENT)
}

pub fn render(trials: &[(&str, Trial)]) -> String {
    let rows = trials.iter().map(|(name, trial)| {
        let value = |one: Option<Applied>, unit: &str| {
            one.map_or("none".into(), |one| format!("{}{unit}", one.value))
        };
        let passed = |one: Option<Applied>| {
            one.map_or(String::new(), |one| format!("{} of {}", one.passed, one.of))
        };
        let marks = [
            (trial.of_request, "request"),
            (trial.advised.starting_point, "starting point"),
            (trial.advised.floor, "floor"),
        ];
        [
            (*name).into(),
            format!("{}m", trial.had_millicores),
            value(trial.millicores, "m"),
            Vec::from_iter(marks.iter().filter(|mark| mark.0).map(|mark| mark.1)).join(", "),
            passed(trial.millicores),
            millicores(trial.smallest_millicores),
            ratio(trial.millicores.map(|applied| applied.value), trial),
            value(trial.timeout, " s"),
            passed(trial.timeout),
        ]
    });
    let head = [
        "Scenario", "Had", "Advised", "As a", "Passed", "Smallest", "Ratio", "Timeout", "Passed",
    ];
    let figures = tallies(trials).map(|(what, good, all)| {
        [
            what.into(),
            share(good as u32, all as u32),
            format!("{GOAL_PERCENT}%"),
        ]
    });
    format!(
        "{}\n{}",
        table(["Figure", "Scenarios", "Goal"], &figures),
        table(head, &Vec::from_iter(rows))
    )
}

/// Sets the millicores that are advised now beside the smallest that passed when each was saved.
pub fn compare(advice: &[(&str, Option<u64>, Trial)]) -> String {
    let rows = advice.iter().map(|(name, advised, trial)| {
        [
            (*name).into(),
            millicores(*advised),
            millicores(trial.smallest_millicores),
            ratio(*advised, trial),
        ]
    });
    let head = ["Scenario", "Advised", "Smallest", "Ratio"];
    table(head, &Vec::from_iter(rows))
}

pub fn millicores(value: Option<u64>) -> String {
    value.map_or("none".into(), |value| format!("{value}m"))
}

pub fn ratio(advised: Option<u64>, trial: &Trial) -> String {
    (advised.zip(trial.smallest_millicores)).map_or(String::new(), |(advised, smallest)| {
        format!("{:.2}", advised as f64 / smallest as f64)
    })
}

#[cfg(test)]
mod tests {
    use super::smallest;

    #[test]
    fn the_search_finds_the_edge_whether_or_not_the_advice_passed() {
        for enough in [Some(200), None] {
            for edge in [110, 170, 190, 200] {
                let found = smallest(100, enough, 2000, |millicores| Ok(millicores >= edge));
                assert_eq!(found.unwrap(), Some(edge));
            }
        }
    }

    #[test]
    fn the_search_ends_where_nothing_is_enough() {
        assert_eq!(smallest(100, None, 2000, |_| Ok(false)).unwrap(), None);
    }
}
