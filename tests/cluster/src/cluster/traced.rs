//! The truth about the time during which a stage's tracers were all live.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Serialize;
use throttletrace_tests::report::Certainty::Suspected;
use throttletrace_tests::report::{Report, Restart};

use super::Evidence;
use super::truth::{End, Failure};
use crate::{failures, files};

/// How late an emulated kubelet may notice an exit.
const LATENESS: Duration = Duration::from_secs(20);
/// How far the two sides may differ on any other time.
const TOLERANCE: Duration = Duration::from_secs(5);

#[derive(Serialize)]
pub struct Traced {
    pub from: Timestamp,
    pub until: Timestamp,
    pub failures: Vec<Failure>,
    pub ends: Vec<End>,
}

impl Traced {
    pub fn read(evidence: &Evidence) -> Result<Self> {
        let from = files::read_time(&evidence.dir.join("from.txt"))?;
        let until = files::read_time(&evidence.dir.join("until.txt"))?;
        let is_within = |time: Timestamp| (from..=until).contains(&time);
        let (mut failures, mut ends) =
            (evidence.truth.failures.clone(), evidence.truth.ends.clone());
        // A failure that is recorded just after the start may be of a probe from before it.
        failures.retain(|failure| is_within(failure.time - TOLERANCE) && is_within(failure.time));
        ends.retain(|end| is_within(end.time - TOLERANCE) && is_within(end.time));
        Ok(Self {
            from,
            until,
            failures,
            ends,
        })
    }

    /// The report's failures of `pod` are kubelet's. Returns how many.
    pub fn same_failures(&self, evidence: &Evidence, report: &Report, pod: &str) -> Result<usize> {
        let recorded = evidence.truth.failures.iter().filter(|it| it.pod == pod);
        let recorded = recorded.map(|failure| (failure.time, failure.outcome()));
        let probes = report.probes_of_pod(pod, None);
        failures::pair_off(&probes, recorded, &(self.from + TOLERANCE..=self.until))?;
        let count = probes.iter().filter(|probe| probe.is_failure()).count();
        ensure!(count > 0, "neither side has a failure of {pod} to compare");
        Ok(count)
    }
}

/// The report's entry for a container's end, which must have the same exit code and time.
pub fn restart_for<'a>(end: &End, report: &'a Report) -> Result<&'a Restart> {
    let mut restarts = report.restarts.iter();
    let restart = restarts.find(|restart| restart.cgroup.contains(&end.container_id));
    let restart = restart.with_context(|| format!("the report lacks {end:#?}"))?;
    ensure!(
        restart.exit_code.map(u64::from) == Some(end.exit_code)
            && (end.time - LATENESS..end.time).contains(&restart.time),
        "{restart:#?} is not {end:#?}"
    );
    Ok(restart)
}

/// Each end in the report is one that the cluster had, and a certain reason is the cluster's.
pub fn nothing_invented(evidence: &Evidence, report: &Report) -> Result<()> {
    for restart in &report.restarts {
        let mut ends = evidence.truth.ends.iter();
        let end = ends.find(|end| restart.cgroup.contains(&end.container_id));
        let end = end.with_context(|| format!("the cluster knows nothing of {restart:#?}"))?;
        ensure!(
            restart.reason == end.reason
                || restart.certainty == Suspected
                || (restart.reason.as_str(), end.reason) == ("stopped", "evicted"),
            "{restart:#?} is not {end:#?}"
        );
    }
    Ok(())
}
