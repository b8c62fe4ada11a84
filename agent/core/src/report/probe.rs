//! The part of the report about one probe.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Evidence, Rule};
use crate::{
    event::{Kind, Limit, ProbeRole, ProbeSpec, Split, Wait},
    units::{CgroupId, Time},
};

#[derive(Clone, Debug, Serialize)]
pub struct ProbeReport {
    #[serde(skip)]
    pub at: Time,
    #[serde(skip)]
    pub unit: CgroupId,
    /// Whom kubelet holds it against, even if another container held it up.
    #[serde(skip)]
    pub probed: CgroupId,
    #[serde(skip)]
    pub probed_name: Option<String>,
    pub start: String,
    pub cgroup: String,
    pub kind: Kind,
    /// Nothing was sent, so `kind` is that of other probes to the port, or else `tcp`.
    pub kind_inferred: bool,
    /// Only a pod's spec can tell, and not if two probes are alike.
    pub role: Option<ProbeRole>,
    /// This one included; 0 for a pass.
    pub failures_in_a_row: u32,
    pub failure_threshold: Option<u32>,
    /// The probes of the spec that it may be.
    #[serde(skip)]
    pub candidates: Vec<ProbeSpec>,
    pub address: Option<SocketAddr>,
    pub method: Option<String>,
    pub path: Option<String>,
    /// For an exec whose `path` is a shell, the name of what that runs.
    pub command: Option<String>,
    pub status: Option<u16>,
    pub outcome: Outcome,
    pub duration_ns: u64,
    pub deadline_ns: Option<u64>,
    /// For an exec that gave up by itself: after how long, and why it was late.
    pub own_deadline_ns: Option<u64>,
    pub late_because: Option<Cause>,
    pub overlap_ns: u64,
    pub connect_ns: Option<u64>,
    pub accept_ns: Option<u64>,
    pub read_ns: Option<u64>,
    pub reply_ns: Option<u64>,
    pub time: TimeReport,
    /// Of the time queued, what the hypervisor took.
    pub stolen_ns: u64,
    pub cause: Option<Cause>,
    pub certainty: Certainty,
    pub doubts: Vec<Doubt>,
    /// For a failed probe with a path.
    pub without_limit: Option<WithoutLimit>,
    /// The kind of wait that took longest, where the cause is not throttling.
    pub waited_for: Option<WaitedFor>,
    /// Most of its time went on other requests' work.
    pub queued_behind_requests: bool,
    #[serde(skip)]
    pub evidence: Option<Box<Evidence>>,
    /// For `backlog`, `not_listening` and `app_error`: throttling led to that.
    pub throttling_contributed: bool,
    pub near_miss: bool,
    /// It failed because its container was being stopped, or had yet to be started again.
    pub during_restart: bool,
    /// Chosen by `--probe-path`, and not kubelet's.
    pub other_client: bool,
    pub redirects: u32,
    pub exit_code: Option<u32>,
    /// Of an exec probe's processes.
    pub cpu_ns: Option<u64>,
    /// The cgroup whose limit was hit most meanwhile.
    pub throttled_by: Option<String>,
    /// Through a sidecar: the sidecar's connection, then the application's. Otherwise empty.
    pub hops: Vec<HopReport>,
    #[serde(skip)]
    pub recorded: Recorded,
}

impl ProbeReport {
    /// Whether it failed after a calm, and its first part was not followed.
    pub fn was_half_seen(&self) -> bool {
        self.doubts.contains(&Doubt::RecorderIdle)
    }

    /// What lies behind its failure, and so what it counts as wherever there is room for one word.
    pub fn root_cause(&self) -> Option<Cause> {
        let throttling = self.throttling_contributed.then_some(Cause::Throttling);
        throttling.or(self.late_because).or(self.cause)
    }

    /// By its prober's deadline, or its own.
    pub fn was_late(&self) -> bool {
        self.outcome == Outcome::Timeout || self.own_deadline_ns.is_some()
    }

    /// The time that it had.
    pub fn allowed_ns(&self) -> u64 {
        (self.own_deadline_ns.or(self.deadline_ns)).unwrap_or(self.duration_ns)
    }

    /// It was late, and throttling may or may not have caused that.
    pub fn is_undecided(&self) -> bool {
        let rule = self.evidence.as_ref().map(|evidence| evidence.rule);
        self.was_late()
            && self.root_cause() == Some(Cause::Unknown)
            && rule == Some(Rule::CannotTell)
            && self.overlap_ns.max(self.time.split.throttled_ns) > 0
    }

    /// Whether its path, or its container meanwhile, was throttled for more than a little.
    pub fn was_throttled(&self) -> bool {
        self.is_much(self.overlap_ns.max(self.time.split.throttled_ns))
    }

    pub fn is_much(&self, stalled_ns: u64) -> bool {
        stalled_ns > self.duration_ns / 33
    }

    /// It was late, and throttling is not ruled out as the cause.
    pub fn may_be_throttling(&self) -> bool {
        self.was_late()
            && self.certainty == Certainty::Suspected
            && (self.was_throttled() || self.is_undecided())
    }

    pub fn title(&self) -> String {
        self.role.map_or_else(
            || self.endpoint(),
            |role| format!("{} {}", role.name(), self.endpoint()),
        )
    }

    /// What a person would call it.
    pub fn endpoint(&self) -> String {
        let port = self.address.map(|address| address.port());
        match (
            self.kind,
            (self.command.as_ref().or(self.path.as_ref())).and_then(|file| file.rsplit('/').next()),
        ) {
            (Kind::Exec, Some(program)) => format!("exec {program}"),
            _ if self.kind_inferred => format!("connect :{}", port.unwrap_or(0)),
            _ => endpoint(
                self.kind,
                port,
                self.method.as_deref().zip(self.path.as_deref()),
            ),
        }
    }
}

/// `request` is a method and a path.
pub fn endpoint(kind: Kind, port: Option<u16>, request: Option<(&str, &str)>) -> String {
    let kind = match kind {
        Kind::Http => "http",
        Kind::Https => "https",
        Kind::Tcp => "tcp",
        Kind::Grpc => "grpc",
        Kind::Exec => "exec",
    };
    match (request, port) {
        (Some((method, path)), _) => format!("{method} {path}"),
        (None, Some(port)) => format!("{kind} :{port}"),
        (None, None) => kind.into(),
    }
}

/// How long a probe would have taken with no CPU limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct WithoutLimit {
    pub least_ns: u64,
    /// `None` where the path does not end with a finished reply.
    pub most_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct WaitedFor {
    pub kind: Wait,
    pub peer: Option<SocketAddr>,
    pub len_ns: u64,
    /// It was another thread that waited, and held a lock or a place in a queue meanwhile.
    #[serde(skip)]
    pub behind_lock: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct HopReport {
    #[serde(skip)]
    pub unit: CgroupId,
    pub cgroup: String,
    pub container: Option<String>,
    pub address: Option<SocketAddr>,
    pub path: Option<String>,
    pub status: Option<u16>,
    /// How much of the probe's path lay in this container; `None` for a quick probe.
    pub held_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct TimeReport {
    pub total_ns: u64,
    #[serde(flatten)]
    pub split: Split,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Answered,
    Timeout,
    Refused,
    Reset,
    BadStatus,
    Failed,
    Unknown,
}

impl Outcome {
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Ok | Self::Answered | Self::Unknown)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Throttling,
    Contention,
    SlowHandler,
    Overloaded,
    Blocked,
    Backlog,
    NotListening,
    Unreachable,
    AppError,
    Mixed,
    #[serde(other)]
    Unknown,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Throttling => "throttling",
            Self::Contention => "contention",
            Self::SlowHandler => "slow_handler",
            Self::Overloaded => "overloaded",
            Self::Blocked => "blocked",
            Self::Backlog => "backlog",
            Self::NotListening => "not_listening",
            Self::Unreachable => "unreachable",
            Self::AppError => "app_error",
            Self::Mixed => "mixed",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    Measured,
    Suspected,
}

impl Certainty {
    pub fn name(self) -> &'static str {
        match self {
            Self::Measured => "measured",
            Self::Suspected => "suspected",
        }
    }
}

/// Why a verdict is only suspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    SharedThread,
    EarlierWork,
    OpenWait,
    WallClock,
    StolenTime,
    CpuQueue,
    CutShort,
    IncompletePath,
    CloseCall,
    LostRecords,
    AssumedDeadline,
    SharedCounter,
    NotSampled,
    RecorderIdle,
    UnfinishedStart,
    StartsWork,
}

/// What advice needs of a probe besides its line in the report.
#[derive(Clone, Debug, Default)]
pub struct Recorded {
    /// The limit that governed it, and whose that is.
    pub limit: Option<(CgroupId, Limit)>,
    /// When a reply that would have passed was written, by the prober's timer.
    pub good_reply_ns: Option<u64>,
    /// When the server got to it, for an exec by answering.
    pub turn_ns: Option<u64>,
    /// For an exec: its own work and waits, and the port that it asked in its pod.
    pub used_ns: u64,
    pub port: Option<u16>,
    /// It failed before its container was up.
    pub is_of_a_start: bool,
    /// Its reply, however late, would have failed it.
    pub bad_reply: bool,
    /// What it would be queued for with no limit too, on the node's own CPUs.
    pub queued_ns: u64,
    /// It was mostly throttled, and other work kept it from starting on its own.
    pub is_swamped: bool,
    /// It was queued mostly behind its own container's threads.
    pub behind_own_threads: bool,
    /// (unthrottled time awake before it, length) of each sleep.
    pub sleeps: Vec<(u64, u64)>,
}
