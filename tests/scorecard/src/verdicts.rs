//! The part of the product's report that is scored.

use anyhow::Result;
use throttletrace_tests::product::Finished;
pub use throttletrace_tests::report::{Cause, Probe as Verdict};

/// A full queue or a closed port keeps its own cause, and the evidence says what led to it.
pub fn blames_throttling(verdict: &Verdict) -> bool {
    match (verdict.cause, &verdict.evidence) {
        (Some(Cause::Backlog | Cause::NotListening), Some(text)) => text.contains("throttl"),
        (cause, _) => cause == Some(Cause::Throttling),
    }
}

/// The verdicts of a run with `--json`.
pub fn parse(finished: &Finished) -> Result<Vec<Verdict>> {
    Ok(finished.report()?.probes)
}
