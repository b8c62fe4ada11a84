//! Pairs the failed probes of a report with those that Kubernetes recorded.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use throttletrace_tests::report::{Outcome, Probe};

/// How far the record may be from the result on the socket. Probes are at least 4 s apart.
const TOLERANCE: Duration = Duration::from_millis(1500);

/// `recorded` has the time and outcome of each failure. Only outside `traced` may one go unpaired.
pub fn pair_off(
    probes: &[&Probe],
    recorded: impl IntoIterator<Item = (Timestamp, Outcome)>,
    traced: &RangeInclusive<Timestamp>,
) -> Result<()> {
    let mut unpaired = Vec::from_iter(recorded);
    // One that was still in flight when tracing ended has no result to compare.
    let is_cut = |probe: &Probe| probe.outcome == Outcome::Unknown && probe.end() >= *traced.end();
    for probe in probes.iter().filter(|it| !it.passed() && !is_cut(it)) {
        let near = probe.end() - TOLERANCE..=probe.end() + TOLERANCE;
        let index = unpaired.iter().position(|(time, _)| near.contains(time));
        let index = index.with_context(|| format!("kubelet did not fail {}", describe(probe)))?;
        let (_, outcome) = unpaired.remove(index);
        ensure!(
            outcome == probe.outcome,
            "of {} kubelet says {outcome:?}",
            describe(probe)
        );
    }
    let missed: Vec<_> = unpaired
        .iter()
        .filter(|(time, _)| traced.contains(time))
        .map(|(time, _)| time.to_string())
        .collect();
    ensure!(
        missed.is_empty(),
        "the report lacks the failures of {}",
        missed.join(", ")
    );
    Ok(())
}

pub fn describe(probe: &Probe) -> String {
    let (start, outcome, ms) = (probe.start, probe.outcome, probe.duration_ns / 1_000_000);
    format!("the probe of {start} ({outcome:?} after {ms} ms; {probe})")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// Compares timeouts that ended at `seen` with failures at `recorded`, traced from 10 to 50.
    fn compare(seen: &[u64], recorded: &[u64], outcome: Outcome) -> Result<()> {
        let probe = |end: &u64| Probe {
            start: at(end - 1),
            duration_ns: 1_000_000_000,
            outcome: Outcome::Timeout,
            ..Probe::default()
        };
        let probes: Vec<_> = seen.iter().map(probe).collect();
        let recorded = recorded.iter().map(|time| (at(*time), outcome));
        pair_off(&Vec::from_iter(&probes), recorded, &(at(10)..=at(50)))
    }

    #[test]
    fn failures_outside_the_trace_may_be_seen_or_not() {
        compare(&[9, 20, 24], &[5, 9, 20, 24, 52], Outcome::Timeout).unwrap();
    }

    #[test]
    fn a_missed_invented_doubled_or_shifted_failure_is_caught() {
        for seen in [&[20][..], &[20, 24, 28], &[20, 24, 24], &[20, 26]] {
            assert!(
                compare(seen, &[20, 24], Outcome::Timeout).is_err(),
                "{seen:?}"
            );
        }
    }

    #[test]
    fn another_outcome_is_caught() {
        assert!(compare(&[20], &[20], Outcome::Refused).is_err());
    }
}
