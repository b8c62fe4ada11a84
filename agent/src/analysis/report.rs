//! The report. Its JSON form is these structs, whose field names scripts rely on.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::Serialize;

use crate::{
    event::{HookSet, Kind, Limit, Names, Split},
    units::{CgroupId, Time},
};

pub const REPORT_FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub format: u32,
    pub summary: Summary,
    pub targets: Vec<String>,
    pub start: String,
    pub duration_ns: u64,
    /// The capture ends before tracing did.
    pub cut: bool,
    pub kernel: String,
    pub cgroup_mode: String,
    pub hooks: HookSet,
    pub hooked: Vec<String>,
    pub lost_events: u64,
    pub notes: Vec<Note>,
    pub cgroups: Vec<CgroupReport>,
    /// Probes that are counted everywhere else but did not fit in the list.
    pub probes_omitted: u64,
    pub probes: Vec<ProbeReport>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub answer: String,
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Tally {
    pub probes: u64,
    pub failed: u64,
    /// With the outcome `unknown`; they are not among the failed.
    pub undecided: u64,
    pub timeouts: u64,
    pub timeouts_coincided: u64,
    pub timeouts_caused: u64,
    /// How many of `timeouts_caused` are only suspected.
    pub timeouts_caused_suspected: u64,
    /// Timeouts with another cause that is only suspected, or none that could be found.
    pub timeouts_in_doubt: u64,
    /// Of the failed probes.
    pub causes: BTreeMap<Cause, u64>,
}

impl Tally {
    pub fn count(&mut self, probe: &ProbeReport) {
        self.probes += 1;
        self.undecided += u64::from(probe.outcome == Outcome::Unknown);
        let Some(cause) = probe.cause.filter(|_| probe.outcome.is_failure()) else {
            return;
        };
        self.failed += 1;
        *self.causes.entry(cause).or_default() += 1;
        if probe.outcome == Outcome::Timeout {
            let (caused, suspected) = (
                cause == Cause::Throttling,
                probe.certainty == Certainty::Suspected,
            );
            self.timeouts += 1;
            self.timeouts_coincided += u64::from(probe.overlap_ns > 0);
            self.timeouts_caused += u64::from(caused);
            self.timeouts_caused_suspected += u64::from(caused && suspected);
            self.timeouts_in_doubt += u64::from(!caused && suspected);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.probes += other.probes;
        self.failed += other.failed;
        self.undecided += other.undecided;
        self.timeouts += other.timeouts;
        self.timeouts_coincided += other.timeouts_coincided;
        self.timeouts_caused += other.timeouts_caused;
        self.timeouts_caused_suspected += other.timeouts_caused_suspected;
        self.timeouts_in_doubt += other.timeouts_in_doubt;
        for (cause, count) in &other.causes {
            *self.causes.entry(*cause).or_default() += count;
        }
    }
}

/// Something that limits or qualifies the answer.
#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub code: &'static str,
    pub text: String,
    #[serde(skip)]
    pub about_capture: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct CgroupReport {
    #[serde(skip)]
    pub id: CgroupId,
    pub path: String,
    #[serde(flatten)]
    pub names: Names,
    /// When it was found to be removed.
    pub removed: Option<String>,
    /// The tightest limit that applies to it, as last in force.
    pub quota_us: Option<u64>,
    pub period_us: Option<u64>,
    pub burst_us: Option<u64>,
    pub windows: u64,
    pub throttled_ns: u64,
    pub kernel_throttled_ns: Option<u64>,
    /// Whether the two totals agree; `None` if they cannot be compared.
    pub agrees_with_kernel: Option<bool>,
    pub stalled_ns: u64,
    pub cpu_usage_ns: Option<u64>,
    /// Of the limit that throttled in the largest share of its periods.
    pub periods: u64,
    pub throttled_periods: u64,
    /// Each level, above or below, that had a limit.
    pub limits: Vec<LimitReport>,
    pub stall_histogram: HistogramReport,
    pub probe_histogram: HistogramReport,
    pub summary: Tally,
}

impl CgroupReport {
    pub fn label(&self) -> String {
        label(&self.names, &self.path)
    }
}

pub fn label(names: &Names, path: &str) -> String {
    let container = names
        .container
        .as_deref()
        .or(names.container_id.as_deref().and_then(|id| id.get(..12)));
    match (&names.namespace, &names.pod, container) {
        (Some(namespace), Some(pod), Some(container)) => format!("{namespace}/{pod}/{container}"),
        (Some(namespace), Some(pod), None) => format!("{namespace}/{pod}"),
        _ => path.into(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Own,
    Pod,
    Above,
    Below,
}

#[derive(Clone, Debug, Serialize)]
pub struct LimitReport {
    pub path: String,
    pub level: Level,
    /// The last that was set.
    #[serde(flatten)]
    pub limit: Limit,
    pub periods: u64,
    pub throttled_periods: u64,
    pub kernel_throttled_ns: u64,
    /// While tracing; a `limit` of null lifts it.
    pub changes: Vec<LimitChangeReport>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LimitChangeReport {
    pub time: String,
    pub limit: Option<Limit>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct HistogramReport {
    pub count: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    pub hdr_base64: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProbeReport {
    #[serde(skip)]
    pub at: Time,
    #[serde(skip)]
    pub unit: CgroupId,
    pub start: String,
    pub cgroup: String,
    pub kind: Kind,
    /// Nothing was sent, so `kind` is that of other probes to the port, or else `tcp`.
    pub kind_inferred: bool,
    /// Only a pod's spec can tell.
    pub role: Option<String>,
    pub address: Option<SocketAddr>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub status: Option<u16>,
    pub outcome: Outcome,
    pub duration_ns: u64,
    pub deadline_ns: Option<u64>,
    pub overlap_ns: u64,
    pub connect_ns: Option<u64>,
    pub accept_ns: Option<u64>,
    pub read_ns: Option<u64>,
    pub reply_ns: Option<u64>,
    pub time: TimeReport,
    pub cause: Option<Cause>,
    pub certainty: Certainty,
    pub doubts: Vec<Doubt>,
    pub evidence: Option<String>,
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
    Unknown,
}

impl Outcome {
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Ok | Self::Answered | Self::Unknown)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Throttling => "throttling",
            Self::Contention => "contention",
            Self::SlowHandler => "slow_handler",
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    Measured,
    Suspected,
}

/// Why a verdict is only suspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    SharedThread,
    LostRecords,
    IncompletePath,
    CloseCall,
    EarlierWork,
    AssumedDeadline,
    SharedCounter,
}

impl Doubt {
    pub fn reason(self) -> &'static str {
        match self {
            Self::SharedThread => "its thread also ran other work, which can hide a wait",
            Self::LostRecords => "records were lost meanwhile",
            Self::IncompletePath => "the path could not be followed to a finished reply",
            Self::CloseCall => "it was too near the deadline to be sure",
            Self::EarlierWork => "it waited behind work that throttling may have piled up",
            Self::AssumedDeadline => "the timeout was assumed, not seen",
            Self::SharedCounter => "other servers share the overflow counter",
        }
    }
}
