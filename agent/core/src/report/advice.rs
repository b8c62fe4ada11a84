//! The part of the report about what to change.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::Serialize;

use super::{Certainty, Chore, Level, StartReport, WaitedFor};
use crate::event::{Kind, Names, ProbeRole};

#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    pub fix: Fix,
    /// Of the container's latest instance.
    pub cgroup: String,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    /// The probe that it is about, if only one.
    pub probe: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub millicores: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<u64>,
    /// Variables to set. One whose name ends in `_OPTIONS` is added to.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<&'static str, String>,
    /// For a `tcpSocket` probe in the place of an exec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// It mends the same failures as the advice before it, so one of the two is enough.
    pub alternative: bool,
    /// How many failures it is aimed at.
    #[serde(skip)]
    pub mends: u64,
    /// The millicores rest on a suspicion or a guess: apply them, and trace again.
    pub starting_point: bool,
    /// The container takes all the CPU that it is given, so it may want more than this.
    pub floor: bool,
    #[serde(skip)]
    pub grounds: Grounds,
    #[serde(skip)]
    pub edits: Vec<Edit>,
    /// The container that the edits are for, if another: a sidecar held up that one's probe.
    #[serde(skip)]
    pub edited: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fix {
    StartupProbe,
    Timeout,
    CpuLimit,
    CpuRequest,
    Runtime,
    Parallelism,
    ProbeDesign,
    Workers,
    Wait,
}

/// The figures and circumstances that a piece of advice rests on.
#[derive(Clone, Debug)]
pub enum Grounds {
    Startup(StartupGrounds),
    Timeout(TimeoutGrounds),
    Limit(LimitGrounds),
    Request {
        had: Option<u64>,
        factor: Option<u64>,
    },
    Runtime(RuntimeGrounds),
    Parallelism(ParallelismGrounds),
    CallsADependency {
        peer: SocketAddr,
        certainty: Certainty,
        surely_liveness: bool,
    },
    SharesAnEndpoint {
        endpoint: String,
        patience_s: u64,
    },
    ExecsSpendTheQuota {
        exec_ns: u64,
        usage_ns: u64,
        /// The most that one run used, and whether that one was cut short.
        each_ns: u64,
        is_least: bool,
        listens: bool,
    },
    /// It had opened the port, and the probes were refused all the same.
    WrongAddress {
        port: u16,
    },
    /// Its loop goes round, and leaves connections waiting.
    NotAccepting,
    WrongPort {
        asked: u16,
        opened: u16,
    },
    /// The probe queued behind requests that ran, or that waited for this.
    Queue(Option<WaitedFor>, Certainty),
    /// For something on the node, or in the container's set-up.
    Wait(WaitedFor),
}

impl Grounds {
    pub fn fix(&self) -> Fix {
        match self {
            Self::Startup(_) => Fix::StartupProbe,
            Self::Timeout(_) => Fix::Timeout,
            Self::Limit(_) => Fix::CpuLimit,
            Self::Request { .. } => Fix::CpuRequest,
            Self::Runtime(_) => Fix::Runtime,
            Self::Parallelism(_) => Fix::Parallelism,
            Self::Queue(..) | Self::NotAccepting => Fix::Workers,
            Self::Wait(_) => Fix::Wait,
            _ => Fix::ProbeDesign,
        }
    }
}

#[derive(Clone, Debug)]
pub struct StartupGrounds {
    pub has_one: bool,
    pub surely_liveness: bool,
    pub period_s: u64,
    pub threshold: u64,
    pub took_ns: u64,
    /// The start-up was seen to end.
    pub ended: bool,
    /// Where throttling slowed it: what it needs, and the limit that it had.
    pub slowed: Option<(StartReport, u64)>,
    /// What its probes allow now, and whether that is only assumed.
    pub allowance: Option<(u64, bool)>,
}

#[derive(Clone, Debug)]
pub struct TimeoutGrounds {
    pub other_client: bool,
    pub slowest_ns: u64,
    pub unanswered: usize,
    pub throttled: bool,
}

#[derive(Clone, Debug)]
pub struct LimitGrounds {
    pub level: Level,
    /// Of that level.
    pub path: String,
    pub had: u64,
    /// Before the margin.
    pub least: u64,
    pub basis: Basis,
    /// The failures that it leaves.
    pub others: u64,
    pub in_a_pod: bool,
    pub guaranteed: bool,
    pub own_limit_too: bool,
}

/// How a limit was sized.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    /// By replaying paths that were followed to the reply.
    Replay,
    /// From how fast its queue grows.
    Arrivals(Growth),
    /// From what an exec needed when it last passed, and what it got.
    Need { needed_ns: u64, got_ns: u64 },
    /// From what a start needs, and how long it may take.
    Start(StartReport, u64),
    /// Its busy threads can use no more.
    Threads(u64),
    /// No path was followed to the reply.
    Guess,
    /// `try` saw it pass.
    Tried,
    /// `try` saw a higher limit help, and could not try this one.
    Helped,
    /// Another pod of its workload has this much, which is more than it needs.
    Replica,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    /// How many times as fast requests come as they are served.
    pub ratio: f64,
    /// The true ratio may be well above that.
    pub is_least: bool,
}

#[derive(Clone, Debug)]
pub struct RuntimeGrounds {
    pub process: String,
    pub share: Share,
    pub resident_bytes: u64,
}

/// How much of a container's quota went to one chore.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub chore: Chore,
    pub cpu_ns: u64,
    pub of_ns: u64,
}

#[derive(Clone, Debug)]
pub struct ParallelismGrounds {
    pub process: String,
    /// For a pool that the program does not know of.
    pub share: Option<Share>,
    pub setting: Setting,
    /// Threads or processes, as the setting counts them.
    pub busy: u64,
    pub advised: u64,
    /// The limit that it is sized for.
    pub millicores: u64,
    pub certainty: Certainty,
}

/// What sets a server's parallelism.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    Go,
    Jvm,
    Dotnet,
    Node,
    Math,
    Tokio,
    /// gunicorn's and uvicorn's.
    Workers,
    Nginx,
}

/// The change of limit that would settle open verdicts.
#[derive(Clone, Debug, Serialize)]
pub struct Proposal {
    pub cgroup: String,
    pub millicores: u64,
    #[serde(skip)]
    pub failures: u64,
    /// Whose limit it is, with that cgroup's path.
    #[serde(skip)]
    pub level: (Level, String),
    #[serde(skip)]
    pub names: Names,
}

/// A change to the pod's spec that follows the advice.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Timeout(ProbeRole, u64),
    Limit(u64),
    PodLimit(u64),
    Request(u64),
    /// With no handler, it is the one that the container has.
    Startup {
        handler: Option<Handler>,
        period_s: u64,
        threshold: u64,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Handler {
    pub kind: Kind,
    pub port: u16,
    pub path: Option<String>,
    pub timeout_s: u64,
}

/// Added to a predicted limit, request or timeout, in percent.
pub const MARGIN: u64 = 25;

/// What is `None` stays as it was recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Question {
    /// `Some(None)` for no limit.
    pub millicores: Option<Option<u64>>,
    pub timeout_ns: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WhatIf {
    pub cgroup: String,
    pub probes: u64,
    /// What it used while it was busiest, or what its growing queue shows that it was asked for.
    pub load_millicores: u64,
    /// By `--what-if`, and not offered beside the advice.
    #[serde(skip)]
    pub is_asked: bool,
    /// The first is the capture as recorded.
    pub predictions: Vec<Prediction>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Prediction {
    #[serde(skip)]
    pub question: Question,
    /// `None` for no limit.
    pub millicores: Option<u64>,
    /// `None` for each probe's own.
    pub timeout_ns: Option<u64>,
    pub failures: u64,
    /// Probes that may or may not fail besides.
    pub unknown: u64,
    /// The load exceeds the limit.
    #[serde(rename = "overloaded")]
    pub is_overloaded: bool,
    /// `None` where no probe is known to lead to a restart.
    pub restarts: Option<u64>,
    pub restarts_at_most: Option<u64>,
}
