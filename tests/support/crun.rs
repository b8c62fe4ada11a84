//! Compares a trace of the job `crun` with what conmon, the prober and the kernel said of it.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::ensure_eq;
use crate::report::{Cause, Certainty, Outcome, Report};

/// Named for where their conmon lives, with whether they are Guaranteed.
pub const PODS: [(&str, bool); 2] = [("inside", true), ("outside", false)];

/// Takes one of [`PODS`].
pub type Check = fn(&Report, &Truth, (&str, bool)) -> Result<()>;

pub const CHECKS: [(&str, Check); 6] = [
    ("exec results are conmon's", execs),
    (
        "so they are with conmon in the container",
        execs_beside_conmon,
    ),
    ("HTTP results are the prober's", requests),
    ("ends have conmon's exit codes, and their reasons", ends),
    ("the total is the kernel's, counted once", total),
    ("the advice is for the container's own limit", advice),
];

#[derive(Deserialize, Serialize)]
pub struct Truth(pub Vec<Fact>);

#[derive(Deserialize, Serialize)]
pub struct Fact {
    pod: String,
    container: String,
    #[serde(flatten)]
    said: Said,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Said {
    /// What conmon tells CRI-O.
    Exec {
        exit_code: i32,
        message: Option<String>,
    },
    Http(Outcome),
    /// From conmon's exit file.
    Exit(u32),
    /// The rise of the counter in crun's inner cgroup, from before the trouble to after it.
    ThrottledUsec(u64),
}

impl Truth {
    fn of(&self, pod: &str, container: &str) -> impl Iterator<Item = &Said> {
        let facts = self.0.iter();
        let own = facts.filter(move |fact| fact.pod == pod && fact.container == container);
        own.map(|fact| &fact.said)
    }

    /// Each probe's outcome, and the exit code of an exec that was not killed.
    fn results(&self, pod: &str, container: &str) -> Vec<(Outcome, Option<u32>)> {
        let result = |said: &Said| match said {
            Said::Exec { message, .. } if message.as_deref() == Some("command timed out") => {
                Some((Outcome::Timeout, None))
            }
            Said::Exec { exit_code: 0, .. } => Some((Outcome::Ok, Some(0))),
            Said::Exec { exit_code, .. } => Some((Outcome::Failed, (*exit_code).try_into().ok())),
            Said::Http(outcome) => Some((*outcome, None)),
            _ => None,
        };
        self.of(pod, container).filter_map(result).collect()
    }
}

/// Also checks that each of `staged` came about.
fn same_results(
    (report, truth): (&Report, &Truth),
    (pod, container): (&str, &str),
    staged: &[Outcome],
) -> Result<()> {
    let theirs = truth.results(pod, container);
    let probes = report.probes_of_pod(pod, Some(container));
    let ours = Vec::from_iter(probes.iter().map(|it| (it.outcome, it.exit_code)));
    ensure_eq!(ours, theirs);
    for outcome in staged {
        let happened = theirs.iter().any(|(found, _)| found == outcome);
        ensure!(happened, "no probe ended as {outcome:?}: {theirs:?}");
    }
    Ok(())
}

fn execs(report: &Report, truth: &Truth, (pod, _): (&str, bool)) -> Result<()> {
    let staged = [Outcome::Ok, Outcome::Timeout, Outcome::Failed];
    same_results((report, truth), (pod, "exec"), &staged)?;
    for probe in report.probes_of_pod(pod, Some("exec")) {
        if probe.outcome == Outcome::Timeout {
            // It sleeps, and conmon's timer strays from the spec's 3 s.
            probe.timed_out(Cause::Blocked)?;
            ensure_eq!(probe.deadline_ns, Some(3_000_000_000));
        }
    }
    Ok(())
}

fn execs_beside_conmon(report: &Report, truth: &Truth, (pod, _): (&str, bool)) -> Result<()> {
    let staged = [Outcome::Ok, Outcome::Timeout];
    same_results((report, truth), (pod, "shared"), &staged)
}

fn requests(report: &Report, truth: &Truth, (pod, _): (&str, bool)) -> Result<()> {
    same_results(
        (report, truth),
        (pod, "api"),
        &[Outcome::Ok, Outcome::Timeout],
    )
}

fn ends(report: &Report, truth: &Truth, (pod, _): (&str, bool)) -> Result<()> {
    let ends = Vec::from_iter((report.restarts.iter()).filter(|it| it.pod.as_deref() == Some(pod)));
    let expected = [
        ("api", "liveness", Some(Cause::Throttling), true),
        ("crash", "exited", None, false),
    ];
    ensure_eq!(ends.len(), expected.len(), "{ends:#?}");
    for (end, (container, reason, cause, restarted)) in ends.into_iter().zip(expected) {
        let code = truth.of(pod, container).find_map(|said| match said {
            Said::Exit(code) => Some(*code),
            _ => None,
        });
        ensure_eq!(
            (
                end.exit_code,
                end.reason.as_str(),
                end.certainty,
                end.cause,
                end.restarted
            ),
            (
                Some(code.context("no exit")?),
                reason,
                Certainty::Measured,
                cause,
                restarted
            ),
            "{end:#?}"
        );
    }
    Ok(())
}

fn total(report: &Report, truth: &Truth, (pod, _): (&str, bool)) -> Result<()> {
    report.has_no_note(&["counter_disagrees"])?;
    let rise_ns = truth.of(pod, "api").find_map(|said| match said {
        Said::ThrottledUsec(us) => Some(us * 1000),
        _ => None,
    });
    let rise_ns = rise_ns.context("the counter was not read")?;
    let probes = report.probes_of_pod(pod, Some("api"));
    let first = report.cgroup(&probes.first().context("no probe")?.cgroup)?;
    // It lived a little longer than the time between the readings.
    ensure!(
        rise_ns > 0 && (rise_ns * 99 / 100..rise_ns * 3 / 2).contains(&first.throttled_ns),
        "the counter rose by {rise_ns} ns: {first:#?}"
    );
    Ok(())
}

fn advice(report: &Report, _: &Truth, (pod, is_guaranteed): (&str, bool)) -> Result<()> {
    let all = report.json["advice"].as_array().context("no advice")?;
    let is_its = |it: &&serde_json::Value| it["pod"] == pod && it["fix"] == "cpu_limit";
    let found = Vec::from_iter(all.iter().filter(is_its));
    ensure_eq!(
        json!(Vec::from_iter(found.iter().map(|it| &it["container"]))),
        json!(["api"])
    );
    let text = found[0].to_string();
    ensure!(text.contains("limits.cpu from 100m"), "{text}");
    ensure_eq!(text.contains("Guaranteed"), is_guaranteed, "{text}");
    Ok(())
}
