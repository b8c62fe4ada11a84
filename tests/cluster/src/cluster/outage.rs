//! Tracing goes on, and says what it lacks, when the API server forbids or does not answer.

use anyhow::{Context, Result, ensure};
use throttletrace_tests::report::Report;

use super::output::{Recorded, says};
use super::{Evidence, fixed};
use crate::{Checks, capture};

pub fn check(evidence: &Evidence) -> Checks {
    let title = "the plugin names the roles that its user lacks";
    let mut checks = vec![(title.into(), plugin(evidence))];
    for (folder, next_step) in [("forbidden", "allow get"), ("down", "check the connection")] {
        let results = capture::check(&evidence.dir.join(folder), |report| {
            vec![
                ("probes are traced".into(), fixed::is_calm(report)),
                ("a note gives the next step".into(), note(report, next_step)),
            ]
        });
        checks.extend(crate::under(folder, results));
    }
    checks
}

fn note(report: &Report, next_step: &str) -> Result<()> {
    let note = report.notes.iter().find(|it| it.code == "api_unavailable");
    says(&note.context("there is no note")?.text, &[next_step])
}

fn plugin(evidence: &Evidence) -> Result<()> {
    let run = Recorded::read(&evidence.dir.join("plugin"))?;
    ensure!(run.status == 1, "it exited with {}", run.status);
    says(&run.stderr, &["forbidden", "deploy/rbac-plugin.yaml"])
}
