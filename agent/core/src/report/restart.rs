//! The part of the report about one end of a container.

use serde::Serialize;

use super::{Cause, Certainty};
use crate::units::{CgroupId, Time};

#[derive(Clone, Debug, Serialize)]
pub struct Restart {
    #[serde(skip)]
    pub at: Time,
    #[serde(skip)]
    pub unit: CgroupId,
    /// Of the exit.
    pub time: String,
    pub cgroup: String,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    pub exit_code: Option<u32>,
    pub reason: Reason,
    pub certainty: Certainty,
    pub evidence: String,
    /// For a probe's kill: the cause of all the failures behind it, or `mixed`.
    pub cause: Option<Cause>,
    pub cause_certainty: Option<Certainty>,
    /// Whether another container of its name started while tracing.
    pub restarted: bool,
    /// From the stop signal to SIGKILL, or to the exit.
    pub grace_ns: Option<u64>,
    /// From the exit to the next start.
    pub backoff_ns: Option<u64>,
    /// The next container was killed by a probe too.
    pub looping: bool,
    pub timeline: Vec<Moment>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Moment {
    pub time: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Liveness,
    Startup,
    Oom,
    Evicted,
    Exited,
    Stopped,
    Unknown,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Liveness => "liveness",
            Self::Startup => "startup",
            Self::Oom => "oom",
            Self::Evicted => "evicted",
            Self::Exited => "exited",
            Self::Stopped => "stopped",
            Self::Unknown => "unknown",
        }
    }

    pub fn phrase(self) -> &'static str {
        match self {
            Self::Liveness => "liveness kill",
            Self::Startup => "startup-probe kill",
            Self::Oom => "OOM kill",
            Self::Evicted => "eviction",
            Self::Exited => "exit of its own",
            Self::Stopped => "ordinary stop",
            Self::Unknown => "end for an unknown reason",
        }
    }

    pub fn is_a_probes(self) -> bool {
        matches!(self, Self::Liveness | Self::Startup)
    }
}
