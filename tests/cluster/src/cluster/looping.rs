//! In a liveness restart loop, the pasted resize ends it and `try` finds the limit.

use anyhow::{Context, Result, ensure};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::report::{Cure, Report};

use super::Evidence;
use super::output::{Recorded, says};
use crate::{Checks, capture, files};

pub fn check(evidence: &Evidence) -> Checks {
    let mut checks = capture::check(&evidence.dir.join("tried"), |report| {
        vec![(
            "try cures it, and puts the limit back".into(),
            tried(evidence, report),
        )]
    });
    checks.extend([
        (
            "try mends a resize that has missed the pod".into(),
            missed(evidence),
        ),
        (
            "the resize ends the loop when pasted in a back-off".into(),
            pasted(evidence),
        ),
        (
            "a dry run names the cluster, and finds a way back that is barred".into(),
            dry(evidence),
        ),
    ]);
    checks
}

fn tried(evidence: &Evidence, report: &Report) -> Result<()> {
    let experiment = report.experiment.as_ref().context("no experiment")?;
    let found = (experiment.result, experiment.restored);
    ensure_eq!(
        found,
        (Cure::Cured, Some(true)),
        "{}",
        report.summary.answer
    );
    // The handler takes 150 ms, and under emulation the rest of a request takes some too.
    ensure!(
        matches!(experiment.millicores, Some(150..=400)),
        "{experiment:#?}"
    );
    ensure_eq!(files::read_text(&evidence.dir.join("limit.txt"))?, "100m");
    Ok(())
}

/// The second phase begins only once the pod's cgroup has the limit too.
fn missed(evidence: &Evidence) -> Result<()> {
    let limits = evidence.truth.limits("missed");
    ensure!(
        limits.iter().any(|it| it.ends_with("9m")),
        "it never asked for 1m less: {limits:?}"
    );
    ensure!(limits.last().is_some_and(|it| *it == "100m"), "{limits:?}");
    says(
        &files::read_text(&evidence.dir.join("missed/stderr.txt"))?,
        &["Phase 2"],
    )
}

fn pasted(evidence: &Evidence) -> Result<()> {
    let read = |name| files::read_text(&evidence.dir.join(name));
    says(&read("command.sh")?, &["--kubeconfig", "resize"])?;
    ensure_eq!(read("after.txt")?, read("before.txt")?, "its restarts");
    Ok(())
}

fn dry(evidence: &Evidence) -> Result<()> {
    let read = |name| Recorded::read(&evidence.dir.join(name));
    let (plain, barred) = (read("dry")?, read("range")?);
    ensure_eq!((plain.status, barred.status), (0, 1), "{}", plain.stderr);
    says(&plain.stdout, &["https://", "nothing was changed"])?;
    says(&barred.stderr, &["back to 100m"])
}
