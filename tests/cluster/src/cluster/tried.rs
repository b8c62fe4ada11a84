//! `try` finds the limit by resizing, and the API server's record shows the old one back.

use anyhow::{Context, Result, ensure};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::report::{Cure, Report};

use super::Evidence;
use super::output::{Recorded, says};
use crate::{Checks, capture, files, under};

/// Any limit above the old one and within `--up-to`, as it stops at what the node has free.
const RAISED: &str = "raised";

/// Each pod, how its experiment ends, the plugin's exit status, and the pod's limits in turn.
const ENDS: [(&str, &str, &str, &[&str]); 4] = [
    (
        "interrupted",
        "a restart and Ctrl-C",
        "0",
        &["100m", RAISED, "100m"],
    ),
    (
        "shot",
        "kill -9 of the tracer",
        "1",
        &["100m", RAISED, "100m"],
    ),
    (
        "overruled",
        "another resize",
        "0",
        &["100m", RAISED, "700m"],
    ),
    (
        "lost",
        "a lost laptop",
        "137",
        &["100m", RAISED, "100m", RAISED, "100m"],
    ),
];

const REFUSALS: [(&str, &[&str]); 3] = [
    ("policy", &["would restart it", "kubectl set resources"]),
    ("no-role", &["you may not resize", "deploy/rbac-try.yaml"]),
    ("second", &["another `try` is running"]),
];

pub fn check(evidence: &Evidence) -> Checks {
    let mut checks = Checks::new();
    for (pod, class) in [("burstable", "Burstable"), ("guaranteed", "Guaranteed")] {
        let results = capture::check(&evidence.dir.join(pod), |report| {
            vec![(
                "it is cured, and put back".into(),
                is_cured(evidence, report, pod, class),
            )]
        });
        checks.extend(under(pod, results));
    }
    for (pod, how, status, limits) in ENDS {
        let result = ended(evidence, pod, status, limits);
        checks.push((format!("after {how} the limit is right"), result));
    }
    for (name, phrases) in REFUSALS {
        let refused = Recorded::read(&evidence.dir.join(name)).and_then(|run| {
            ensure_eq!(run.status, 1);
            says(&run.stderr, phrases)
        });
        checks.push((format!("the refusal {name} gives the next step"), refused));
    }
    checks
}

fn is_cured(evidence: &Evidence, report: &Report, pod: &str, class: &str) -> Result<()> {
    let experiment = report.experiment.as_ref().context("no experiment")?;
    ensure_eq!(experiment.result, Cure::Cured, "{}", report.summary.answer);
    // The handler takes 150 ms, and under emulation the rest of a request takes some too.
    ensure!(
        matches!(experiment.millicores, Some(150..=400)),
        "{experiment:#?}"
    );
    let phases = experiment
        .phases
        .iter()
        .map(|phase| format!("{}m", phase.millicores));
    let mut phases = Vec::from_iter(phases.chain(["100m".into()]));
    phases.dedup();
    ensure_eq!(evidence.truth.limits(pod), phases);
    let last = &evidence.truth.latest(pod)?["object"];
    ensure_eq!(last["status"]["qosClass"], class);
    ensure_eq!(last["status"]["containerStatuses"][0]["restartCount"], 0);
    let resources = &last["spec"]["containers"][0]["resources"];
    ensure_eq!(resources["limits"]["cpu"], "100m");
    ensure_eq!(
        resources["requests"]["cpu"],
        if class == "Guaranteed" { "100m" } else { "50m" }
    );
    Ok(())
}

fn ended(evidence: &Evidence, pod: &str, status: &str, limits: &[&str]) -> Result<()> {
    let dir = evidence.dir.join(pod);
    let said = files::read_text(&dir.join("stderr.txt"))?;
    ensure_eq!(
        files::read_text(&dir.join("status"))?.trim(),
        status,
        "{said}"
    );
    let seen = evidence.truth.limits(pod);
    let seen = seen
        .iter()
        .map(|limit| match limit.trim_end_matches('m').parse() {
            Ok(101..=600) => RAISED,
            _ => *limit,
        });
    ensure_eq!(Vec::from_iter(seen), limits, "{said}");
    Ok(())
}
