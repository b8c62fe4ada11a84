//! Uses the product as an operator does, and compares with what the API server says.
//!
//! A stage is a script in `guest/cluster/job/stages`, and a module here that checks its output.

mod charts;
mod endings;
mod example;
mod fixed;
mod looping;
mod manifests;
mod outage;
mod output;
mod patched;
mod recorder;
mod traced;
mod tried;
mod truth;
mod workload;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use self::truth::Truth;
use crate::{Checks, Options, capture, under};

/// The stages whose captures the offline tests replay, and the folders that hold those.
const KEPT: [(&str, &[&str]); 3] = [
    ("example", &["plugin", "debug"]),
    ("endings", &["api", "node"]),
    ("workload", &["before"]),
];

/// What a stage's checks have to go on.
struct Evidence<'a> {
    truth: &'a Truth,
    /// The stage's folder of `/out`.
    dir: PathBuf,
}

pub fn check(options: &Options) -> Result<Checks> {
    let (truth, mut all) = (Truth::read(&options.out)?, Checks::new());
    let evidence = |stage: &str| Evidence {
        truth: &truth,
        dir: options.out.join(stage),
    };
    for stage in &options.stages {
        let checks = check_stage(stage, &evidence(stage));
        let checks = checks.unwrap_or_else(|error| vec![("it ran".into(), Err(error))]);
        all.extend(under(stage, checks));
    }
    if let Some(kernel) = options.keep_after(&all) {
        let has_run = |(stage, _): &(&str, _)| options.stages.iter().any(|it| it == stage);
        for (stage, folders) in KEPT.into_iter().filter(has_run) {
            let evidence = evidence(stage);
            for folder in folders {
                let name = format!("cluster-{stage}-{folder}-{kernel}");
                capture::keep(&name, &evidence.dir.join(folder))?;
            }
            let traced = traced::Traced::read(&evidence)?;
            capture::keep_truth(&format!("cluster-{stage}-{kernel}.truth"), &traced)?;
        }
    }
    Ok(all)
}

fn check_stage(stage: &str, evidence: &Evidence) -> Result<Checks> {
    ensure!(
        evidence.dir.join("finished").exists(),
        "its script stopped early; see above, and {}",
        evidence.dir.display()
    );
    match stage {
        "manifests" => manifests::check(evidence),
        "fixed" => Ok(fixed::check(evidence)),
        "example" => example::check(evidence),
        "patched" => Ok(patched::check(evidence)),
        "recorder" => recorder::check(evidence),
        "endings" => endings::check(evidence),
        "try" => Ok(tried::check(evidence)),
        "loop" => Ok(looping::check(evidence)),
        "charts" => Ok(charts::check(evidence)),
        "outage" => Ok(outage::check(evidence)),
        "workload" => workload::check(evidence),
        _ => bail!("it has no checks"),
    }
}
