//! Applies a report's advice to its scenario, and finds what would have been just enough.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use throttletrace_tests::markdown::table;
use throttletrace_tests::product::Finished;

use crate::scenario::Scenario;
use crate::stage::Stage;
use crate::toolchain::Toolchain;

/// With `DRIFT_MS` added to their period, the probes start all round the limit's 100 ms.
const PROBES: u32 = 4;
const DRIFT_MS: u64 = 25;
/// A quota is set in whole milliseconds.
const STEP_MILLICORES: u64 = 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct Advised {
    pub millicores: Option<u64>,
    pub seconds: Option<u64>,
}

impl Advised {
    /// From a run with `--json`.
    pub fn parse(finished: &Finished) -> Result<Self> {
        let report = finished.report()?;
        let of = |fix: &str| report.advice.iter().find(|advice| advice.fix == fix);
        Ok(Self {
            millicores: of("cpu_limit").and_then(|advice| advice.millicores),
            seconds: of("timeout").and_then(|advice| advice.seconds),
        })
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
    pub limit: Option<Applied>,
    pub timeout: Option<Applied>,
    /// Sought only if the advised limit passed.
    pub smallest_millicores: Option<u64>,
}

impl Trial {
    pub fn run(scenario: &Scenario, tools: &Toolchain, advised: Advised) -> Result<Self> {
        let base = Scenario {
            probes: PROBES,
            period_ms: scenario.period_ms + DRIFT_MS,
            ..*scenario
        };
        let apply = |value: u64, changed: Scenario| -> Result<Applied> {
            let attempts = Stage::limited(&changed, tools)?.probe()?;
            let passed = attempts.iter().filter(|one| !one.failed()).count() as u32;
            Ok(Applied { value, passed })
        };
        let with_limit = |millicores| apply(millicores, Scenario { millicores, ..base });
        let with_timeout = |seconds| {
            let timeout_s = Some(seconds);
            apply(seconds, Scenario { timeout_s, ..base })
        };
        let limit = advised.millicores.map(with_limit).transpose()?;
        let passes = |millicores| Ok(with_limit(millicores)?.passed == PROBES);
        let enough = limit.filter(|limit| limit.passed == PROBES);
        Ok(Self {
            had_millicores: scenario.millicores,
            limit,
            timeout: advised.seconds.map(with_timeout).transpose()?,
            smallest_millicores: enough
                .map(|limit| bisect(scenario.millicores, limit.value, passes))
                .transpose()?,
        })
    }

    pub fn holds(&self) -> bool {
        let within_twice = (self.limit.zip(self.smallest_millicores))
            .is_some_and(|(limit, smallest)| limit.value <= 2 * smallest);
        within_twice && self.timeout.is_some_and(|one| one.passed == PROBES)
    }
}

/// To a step or 5%. `fails` and `enough` are known to do as they are named.
fn bisect(mut fails: u64, mut enough: u64, passes: impl Fn(u64) -> Result<bool>) -> Result<u64> {
    while enough.saturating_sub(fails) >= (2 * STEP_MILLICORES).max(enough / 20) {
        let middle = fails.midpoint(enough) / STEP_MILLICORES * STEP_MILLICORES;
        if passes(middle)? {
            enough = middle;
        } else {
            fails = middle;
        }
    }
    Ok(enough)
}

pub fn render(trials: &[(&str, Trial)]) -> String {
    let rows = trials.iter().map(|(name, trial)| {
        let value = |one: Option<Applied>, unit: &str| {
            one.map_or("none".into(), |one| format!("{}{unit}", one.value))
        };
        let passed = |one: Option<Applied>| {
            one.map_or(String::new(), |one| format!("{} of {PROBES}", one.passed))
        };
        let both = trial.limit.zip(trial.smallest_millicores);
        [
            (*name).into(),
            format!("{}m", trial.had_millicores),
            value(trial.limit, "m"),
            passed(trial.limit),
            both.map_or(String::new(), |(_, smallest)| format!("{smallest}m")),
            both.map_or(String::new(), |(limit, smallest)| {
                format!("{:.2}", limit.value as f64 / smallest as f64)
            }),
            value(trial.timeout, " s"),
            passed(trial.timeout),
        ]
    });
    let head = [
        "Scenario", "Had", "Limit", "Passed", "Smallest", "Ratio", "Timeout", "Passed",
    ];
    format!(
        "In {} of {} scenarios both passed every probe, with a limit of at most twice the smallest.\n\n{}",
        trials.iter().filter(|(_, trial)| trial.holds()).count(),
        trials.len(),
        table(head, &Vec::from_iter(rows))
    )
}

#[cfg(test)]
mod tests {
    use super::bisect;

    #[test]
    fn bisection_finds_the_edge_to_a_step() {
        for edge in [110, 170, 190, 200] {
            let found = bisect(100, 200, |millicores| Ok(millicores >= edge));
            assert_eq!(found.unwrap(), edge);
        }
    }
}
