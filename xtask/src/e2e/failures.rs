//! Pairs the failed probes of a report with those that Kubernetes recorded.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::report::Probe;

/// How far the record may be from the result on the socket. Probes are at least 4 s apart.
const TOLERANCE: Duration = Duration::from_millis(1500);

/// `recorded` has the time and outcome of each failure. Only outside `traced` may one go unpaired.
pub fn pair_off(
    probes: &[&Probe],
    recorded: impl IntoIterator<Item = (SystemTime, &'static str)>,
    traced: &RangeInclusive<SystemTime>,
) -> Result<()> {
    let mut unpaired = Vec::from_iter(recorded);
    // One that was still in flight when tracing ended has no result to compare.
    let is_cut = |probe: &Probe| probe.outcome == "unknown" && probe.end() >= *traced.end();
    for probe in probes.iter().filter(|it| it.failed() && !is_cut(it)) {
        let near = probe.end() - TOLERANCE..=probe.end() + TOLERANCE;
        let index = unpaired.iter().position(|(time, _)| near.contains(time));
        let index = index.with_context(|| format!("kubelet did not fail {}", probe.describe()))?;
        let (_, outcome) = unpaired.remove(index);
        ensure!(
            outcome == probe.outcome,
            "of {} kubelet says {outcome}",
            probe.describe()
        );
    }
    let missed: Vec<_> = unpaired
        .iter()
        .filter(|(time, _)| traced.contains(time))
        .map(|(time, _)| humantime::format_rfc3339_millis(*time).to_string())
        .collect();
    ensure!(
        missed.is_empty(),
        "the report lacks the failures of {}",
        missed.join(", ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// Compares timeouts that ended at `seen` with failures at `recorded`, traced from 10 to 50.
    fn compare(seen: &[u64], recorded: &[u64], outcome: &'static str) -> Result<()> {
        let probe = |end: &u64| Probe {
            start: at(end - 1),
            cgroup: None,
            kind: "http".into(),
            path: None,
            duration_ns: 1_000_000_000,
            overlap_ns: 0,
            outcome: "timeout".into(),
            cause: None,
        };
        let probes: Vec<_> = seen.iter().map(probe).collect();
        let recorded = recorded.iter().map(|time| (at(*time), outcome));
        pair_off(&Vec::from_iter(&probes), recorded, &(at(10)..=at(50)))
    }

    #[test]
    fn failures_outside_the_trace_may_be_seen_or_not() {
        compare(&[9, 20, 24], &[5, 9, 20, 24, 52], "timeout").unwrap();
    }

    #[test]
    fn a_missed_invented_doubled_or_shifted_failure_is_caught() {
        for seen in [&[20][..], &[20, 24, 28], &[20, 24, 24], &[20, 26]] {
            assert!(compare(seen, &[20, 24], "timeout").is_err(), "{seen:?}");
        }
    }

    #[test]
    fn another_outcome_is_caught() {
        assert!(compare(&[20], &[20], "refused").is_err());
    }
}
