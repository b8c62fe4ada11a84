//! The event stream: everything that the analysis knows, and so everything that a capture holds.
//!
//! These types are the capture format (docs/captures.md). Add fields with defaults; rename none.
//! No enum of values has `#[serde(other)]`: `capture/record.rs` must learn of what is not known.

mod cluster;
mod experiment;
mod parts;
mod probe;
mod reach;
mod requests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::{cluster::*, experiment::*, parts::*, probe::*, reach::*, requests::*};
use crate::units::{CgroupId, Cpu, SECOND, Span, Tid, Time};

pub const FORMAT: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Header(Box<Header>),
    /// Sent again whenever more is learnt, as a name may arrive late.
    Cgroup(Box<Cgroup>),
    Limit(LimitChange),
    Gone {
        at: Time,
        cgroup: CgroupId,
    },
    Listen(Listen),
    Signal(Signal),
    Exit(Exit),
    Window(Window),
    /// Stands for a `Window` for each of these, which have closed and are of one cgroup. A large node
    /// has too many to pass on one by one, so only a [`Round`] has this, and no capture.
    #[serde(skip)]
    Windows(Arc<[Window]>),
    Spending(Spending),
    /// Comes after every window that it overlaps.
    Probe(Box<Probe>),
    Requests(Requests),
    /// Applies to the probes that follow it.
    Spec(Box<Spec>),
    #[serde(rename = "testimony")]
    PodEvent(Box<PodEvent>),
    Untraced(Untraced),
    Experiment(Step),
    Tick(Tick),
    End {
        at: Time,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cost: Option<Cost>,
    },
    /// A type from a later release.
    #[serde(other)]
    Unknown,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub tool: String,
    pub format: u32,
    pub version: String,
    pub at: Time,
    /// RFC 3339, for the same instant as `at`.
    pub wall: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub kernel: String,
    pub cpus: u32,
    pub cgroup_mode: String,
    pub hooks: HookSet,
    /// What each kind of fact was read from.
    pub hooked: Vec<String>,
    pub targets: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probe_paths: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub request_ports: Vec<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incident: Option<Incident>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reach: Reach,
    /// Whether its kubelet resizes a Guaranteed pod, which it does not with the static CPU manager.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resizes_guaranteed: Option<bool>,
}

/// Why the recorder saved this capture.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// The name that it was saved under. A file of any other name is a copy, and is never deleted.
    pub file: String,
    /// RFC 3339, of the first trigger.
    pub time: String,
    /// The gravest.
    pub trigger: Trigger,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    /// The workload that made the pod, if its spec was known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// The pod's cgroup, or the target if it is no pod.
    pub cgroup: String,
    /// Its workload had another shortly before, so it is among the first to be deleted.
    pub repeat: bool,
    /// What the report said when it was saved, so that a list need read only headers.
    pub answer: String,
}

/// The gravest last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    #[default]
    Signal,
    ProbeFailures,
    Restart,
    /// From a later release.
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookSet {
    Functions,
    #[default]
    Tracepoints,
    Mixed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cgroup {
    pub id: CgroupId,
    pub parent: Option<CgroupId>,
    pub path: String,
    pub role: Role,
    /// The container, else the pod, else the target that it is reported under.
    pub unit: CgroupId,
    /// False for what is watched only because it shares a pod with the target, or lies above it.
    pub selected: bool,
    /// Made while tracing, so its counters started from zero.
    #[serde(default, skip_serializing_if = "is_default")]
    pub new: bool,
    /// Has had both tasks of its own and child cgroups.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mixed: bool,
    /// When its first process started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Time>,
    /// A process of it that may be Go's has read a probe, and its goroutines cannot be followed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub go_unreadable: Option<GoUnreadable>,
    /// Some that it was found to listen on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<u16>,
    /// It runs a Go program that sets `GOMAXPROCS` by the CPU limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub go_follows_the_limit: bool,
    #[serde(flatten)]
    pub names: Names,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GoUnreadable {
    /// Its `/proc/PID/exe` cannot be opened.
    Hidden,
    /// That is no whole 64-bit ELF file.
    Format,
    /// It does not describe Go's runtime.
    Runtime,
}

/// Under systemd, crun keeps a container's processes and its limit in a child of this name.
pub const INNER_LEVEL: &str = "container";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Ancestor,
    Pod,
    Container,
    /// A pod's pause container, or a runtime's monitor process.
    Infrastructure,
    #[default]
    Plain,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Names {
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    pub pod_uid: Option<String>,
    pub container_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub quota_us: u64,
    pub period_us: u64,
    #[serde(default)]
    pub burst_us: u64,
}

impl Limit {
    pub fn millicores(self) -> f64 {
        self.quota_us as f64 * 1000.0 / self.period_us.max(1) as f64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitChange {
    pub at: Time,
    pub cgroup: CgroupId,
    pub limit: Option<Limit>,
}

/// A signal from outside the pod to a process that the runtime started.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signal {
    pub at: Time,
    pub cgroup: CgroupId,
    pub process: Tid,
    pub number: u32,
}

/// A container's main process ended, and left its cgroup empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub at: Time,
    pub cgroup: CgroupId,
    pub process: Tid,
    /// 128 plus the signal, if one ended it.
    pub code: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub by_signal: bool,
    /// The OOM killer chose this process, or just before it another in the container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oom_victim: Option<Tid>,
}

/// A port was opened.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listen {
    pub at: Time,
    pub cgroup: CgroupId,
    pub port: u16,
    /// When its container started, or failing that its process.
    pub started: Time,
    /// What the thread that opened it had used by then.
    #[serde(default)]
    pub cpu_ns: u64,
}

impl Event {
    /// Those that it is or stands for, which are all of one cgroup.
    pub fn windows(&self) -> &[Window] {
        match self {
            Self::Window(window) => std::slice::from_ref(window),
            Self::Windows(windows) => windows,
            _ => &[],
        }
    }
}

/// A time for which the kernel held one cgroup back on one CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub cgroup: CgroupId,
    pub cpu: Cpu,
    pub start: Time,
    pub len_ns: u64,
    /// In no total. Either it is still open, and comes again when it has closed, or it closed
    /// outside the first and last readings of the kernel's counter.
    #[serde(default, skip_serializing_if = "is_default")]
    pub open: bool,
    /// The length is exact, the start an estimate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unplaced: bool,
}

impl Window {
    pub fn span(&self) -> Span {
        Span::new(self.start, self.len_ns)
    }

    /// The part that lies within a trace that began at `start`.
    pub fn span_from(&self, start: Time) -> Span {
        self.start.max(start).to(self.span().end)
    }
}

/// Who used a throttled container's CPU in the second before `at`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spending {
    pub at: Time,
    pub cgroup: CgroupId,
    /// In all, so with threads that came and went between two samples.
    pub usage_ns: u64,
    pub spenders: Vec<Spender>,
    /// Only while the container is young enough to be starting.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lead: Option<Lead>,
}

/// A container that is not up by this age has another trouble than a slow start.
pub const LONGEST_START_NS: u64 = 900 * SECOND;

/// The CPU time of the process that a start has got to: the container's first, or what that waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lead {
    /// With that of the threads which its main thread may be waiting for.
    pub process_ns: u64,
    /// Of its main thread alone.
    pub thread_ns: u64,
}

/// The threads of one name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spender {
    pub process: String,
    pub thread: String,
    /// How many were busy, and in how many processes.
    pub threads: u32,
    pub processes: u32,
    pub cpu_ns: u64,
    /// Run by Go's runtime.
    #[serde(default, skip_serializing_if = "is_default")]
    pub go: bool,
    /// For threads that have no name of their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    /// Of the largest of those processes, without the files that it maps.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resident_bytes: u64,
}

/// Threads that a runtime or a library starts for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pool {
    /// Node's, which collect garbage and compile.
    V8,
    /// Node's, for files, compression and cryptography.
    Libuv,
    /// OpenMP's, or a BLAS library's.
    Math,
}

/// Sent every 100 ms. All its counts are running totals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tick {
    pub at: Time,
    pub wall: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost: u64,
    /// Of those, the records of one pod's threads or sockets. The probes that suffer say so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost_steps: u64,
    /// Runs of hooks that the kernel left out, for any process on the node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skipped: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignored: Ignored,
    /// Only those that changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counters: Vec<Counters>,
}

/// What the trace itself took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    /// The agent's CPU time until tracing was live, and from then on.
    pub start_cpu_ns: u64,
    pub cpu_ns: u64,
    pub resident_bytes: Option<u64>,
    /// In its BPF programs. The kernel counts that only while `kernel.bpf_stats_enabled` is set.
    pub hook_ns: Option<u64>,
}

/// Connections that looked like probes and were not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ignored {
    /// Made from inside the target.
    pub from_inside: u64,
    /// Failed on a port of a shared network namespace that the target was never seen to own.
    pub unowned: u64,
    /// With `--probe-path`: given up before the server read them, so their path is not known.
    pub unread: u64,
}

/// The kernel's own counters for one cgroup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    pub cgroup: CgroupId,
    pub periods: u64,
    pub throttled_periods: u64,
    /// Under its own limit.
    pub throttled_ns: u64,
    /// Under its own or an ancestor's: cpu.stat.local, where the kernel has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local_ns: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage_ns: Option<u64>,
}

/// A pod's counters, which include exactly its windows up to the end of the round.
pub struct Reading {
    pub home: CgroupId,
    pub counters: Vec<Counters>,
}

/// What one look at a whole node found. The last event is a tick.
pub struct Round {
    pub events: Vec<Event>,
    pub readings: Vec<Reading>,
}
