//! Traces static pods under kubelet alone, and compares with what kubelet logged.

mod checks;
mod counts;
mod pods;
mod truth;

use anyhow::Result;

use self::truth::Truth;
use crate::{Checks, Options, capture, under};

/// The folders of `/out` that hold a run each, and where that run was.
const RUNS: [(&str, &str); 2] = [("node", "on the node"), ("pod", "in a debug pod")];

pub fn check(options: &Options) -> Result<Checks> {
    let (truth, mut all) = (Truth::read(&options.out)?, Checks::new());
    for (folder, place) in RUNS {
        let results = capture::check(&options.out.join(folder), |report| {
            let mut results = checks::all(report, &truth);
            results.extend(counts::all(report, &truth));
            results
        });
        all.extend(under(place, results));
    }
    if let Some(kernel) = options.keep_after(&all) {
        capture::keep(&format!("kubelet-{kernel}"), &options.out.join("node"))?;
        let attempts = Vec::from_iter(truth.traced_attempts());
        capture::keep_truth(&format!("kubelet-{kernel}.attempts"), &attempts)?;
    }
    Ok(all)
}
