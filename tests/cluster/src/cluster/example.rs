//! The plugin and `kubectl debug` each explain the example's restart loop.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use throttletrace_tests::report::Certainty::Measured;
use throttletrace_tests::report::{Cause, Report};

use super::Evidence;
use super::output::says;
use super::traced::{self, Traced};
use super::truth::End;
use crate::files;
use crate::{Checks, capture};

const POD: &str = "restart-loop";

pub fn check(evidence: &Evidence) -> Result<Checks> {
    let traced = Traced::read(evidence)?;
    let mut checks = Checks::new();
    for folder in ["plugin", "debug"] {
        let results = capture::check(&evidence.dir.join(folder), |report| {
            let paired = traced.same_failures(evidence, report, POD);
            let count = paired
                .as_ref()
                .map_or(String::new(), |it| format!(" ({it})"));
            let mut results = vec![
                (format!("failures are kubelet's{count}"), paired.map(drop)),
                ("the kill is explained".into(), kills(&traced, report)),
                (
                    "no end is invented".into(),
                    traced::nothing_invented(evidence, report),
                ),
                ("it lacked no privilege".into(), lacked_nothing(report)),
            ];
            if folder == "debug" {
                results.push((
                    "the terminal shows the answer".into(),
                    shown(evidence, report),
                ));
            }
            results
        });
        checks.extend(crate::under(folder, results));
    }
    let title = "the plugin's pod is deleted after Ctrl-C";
    checks.push((title.into(), pod_is_deleted(evidence)));
    Ok(checks)
}

/// Judges the containers whose probes were all traced.
fn kills(traced: &Traced, report: &Report) -> Result<()> {
    let mut ends = Vec::from_iter(traced.ends.iter().filter(|end| end.pod == POD));
    ensure!(
        ends.iter().all(|end| end.reason == "liveness"),
        "the example does not loop: {ends:#?}"
    );
    ends.retain(|end| end.started > traced.from);
    ensure!(!ends.is_empty(), "no whole life was traced");
    (ends.into_iter()).try_for_each(|end| is_put_down_to_throttling(end, report))
}

pub fn is_put_down_to_throttling(end: &End, report: &Report) -> Result<()> {
    let restart = traced::restart_for(end, report)?;
    ensure!(
        (restart.reason.as_str(), restart.certainty) == ("liveness", Measured)
            && restart.cause == Some(Cause::Throttling),
        "{restart:#?}"
    );
    Ok(())
}

fn lacked_nothing(report: &Report) -> Result<()> {
    report.has_no_note(&[
        "api_unavailable",
        "unowned_probes",
        "cut",
        "damaged_records",
    ])?;
    let mut restarts = report.restarts.iter();
    let heard = restarts.find(|restart| restart.evidence.contains("kubelet's event"));
    heard.map(drop).context("no kill rests on kubelet's event")
}

fn shown(evidence: &Evidence, report: &Report) -> Result<()> {
    let terminal = files::read_text(&evidence.dir.join("debug/terminal.txt"))?;
    let terminal = terminal.replace("\x1b[1m", "").replace("\x1b[0m", "");
    says(&terminal, &[&report.summary.answer, "liveness"])
}

/// Also checks that the pod had only the capabilities of docs/cluster.md.
pub fn pod_is_deleted(evidence: &Evidence) -> Result<()> {
    let said = files::read_text(&evidence.dir.join("plugin/stderr.txt"))?;
    let mut words = said.split_whitespace();
    let name = words.find_map(|word| word.strip_prefix("throttletrace/"));
    let last = evidence.truth.latest(name.context("it named no pod")?)?;
    let granted = &last["object"]["spec"]["containers"][0]["securityContext"];
    let documented = ["BPF", "PERFMON", "SYS_PTRACE", "DAC_READ_SEARCH"];
    ensure!(
        granted["privileged"] != true
            && granted["capabilities"] == json!({ "add": documented, "drop": ["ALL"] }),
        "it ran with {granted:#}"
    );
    ensure!(last["type"] == "DELETED", "it is still there");
    Ok(())
}
