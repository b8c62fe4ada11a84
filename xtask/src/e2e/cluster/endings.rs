//! Each way for a container to end gets the right reason, with the API server and without.

use anyhow::{Context, Result, ensure};

use super::Evidence;
use super::traced::{self, Traced};
use crate::e2e::report::Report;
use crate::e2e::{Checks, capture};

/// Each pod, how it is made to end, and as much of that as the node alone can tell.
const ENDS: [(&str, &str, (&str, &str)); 8] = [
    ("killed", "liveness", ("liveness", "suspected")),
    ("killed", "startup", ("liveness", "suspected")),
    ("hooked", "liveness", ("liveness", "suspected")),
    ("oom", "oom", ("oom", "measured")),
    ("crashed", "exited", ("exited", "measured")),
    ("evicted", "evicted", ("stopped", "suspected")),
    ("drained", "evicted", ("stopped", "measured")),
    ("deleted", "stopped", ("stopped", "measured")),
];

pub fn check(evidence: &Evidence) -> Result<Checks> {
    let traced = Traced::read(evidence)?;
    let mut checks = Checks::new();
    for (folder, place) in [("api", "with the API server"), ("node", "without it")] {
        let results = capture::check(evidence.product, &evidence.dir.join(folder), |report| {
            let mut results = Checks::from_iter(ENDS.map(|(pod, staged, from_the_node)| {
                let expected = match folder {
                    "api" => (staged, "measured"),
                    _ => from_the_node,
                };
                let result = ended(&traced, report, pod, staged, expected);
                let (reason, certainty) = expected;
                (format!("{pod} ({staged}) is {reason}, {certainty}"), result)
            }));
            let failures = traced.same_failures(evidence, report, "killed").map(drop);
            let invented = traced::nothing_invented(evidence, report);
            let refused = report.has_no_note(&["api_unavailable"]);
            results.extend([
                ("failures are the events'".into(), failures),
                ("no end is invented".into(), invented),
                ("nothing is forbidden".into(), refused),
            ]);
            results
        });
        let results = results.into_iter();
        checks.extend(results.map(|(title, result)| (format!("{place}: {title}"), result)));
    }
    Ok(checks)
}

fn ended(
    traced: &Traced,
    report: &Report,
    pod: &str,
    staged: &str,
    expected: (&str, &str),
) -> Result<()> {
    let ends = Vec::from_iter(traced.ends.iter().filter(|end| end.pod == pod));
    let end = ends.iter().find(|end| end.reason == staged);
    let end = end.with_context(|| format!("it did not end so; the cluster has {ends:#?}"))?;
    let restart = traced::restart_for(end, report)?;
    ensure!(
        (restart.reason.as_str(), restart.certainty.as_str()) == expected,
        "{restart:#?}"
    );
    Ok(())
}
