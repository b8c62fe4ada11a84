//! A handler that reads the time of day is told from one that reads its own CPU time.

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::Client;

use crate::subject::{LIMIT, Subject};

pub fn tests() -> Vec<Trial> {
    tests![only_real_time_is_the_wall_clock]
}

/// Both go through the vDSO, and do little else.
fn only_real_time_is_the_wall_clock() -> Result<()> {
    const METERED: &str = "/meter/400";
    const SPINNING: &str = "/spin/1500";
    let sandbox = Sandbox::new()?;
    let mut subject = Subject::new(&sandbox, "clocks")?;
    subject.cgroup.set_limit(LIMIT)?;
    let tracer = Running::tracing(product::trace([subject.cgroup.path()])?.arg("--json"))?;
    for path in [METERED, SPINNING] {
        subject.expect(Client::Kubelet, path, Outcome::Timeout)?;
    }
    let report = tracer.report()?;
    for (path, is_wall_clock) in [(METERED, false), (SPINNING, true)] {
        let probe = report.only_probe_of(path)?;
        ensure!(probe.time.throttled_ns > 0, "{probe:#?}");
        let is_doubted = probe.doubts.contains(&"wall_clock".into());
        ensure_eq!(is_doubted, is_wall_clock, "{probe:#?}");
    }
    Ok(())
}
