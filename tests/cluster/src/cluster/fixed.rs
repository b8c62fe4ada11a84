//! The mended example is mended, and each refusal gives the next step.

use anyhow::{Result, ensure};
use throttletrace_tests::report::Report;

use super::Evidence;
use super::output::{Recorded, says};
use crate::failures::describe;
use crate::{Checks, capture};

const POD: &str = "fixed";

pub fn check(evidence: &Evidence) -> Checks {
    let mut checks = capture::check(&evidence.dir.join("plugin"), |report| {
        vec![("the plugin finds nothing wrong".into(), is_calm(report))]
    });
    checks.extend([
        // It is left running through the later stages.
        (
            "it never restarts".into(),
            evidence.truth.never_restarted(POD),
        ),
        (
            "the plugin's pod is deleted when time is up".into(),
            super::example::pod_is_deleted(evidence),
        ),
        (
            "Pod Security's refusal gives the next step".into(),
            pod_security(evidence),
        ),
        (
            "a profile with no privileges names the flag".into(),
            profile(evidence),
        ),
    ]);
    checks
}

pub fn is_calm(report: &Report) -> Result<()> {
    let probes = report.probes_of_pod(POD, None);
    ensure!(probes.len() >= 2, "it saw only {} probes", probes.len());
    for probe in probes {
        ensure!(probe.passed(), "{} failed", describe(probe));
    }
    ensure!(report.restarts.is_empty(), "{:#?}", report.restarts);
    Ok(())
}

fn pod_security(evidence: &Evidence) -> Result<()> {
    let run = Recorded::read(&evidence.dir.join("pod-security"))?;
    ensure!(run.status == 1, "it exited with {}", run.status);
    let next_steps = ["deploy/namespace.yaml", "--debug-namespace"];
    says(&run.stderr, &["Pod Security in namespace baseline"])?;
    says(&run.stderr, &next_steps)
}

fn profile(evidence: &Evidence) -> Result<()> {
    let run = Recorded::read(&evidence.dir.join("profile"))?;
    says(&run.stdout, &["lacks CAP_BPF", "--profile=sysadmin"])
}
