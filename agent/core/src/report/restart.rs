//! The part of the report about one end of a container.

use serde::{Deserialize, Serialize};

use super::{Cause, Certainty, ProbeReport};
use crate::{
    event::ProbeRole,
    units::{CgroupId, Time},
};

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
    #[serde(skip)]
    pub ground: Ground,
    /// It ended with no signal, which a preStop hook can bring about.
    #[serde(skip)]
    pub by_hook: bool,
    /// For a probe's kill: the cause of the surest failures behind it, or `mixed`.
    pub cause: Option<Cause>,
    pub cause_certainty: Option<Certainty>,
    /// Those failures have another cause, which throttling led to.
    pub throttling_contributed: bool,
    /// Whether another container of its name started while tracing.
    pub restarted: bool,
    /// From the stop signal to SIGKILL, or to the exit.
    pub grace_ns: Option<u64>,
    /// From the exit to the next start.
    pub backoff_ns: Option<u64>,
    /// The next container was killed by a probe too.
    pub looping: bool,
    #[serde(skip)]
    pub timeline: Vec<Moment>,
}

impl Restart {
    /// How sure it is that throttling caused it or led to it, if that is so.
    pub fn by_throttling(&self) -> Option<Certainty> {
        let is_so = self.cause == Some(Cause::Throttling) || self.throttling_contributed;
        self.cause_certainty.filter(|_| is_so)
    }
}

/// What the reason for an end rests on.
#[derive(Clone, Debug)]
pub enum Ground {
    /// A probe, by its title, failed this often in a row.
    Failures(String, u64, Run),
    KubeletsEvent(ProbeRole),
    Evicted,
    Deleted,
    StoppedAsTracingBegan,
    StoppedAlone,
    PodStopped {
        while_failing: bool,
    },
    KilledFromOutside,
    ToldToStop,
    RecordsLost,
    UnexplainedKill,
    EndedAsTracingBegan,
    Crashed {
        signal: u32,
    },
    NoSignal,
    OomKilled {
        main_process: bool,
    },
    ExitUnseen,
}

/// How a run of failures compares with the probe's threshold.
#[derive(Clone, Copy, Debug)]
pub enum Run {
    Reached {
        threshold: u32,
    },
    /// It may have begun before tracing.
    AllTraced,
    NoSpec {
        ever_passed: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Moment {
    pub time: String,
    pub step: Step,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// With its place in the run, from 1.
    Failure(usize, Box<ProbeReport>),
    Signal(u32),
    Kill {
        grace_ns: u64,
    },
    Exit(u32),
    NextStart {
        backoff_ns: u64,
        throttled: Option<StartUp>,
    },
}

/// From a container's start to its first passing probe, or as far as it was traced.
#[derive(Clone, Copy, Debug)]
pub struct StartUp {
    pub len_ns: u64,
    pub stalled_ns: u64,
    pub passed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Liveness,
    Startup,
    Oom,
    Evicted,
    Exited,
    Stopped,
    #[serde(other)]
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

    pub fn is_a_probes(self) -> bool {
        matches!(self, Self::Liveness | Self::Startup)
    }
}
