//! What was seen of one probe. Its outcome and cause are for the analysis to decide.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::{Part, is_default};
use crate::units::{CgroupId, Tid, Time};

/// Every `_ns` is the time since `start`, the prober's connect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub start: Time,
    pub cgroup: CgroupId,
    /// Not kubelet's: it was chosen by its path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_client: bool,
    /// The cgroup that connected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<CgroupId>,
    pub address: Option<SocketAddr>,
    /// `None` if the prober sent nothing.
    pub kind: Option<Kind>,
    pub method: Option<String>,
    /// A [`bare_path`]. For an exec, the program.
    pub path: Option<String>,
    /// For an exec whose program is a shell, the name of what that runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    pub status: Option<u16>,
    /// A gRPC health check's answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serving: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub redirects: u32,
    pub connected_ns: Option<u64>,
    pub request_ns: Option<u64>,
    pub accept_ns: Option<u64>,
    pub read_ns: Option<u64>,
    /// Later than `end_ns` if the prober had given up.
    pub reply_ns: Option<u64>,
    /// When the prober last read what may have been the reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_ns: Option<u64>,
    /// When the prober closed, or said that it would.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_ns: Option<u64>,
    pub ending: Ending,
    pub end_ns: u64,
    /// For a connection that stalled: how much ListenOverflows rose in the pod meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overflows: Option<Overflows>,
    /// Records were lost while it was in flight.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lossy: bool,
    /// Of a slow probe's path, the time in which only the resting hooks were attached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unarmed_ns: u64,
    /// Of its path, the time in which the recorder was idle, and so followed no thread.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idle_ns: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hop: Option<Hop>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exec: Option<Exec>,
    #[serde(rename = "route")]
    pub critical_path: CriticalPath,
}

impl Probe {
    /// Whether it was diverted to a sidecar, and could not be followed beyond that.
    pub fn is_diverted(&self) -> bool {
        self.hop.as_ref().is_some_and(|hop| hop.unseen)
    }

    /// Whether it was answered with a redirect of a kind that kubelet follows.
    pub fn is_redirected(&self) -> bool {
        self.ending == Ending::Answered && matches!(self.status, Some(301..=303 | 307 | 308))
    }

    /// Whether its status is one that a proxy gives when it gets no answer itself.
    pub fn has_gateway_error(&self) -> bool {
        matches!(self.status, Some(502 | 504))
    }

    /// Whether the application's reply, however late, would have failed it.
    pub fn has_bad_reply(&self) -> bool {
        let status = self.hop.as_ref().map_or(self.status, |hop| hop.status);
        self.serving == Some(false) || status.is_some_and(|it| !(200..400).contains(&it))
    }
}

/// A request's target without its query, its fragment and each segment's `;` parameters, any of
/// which may hold a secret.
pub fn bare_path(target: &str) -> String {
    let path = target.split(['?', '#']).next().unwrap_or_default();
    let segments = path.split('/').filter_map(|it| it.split(';').next());
    Vec::from_iter(segments).join("/")
}

/// The second connection of a probe that a sidecar passed on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hop {
    pub sidecar: CgroupId,
    pub address: SocketAddr,
    pub path: Option<String>,
    pub status: Option<u16>,
    pub start_ns: u64,
    pub ending: Ending,
    pub end_ns: u64,
    /// NAT sent the probe to the sidecar, whose own connection looks like any other. The fields
    /// above are then the first connection's, and `start_ns` is when the sidecar read it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unseen: bool,
}

/// A process that came in from outside. Only its regularity tells a probe from `kubectl exec`.
///
/// The probe's `start` is its entry, and `read_ns` its execve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exec {
    /// Numbers the command lines of one capture; 0 if it is not known.
    pub command: u32,
    /// To compare with a pod spec's.
    #[serde(default)]
    pub digest: Option<u16>,
    /// 128 plus the signal, if one ended it.
    pub exit_code: Option<u32>,
    /// Of the process and all that it started.
    pub cpu_ns: u64,
    /// Of the server in its own pod that it last connected to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// When it stopped waiting by a deadline of its own, and so failed. Its path leaves out the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gave_up_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Http,
    Https,
    Tcp,
    Grpc,
    Exec,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The prober got its reply, or the command ended.
    Answered,
    /// It connected, sent nothing and closed.
    Connected,
    GaveUp,
    Refused,
    /// The network returned an error other than a refusal.
    NetworkError,
    /// The pod closed or reset the connection with no reply.
    Dropped,
    /// There was no result when watching ended.
    #[default]
    Open,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overflows {
    pub rise: u64,
    /// Other servers count towards the same figure.
    pub shared: bool,
    /// The most connections seen waiting at the probe's own port.
    #[serde(default)]
    pub waiting: Option<u32>,
}

/// The path: where the time went between the connect and the reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CriticalPath {
    pub anchor: Anchor,
    pub time: Split,
    /// What the verdict rests on. Read them with [`Probe::parts`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// How often an event loop went round while it had the request, or left it and all others unaccepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turns: Option<u32>,
    /// How often a request that was read later was answered first, in a turn of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overtaken: u32,
    /// How many other requests were answered in the work ahead of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub served_ahead: u32,
    /// A wait on another connection that may be the request's, as it spans the handling.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<Upstream>,
    /// The server of its own pod that it was followed into, for want of an answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<SocketAddr>,
    /// Where the goroutine that read the request was followed: what it did from then on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goroutine: Option<GoroutineTime>,
    /// How often Go threads in its pod were found collecting garbage meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub collecting: Samples,
    /// Who had the CPU while it was queued, the most first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rivals: Vec<Rival>,
    /// How long each cgroup's threads were on it, the most first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
    /// The reply followed the prober's close as that of a handler that gives up does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interrupted: bool,
    /// The server could know, before it replied, that the prober had gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hang_up: Option<HangUp>,
    /// The longest stretches, in order. Quick probes have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub segments: Vec<Segment>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HangUp {
    /// The handler kept polling as it worked, and not for an upstream.
    pub watched: bool,
    /// How long the handler ran from then on.
    pub ran_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub some: u64,
    pub all: u64,
}

/// As Go's scheduler saw it, which knows nothing of throttling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GoroutineTime {
    pub running_ns: u64,
    pub runnable_ns: u64,
    pub syscall_ns: u64,
    pub sleep_ns: u64,
    /// Still asleep after its timer was due.
    pub overdue_ns: u64,
    pub network_ns: u64,
    /// For a channel, a lock or the collector.
    pub waiting_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upstream {
    pub peer: SocketAddr,
    pub wait_ns: u64,
}

impl Upstream {
    pub fn is_dns(&self) -> bool {
        self.peer.port() == crate::record::abi::DNS_PORT
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rival {
    pub path: String,
    pub len_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub cgroup: CgroupId,
    pub len_ns: u64,
}

/// Where the walk back through the threads began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Anchor {
    Reply,
    /// A server of the pod, as it answered an exec that was no longer waiting.
    Answer,
    /// The thread that ended it short of a reply, or was killed.
    Close,
    /// The same thread, when the one sleep that the close had broken into came to its end.
    Resumed,
    /// The thread that had the request when watching ended.
    Reader,
    /// No thread took it up. The path is that of the thread that takes up others, if one was seen;
    /// otherwise only the time when all of them slept is placed.
    Nobody,
    /// It never reached the pod's threads.
    #[default]
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Throttled,
    Queued,
    Running,
    Blocked,
    Unknown,
}

/// What a blocked stretch waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    Timer,
    Socket,
    Disk,
    Lock,
    /// A process outside the pod.
    Process,
    Dns,
    /// Room in a pipe that it writes to.
    Pipe,
    /// A page fault, or reclaim, whose CPU time is no work of the handler's.
    Memory,
    /// A cgroup freezer.
    Frozen,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub at_ns: u64,
    pub len_ns: u64,
    pub state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<Tid>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<SocketAddr>,
    /// The thread is one that the handler waited for on a lock.
    #[serde(default, skip_serializing_if = "is_default")]
    pub behind_lock: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Split {
    pub throttled_ns: u64,
    pub queued_ns: u64,
    pub running_ns: u64,
    pub blocked_ns: u64,
    pub unknown_ns: u64,
}

impl Split {
    pub fn add(&mut self, state: State, ns: u64) {
        let part = match state {
            State::Throttled => &mut self.throttled_ns,
            State::Queued => &mut self.queued_ns,
            State::Running => &mut self.running_ns,
            State::Blocked => &mut self.blocked_ns,
            State::Unknown => &mut self.unknown_ns,
        };
        *part = part.saturating_add(ns);
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            throttled_ns: with(self.throttled_ns, other.throttled_ns),
            queued_ns: with(self.queued_ns, other.queued_ns),
            running_ns: with(self.running_ns, other.running_ns),
            blocked_ns: with(self.blocked_ns, other.blocked_ns),
            unknown_ns: with(self.unknown_ns, other.unknown_ns),
        }
    }

    pub fn unthrottled_ns(&self) -> u64 {
        let parts = [
            self.queued_ns,
            self.running_ns,
            self.blocked_ns,
            self.unknown_ns,
        ];
        parts.into_iter().fold(0, u64::saturating_add)
    }

    pub fn total_ns(&self) -> u64 {
        self.unthrottled_ns().saturating_add(self.throttled_ns)
    }

    /// What a share is taken of, so that time that nobody saw counts for neither side.
    pub fn seen_ns(&self) -> u64 {
        self.total_ns().saturating_sub(self.unknown_ns)
    }
}
