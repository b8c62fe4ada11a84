//! Applies a report's advice to its scenario, and finds what would have been just enough.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use throttletrace_tests::markdown::table;
use throttletrace_tests::report::Report;
use throttletrace_tests::workload::cpus;

use crate::record::Attempt;
use crate::scenario::{Neighbour, Scenario, Sidecar, Traffic};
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

/// A setting, and how many probes passed under it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Applied {
    pub value: u64,
    pub passed: u32,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Trial {
    pub had_millicores: u64,
    /// The millicores are a request, and no limit.
    #[serde(default)]
    pub of_request: bool,
    #[serde(default)]
    pub advised: Advised,
    pub millicores: Option<Applied>,
    pub timeout: Option<Applied>,
    /// `None` if even all the CPUs are not enough.
    pub smallest_millicores: Option<u64>,
}

impl Trial {
    pub fn run(scenario: &Scenario, tools: &Toolchain, advised: Advised) -> Result<Self> {
        let base = Scenario {
            probes: PROBES,
            period_ms: scenario.period_ms + DRIFT_MS,
            ..*scenario
        };
        let sidecar = base.sidecar.filter(|_| base.is_of_the_sidecar());
        let with = |millicores| match (base.neighbour, sidecar) {
            (Some(neighbour), _) => Scenario {
                neighbour: Some(Neighbour {
                    our_request: millicores,
                    ..neighbour
                }),
                ..base
            },
            (_, Some(sidecar)) => Scenario {
                sidecar: Some(Sidecar {
                    millicores,
                    ..sidecar
                }),
                ..base
            },
            _ => Scenario { millicores, ..base },
        };
        let apply = |value: u64, changed: Scenario| -> Result<Applied> {
            let attempts = Stage::limited(&changed, tools)?.probe()?;
            let passed = attempts.iter().filter(|one| !one.failed()).count() as u32;
            Ok(Applied { value, passed })
        };
        let with_timeout = |seconds| {
            let timeout_s = Some(seconds);
            apply(seconds, Scenario { timeout_s, ..base })
        };
        let passes = |millicores| {
            let changed = hurried(with(millicores));
            let attempts = Stage::limited(&changed, tools)?.probe_until(Attempt::failed)?;
            Ok(!attempts.iter().any(Attempt::failed))
        };
        let limit = sidecar.map_or(base.millicores, |one| one.millicores);
        let had_millicores = (base.neighbour).map_or(limit, |one| one.our_request);
        let millicores = (advised.millicores(scenario))
            .map(|value| apply(value, with(value)))
            .transpose()?;
        let (fails, enough) = match millicores {
            Some(applied) if applied.passes() => (had_millicores, Some(applied.value)),
            Some(applied) => (had_millicores.max(applied.value), None),
            None => (had_millicores, None),
        };
        let most = 1000 * cpus()?.len() as u64;
        Ok(Self {
            had_millicores,
            of_request: base.neighbour.is_some(),
            advised,
            millicores,
            timeout: advised.seconds.map(with_timeout).transpose()?,
            smallest_millicores: smallest(fails, enough, most, passes)?,
        })
    }

    /// Whether millicores were advised, passed every probe, and are at most twice the smallest.
    pub fn holds(&self) -> bool {
        (self.millicores.zip(self.smallest_millicores))
            .is_some_and(|(applied, smallest)| applied.passes() && applied.value <= 2 * smallest)
    }
}

impl Applied {
    pub fn passes(&self) -> bool {
        self.passed == PROBES
    }
}

/// A search ends at the first failure, and a probe that passes leaves no work behind, so the next
/// can come soon. A queue that grows needs its time, and so does a pod that owes its neighbour CPU.
fn hurried(scenario: Scenario) -> Scenario {
    if matches!(scenario.traffic, Traffic::Rate { .. }) || scenario.neighbour.is_some() {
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
            one.map_or(String::new(), |one| format!("{} of {PROBES}", one.passed))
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
