//! What `try` did, as part of the stream, so that its capture replays to the same result.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Cgroup;
use crate::units::{SECOND, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    Planned(Box<Plan>),
    /// The limit is about to change.
    Asked {
        at: Time,
        millicores: u64,
    },
    /// The kernel has the limit, and a phase begins.
    Began {
        at: Time,
        millicores: u64,
    },
    /// What starts later is not the phase's. Its limit stays until the next is asked for.
    Ended {
        at: Time,
    },
    Stopped {
        why: Halt,
        limit: Left,
    },
    /// From a later release.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub label: String,
    /// The cgroup whose limit is raised, or with `container`, the pod that holds it.
    pub path: String,
    /// By name, so that it is followed through restarts.
    pub container: Option<String>,
    /// The limit that it had.
    pub millicores: u64,
    pub up_to: u64,
    /// What `up_to` is, where that is less than was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<String>,
    pub phase_ns: u64,
    pub goal: Option<Goal>,
}

impl Plan {
    /// The highest limit to try, before the node's room is known. By default it leaves no doubt.
    pub fn highest(old: u64, asked: Option<u64>) -> Result<u64, String> {
        match asked {
            None => Ok(old.saturating_mul(4).max(2000)),
            Some(asked) if asked > old => Ok(asked),
            Some(asked) => Err(format!(
                "--up-to {asked}m is not above the limit of {old}m, and `try` only raises\nGive a higher one, or leave it out."
            )),
        }
    }

    /// Four phases to find the cause, and about three to find the limit.
    pub fn usual_ns(&self) -> u64 {
        self.phase_ns.saturating_add(SECOND).saturating_mul(7)
    }

    /// It stops then, wherever it has got to. Phases wait for the load, and for two of kubelet's
    /// longest back-offs.
    pub fn longest_ns(&self) -> u64 {
        self.phase_ns
            .saturating_mul(40)
            .saturating_add(600 * SECOND)
    }

    /// Whether `cgroup` is the one under test, or an instance of it.
    pub fn is_subject(&self, cgroup: &Cgroup) -> bool {
        match self.container {
            None => cgroup.path == self.path,
            Some(_) => self.covers(cgroup) && cgroup.unit == cgroup.id,
        }
    }

    /// Whether it is that, or lies below it.
    pub fn covers(&self, cgroup: &Cgroup) -> bool {
        Path::new(&cgroup.path).starts_with(&self.path)
            && (self.container.is_none() || cgroup.names.container == self.container)
    }
}

/// `percentile` percent of the requests are answered within `within_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    pub percentile: f64,
    pub within_ns: u64,
}

/// Why no more phases followed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Done,
    OutOfTime,
    /// By a signal, or as the target was removed or the trace failed.
    Interrupted,
    /// Something else changed the limit.
    Overruled,
    /// The limit could not be set, for this reason.
    Failed(String),
}

/// What became of the limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Left {
    AsItWas,
    /// As something else has set it.
    Theirs,
    /// It went with its pod or cgroup.
    Gone,
    /// It could not be put back. This says why, and how to do that by hand.
    Raised(String),
}
