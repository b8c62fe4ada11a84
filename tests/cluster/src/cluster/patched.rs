//! The patch that the plugin wrote ends the example's restart loop.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::Evidence;
use super::output::Recorded;
use crate::Checks;

const POD: &str = "patched";

pub fn check(evidence: &Evidence) -> Checks {
    vec![
        (
            "it never restarts".into(),
            evidence.truth.never_restarted(POD),
        ),
        (
            "kubelet finds no probe failing".into(),
            no_failure(evidence),
        ),
        ("`compare` says that it is fixed".into(), compared(evidence)),
    ]
}

fn no_failure(evidence: &Evidence) -> Result<()> {
    let failures = evidence.truth.failures.iter().filter(|it| it.pod == POD);
    let messages = Vec::from_iter(failures.map(|failure| &failure.message));
    ensure!(messages.is_empty(), "{messages:#?}");
    Ok(())
}

fn compared(evidence: &Evidence) -> Result<()> {
    let run = Recorded::read(&evidence.dir.join("compare"))?;
    let comparison: Value = serde_json::from_str(&run.stdout)?;
    ensure!(comparison["result"] == "fixed", "{comparison:#}");
    Ok(())
}
