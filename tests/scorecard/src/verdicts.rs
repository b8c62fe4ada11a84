//! The part of the product's report that is scored.

use std::fmt;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use throttletrace_tests::product::Finished;
use throttletrace_tests::report::{Certainty, Outcome};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Throttling,
    Contention,
    SlowHandler,
    Blocked,
    Backlog,
    NotListening,
    Unreachable,
    AppError,
    Mixed,
    Unknown,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Verdict {
    pub start: Timestamp,
    pub outcome: Outcome,
    pub cause: Option<Cause>,
    pub certainty: Certainty,
    pub overlap_ns: u64,
    pub doubts: Vec<String>,
    pub evidence: Option<String>,
}

impl Verdict {
    pub fn is_failure(&self) -> bool {
        !matches!(
            self.outcome,
            Outcome::Ok | Outcome::Answered | Outcome::Unknown
        )
    }

    /// A full queue or a closed port keeps its own cause, and the evidence says what led to it.
    pub fn blames_throttling(&self) -> bool {
        match (self.cause, &self.evidence) {
            (Some(Cause::Backlog | Cause::NotListening), Some(text)) => text.contains("throttl"),
            (cause, _) => cause == Some(Cause::Throttling),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(cause) = self.cause else {
            return f.write_str("passed");
        };
        match self.certainty {
            Certainty::Measured => write!(f, "{cause}, measured")?,
            Certainty::Suspected => write!(f, "{cause}, suspected ({})", self.doubts.join(", "))?,
        }
        write!(f, ": {}", self.evidence.as_deref().unwrap_or_default())
    }
}

/// The verdicts of a run with `--json`.
pub fn parse(finished: &Finished) -> Result<Vec<Verdict>> {
    #[derive(Deserialize)]
    struct Report {
        probes: Vec<Verdict>,
    }
    let report: Report =
        serde_json::from_str(&finished.exits(0)?.stdout).context("not a report")?;
    Ok(report.probes)
}
