//! Compares the counts of attempts and of timeouts with kubelet's, for each kind of probe.

use anyhow::{Context, Result, ensure};
use throttletrace_tests::report::{Outcome, Report};

use super::pods::{SERIES, Series};
use super::truth::Truth;
use crate::Checks;
use crate::failures::describe;

#[derive(Debug, Default, PartialEq)]
struct Counts {
    attempts: usize,
    passes: usize,
    timeouts: usize,
}

impl Counts {
    fn of(outcomes: impl Iterator<Item = Outcome>) -> Self {
        let mut counts = Self::default();
        for outcome in outcomes {
            counts.attempts += 1;
            counts.passes += usize::from(matches!(outcome, Outcome::Ok | Outcome::Answered));
            counts.timeouts += usize::from(outcome == Outcome::Timeout);
        }
        counts
    }
}

pub fn all(report: &Report, truth: &Truth) -> Checks {
    let check = |series: &Series| {
        let Series { pod, kind, .. } = series;
        let result = compare(series, report, truth);
        let counts = result.as_ref().map_or(String::new(), |counts| {
            format!(" ({} of {} timed out)", counts.timeouts, counts.attempts)
        });
        let title = format!("{pod}: {kind} counts are kubelet's{counts}");
        (title, result.map(drop))
    };
    SERIES.iter().map(check).collect()
}

/// kubelet logs each result before it begins the next attempt. So the attempts that begin between
/// two of its lines are exactly those logged after the first, and no tolerance is needed.
fn compare(series: &Series, report: &Report, truth: &Truth) -> Result<Counts> {
    let logged = truth
        .traced_attempts()
        .filter(|attempt| attempt.pod == series.pod && attempt.container == series.container);
    let logged = Vec::from_iter(logged);
    let (first, rest) = logged.split_first().context("kubelet logged no attempt")?;
    let last = rest.last().context("kubelet logged only one attempt")?;
    let theirs = Counts::of(rest.iter().map(|attempt| attempt.outcome()));
    ensure!(
        theirs.passes >= 2 && theirs.timeouts >= series.least_timeouts,
        "too little happened to judge: {theirs:?}"
    );

    let mut probes = report.probes_of_pod(series.pod, Some(series.container));
    probes.retain(|probe| (first.time..last.time).contains(&probe.start));
    let ours = Counts::of(probes.iter().map(|probe| probe.outcome));
    ensure!(ours == theirs, "we have {ours:?}, and kubelet {theirs:?}");
    for probe in probes {
        let kind = &probe.kind;
        ensure!(kind == series.kind, "{} is {kind}", describe(probe));
    }
    Ok(ours)
}
