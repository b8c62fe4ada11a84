//! A slow start and a script's own deadline are throttling's, and `try` settles the restart loop.

use anyhow::{Context, Result, ensure};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::report::{Cause, Cure, Outcome, Report};

use super::Evidence;
use super::output::says;
use crate::{Checks, capture, files, under};

type Check = fn(&Evidence, &Report) -> Result<()>;

const CHECKS: [(&str, &str, Check); 4] = [
    ("script", "throttling led to its failures", script),
    ("api", "throttling led to the kills", slow_start),
    ("node", "throttling led to the kills", slow_start),
    ("tried", "the limit that it names ends the loop", tried),
];

pub fn check(evidence: &Evidence) -> Checks {
    let each = CHECKS.into_iter().flat_map(|(folder, what, check)| {
        let run = |report: &Report| vec![(what.into(), check(evidence, report))];
        under(folder, capture::check(&evidence.dir.join(folder), run))
    });
    each.collect()
}

fn script(evidence: &Evidence, report: &Report) -> Result<()> {
    let failures = evidence.truth.failures.iter();
    let by_kubelet = failures.filter(|it| it.pod == "script").count();
    let failed = Vec::from_iter(report.probes.iter().filter(|it| it.is_failure()));
    ensure!((2..=by_kubelet).contains(&failed.len()), "{failed:#?}");
    for probe in failed {
        let verdict = (probe.outcome, probe.cause, probe.throttling_contributed);
        ensure_eq!(
            verdict,
            (Outcome::Failed, Some(Cause::AppError), true),
            "{probe:#?}"
        );
    }
    let advice = report.advice.first().context("no advice")?;
    // The server needs 1.2 s of CPU within 3 s, and under emulation the script takes some too.
    ensure!(matches!(advice.millicores, Some(400..=1200)), "{advice:#?}");
    let status = files::read_text(&evidence.dir.join("script/status"))?;
    ensure_eq!(status.trim(), "3", "--fail-on throttling");
    Ok(())
}

fn slow_start(evidence: &Evidence, report: &Report) -> Result<()> {
    let mut ends = evidence.truth.ends.iter();
    ensure!(ends.any(|it| it.pod == "slow-start" && it.reason == "liveness"));
    says(
        &report.summary.answer,
        &["CPU throttling", "slowed the start"],
    )?;
    let last = report.restarts.last().context("no restart")?;
    ensure!(last.throttling_contributed, "{last:#?}");
    let fixes = Vec::from_iter(report.advice.iter().map(|it| it.fix.as_str()));
    ensure_eq!(fixes, ["startup_probe", "cpu_limit"]);
    ensure!(
        report.advice[0].seconds > Some(30) && report.advice[1].starting_point,
        "{:#?}",
        report.advice
    );
    Ok(())
}

fn tried(evidence: &Evidence, report: &Report) -> Result<()> {
    let experiment = report.experiment.as_ref().context("no experiment")?;
    ensure_eq!(experiment.result, Cure::Cured, "{}", report.summary.answer);
    // 3 s of CPU in 14 s is 215m.
    ensure!(
        matches!(experiment.millicores, Some(215..=500)),
        "{experiment:#?}"
    );
    ensure_eq!(files::read_text(&evidence.dir.join("restarts.txt"))?, "0");
    Ok(())
}
