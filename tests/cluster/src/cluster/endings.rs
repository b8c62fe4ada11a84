//! Each way for a container to end gets the right reason, with the API server and without.

use anyhow::{Context, Result, ensure};
use throttletrace_tests::report::Certainty::{Measured, Suspected};
use throttletrace_tests::report::{Certainty, Report};

use super::Evidence;
use super::traced::{self, Traced};
use crate::{Checks, capture};

/// Each pod, how it is made to end, and as much of that as the node alone can tell.
const ENDS: [(&str, &str, (&str, Certainty)); 8] = [
    ("killed", "liveness", ("liveness", Suspected)),
    ("killed", "startup", ("liveness", Suspected)),
    ("hooked", "liveness", ("liveness", Suspected)),
    ("oom", "oom", ("oom", Measured)),
    ("crashed", "exited", ("exited", Measured)),
    ("evicted", "evicted", ("stopped", Suspected)),
    ("drained", "evicted", ("stopped", Measured)),
    ("deleted", "stopped", ("stopped", Measured)),
];

pub fn check(evidence: &Evidence) -> Result<Checks> {
    let traced = Traced::read(evidence)?;
    let mut checks = Checks::new();
    for (folder, place) in [("api", "with the API server"), ("node", "without it")] {
        let results = capture::check(&evidence.dir.join(folder), |report| {
            let mut results = Checks::from_iter(ENDS.map(|(pod, staged, from_the_node)| {
                let expected = match folder {
                    "api" => (staged, Measured),
                    _ => from_the_node,
                };
                let result = ended(&traced, report, pod, staged, expected);
                let (reason, certainty) = expected;
                (
                    format!("{pod} ({staged}) is {reason}, {certainty:?}"),
                    result,
                )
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
        checks.extend(crate::under(place, results));
    }
    Ok(checks)
}

fn ended(
    traced: &Traced,
    report: &Report,
    pod: &str,
    staged: &str,
    expected: (&str, Certainty),
) -> Result<()> {
    let ends = Vec::from_iter(traced.ends.iter().filter(|end| end.pod == pod));
    let end = ends.iter().find(|end| end.reason == staged);
    let end = end.with_context(|| format!("it did not end so; the cluster has {ends:#?}"))?;
    let restart = traced::restart_for(end, report)?;
    ensure!(
        (restart.reason.as_str(), restart.certainty) == expected,
        "{restart:#?}"
    );
    Ok(())
}
