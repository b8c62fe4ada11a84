//! The part of the report about one container.

use serde::Serialize;

use super::{Report, Tally, Usage, WithoutLimit};
use crate::{
    backlog::Backlog,
    event::{ContainerSpec, Limit, Names, Owner, ProbeRole, SpecSource},
    units::{CgroupId, Span, Time},
};

#[derive(Clone, Debug, Default, Serialize)]
pub struct CgroupReport {
    #[serde(skip)]
    pub id: CgroupId,
    pub path: String,
    #[serde(flatten)]
    pub names: Names,
    pub node: Option<String>,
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
    /// What its exec probes took of `cpu_usage_ns`.
    pub exec_cpu_ns: u64,
    pub ports_opened: Vec<PortOpened>,
    /// If it was seen starting.
    pub start: Option<StartReport>,
    #[serde(skip)]
    pub comparisons: Vec<Comparison>,
    pub started: Option<String>,
    /// By its readiness probes; `None` if those are not known.
    pub unready_ns: Option<u64>,
    pub probe_specs: Vec<ProbeSpecReport>,
    /// How far into a throttled period its quota ran out, on average.
    pub quota_spent_after_ns: Option<u64>,
    /// Of the seconds in which it was throttled, the most first.
    pub spenders: Vec<SpenderReport>,
    #[serde(skip)]
    pub setup: Setup,
}

#[derive(Clone, Debug, Serialize)]
pub struct SpenderReport {
    /// Both are `None` for the use that no sampled thread accounts for.
    pub process: Option<String>,
    pub thread: Option<String>,
    pub threads: u32,
    pub processes: u32,
    pub cpu_ns: u64,
    pub work: Option<Chore>,
    pub runtime: Option<Runtime>,
    #[serde(skip)]
    pub resident_bytes: u64,
}

impl SpenderReport {
    pub fn total_ns<'a>(all: impl IntoIterator<Item = &'a Self>) -> u64 {
        (all.into_iter().map(|it| it.cpu_ns)).fold(0, u64::saturating_add)
    }
}

/// What a runtime or a library does beside the program's own code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    Gc,
    Jit,
    /// OpenMP's or a BLAS library's.
    MathPool,
    /// Node's, for files, compression and cryptography.
    WorkerPool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Runtime {
    Go,
    Jvm,
    Dotnet,
    Node,
    Tokio,
}

#[derive(Clone, Debug, Serialize)]
pub struct PortOpened {
    #[serde(skip)]
    pub at: Time,
    pub port: u16,
    pub time: String,
    pub after_start_ns: u64,
    /// How much of that was traced, and how much of the traced part was stalled.
    pub traced_ns: u64,
    pub stalled_ns: u64,
    /// What the thread that opened it had used by then.
    pub cpu_ns: u64,
}

/// From a container's start until it was up, or as far as it got.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct StartReport {
    pub finished: bool,
    pub took_ns: u64,
    /// What that much of it needs under any limit.
    pub cpu_ns: u64,
    pub waiting_ns: u64,
    /// For how long its container was throttled, and how much of that it was at work.
    pub stalled_ns: u64,
    pub held_back_ns: u64,
    pub slowed_by_throttling: bool,
    /// It has a most only if it finished.
    pub without_limit: WithoutLimit,
    /// Until its probes kill it. With no spec and no kill, it is assumed to be until the third failure.
    pub allowed_ns: Option<u64>,
    pub allowed_is_assumed: bool,
    /// Of the probes that failed because it was not up.
    pub failures: u32,
    /// The limit that it last had, and whose that is.
    #[serde(skip)]
    pub limit: Option<(CgroupId, Limit)>,
}

/// What a start needs, or as much of it as was seen, and how long that takes under a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Needs {
    pub finished: bool,
    pub cpu_ns: u64,
    pub waiting_ns: u64,
    pub millicores: u64,
    pub takes_ns: u64,
}

impl StartReport {
    pub fn needs(&self, millicores: u64) -> Needs {
        Needs {
            finished: self.finished,
            cpu_ns: self.cpu_ns,
            waiting_ns: self.waiting_ns,
            millicores,
            takes_ns: match self.limit {
                Some((_, had))
                    if had.millicores().round() as u64 == millicores && !self.finished =>
                {
                    self.took_ns
                }
                _ => self.at_ns(millicores),
            },
        }
    }

    /// How long so much of it takes under that limit.
    pub fn at_ns(&self, millicores: u64) -> u64 {
        let limited_ns = self.cpu_ns.saturating_mul(1000) / millicores.max(1);
        (self.waiting_ns.saturating_add(limited_ns)).max(self.unlimited_ns())
    }

    pub fn unlimited_ns(&self) -> u64 {
        self.took_ns.saturating_sub(self.held_back_ns)
    }

    /// The least limit under which so much of it takes no longer than `allowed_ns`, if there is one.
    pub fn least_millicores(&self, allowed_ns: u64) -> Option<u64> {
        let room_ns = allowed_ns.checked_sub(self.waiting_ns)?;
        let least = self.cpu_ns.saturating_mul(1000).checked_div(room_ns)?;
        (self.unlimited_ns() < allowed_ns).then_some(least)
    }

    /// Of a container's starts: the least that its probes are known to allow, or else assumed to.
    pub fn allowance<'a>(all: impl Iterator<Item = &'a Self>) -> Option<(u64, bool)> {
        let each = all.filter_map(|it| Some((it.allowed_is_assumed, it.allowed_ns?)));
        each.min().map(|(is_assumed, ns)| (ns, is_assumed))
    }
}

/// One endpoint's probes under two limits.
#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub probe: String,
    pub lower: Phase,
    pub higher: Phase,
    pub finding: Finding,
    #[serde(skip)]
    pub pattern: Pattern,
}

/// What the probes did under the higher limit, which decides the finding.
#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    TooFew,
    PassButWereNotThrottled,
    PassButMostlyDidBefore,
    Pass,
    MostFailUnthrottled,
    SomeFailUnthrottled,
    StillThrottled,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Phase {
    /// `None` for no limit.
    pub millicores: Option<u64>,
    pub probes: u64,
    pub timeouts: u64,
    /// Timeouts with more than a little throttled time on their path.
    pub timeouts_throttled: u64,
}

impl Phase {
    pub fn plus(self, other: Self) -> Self {
        Self {
            millicores: self.millicores,
            probes: self.probes + other.probes,
            timeouts: self.timeouts + other.timeouts,
            timeouts_throttled: self.timeouts_throttled + other.timeouts_throttled,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    ConfirmsThrottling,
    RefutesThrottling,
    Inconclusive,
}

#[derive(Clone, Debug, Serialize)]
pub struct OtherExec {
    #[serde(skip)]
    pub unit: CgroupId,
    pub start: String,
    pub cgroup: String,
    pub program: Option<String>,
    /// Until it ended, or watching did.
    pub duration_ns: u64,
    pub cpu_ns: Option<u64>,
    pub exit_code: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProbeSpecReport {
    pub probe: String,
    pub source: SpecSource,
    pub role: Option<ProbeRole>,
    pub timeout_ns: Option<u64>,
    pub period_ns: Option<u64>,
    pub failure_threshold: Option<u32>,
}

impl CgroupReport {
    /// The part of the trace for which it was there.
    pub fn traced_ns(&self, report: &Report) -> u64 {
        let life_ns = self.setup.life.len_ns().max(self.stalled_ns);
        life_ns.min(report.duration_ns)
    }

    pub fn limit(&self) -> Option<Limit> {
        Some(Limit {
            quota_us: self.quota_us?,
            period_us: self.period_us?,
            burst_us: self.burst_us.unwrap_or(0),
        })
    }

    /// Whether the windows that were traced are all that it had.
    fn has_all_windows(&self) -> bool {
        (self.agrees_with_kernel).unwrap_or(self.kernel_throttled_ns.unwrap_or(0) == 0)
    }

    pub fn was_throttled(&self) -> bool {
        self.stalled_ns > 0 || self.own_periods().0 > 0 || !self.has_all_windows()
    }

    /// In how many periods it was throttled, and how many there were.
    ///
    /// A limit above it is also hit by its neighbours while it sleeps. Of those periods, no more
    /// count than its own windows can have touched.
    pub fn own_periods(&self) -> (u64, u64) {
        let is_within = |it: &&LimitReport| matches!(it.level, Level::Own | Level::Below);
        let within = self.limits.iter().filter(is_within);
        let surely = within.map(|it| it.throttled_periods).max().unwrap_or(0);
        let period_ns = self.period_us.unwrap_or(0).saturating_mul(1000);
        let most = match self.stalled_ns.checked_div(period_ns) {
            Some(whole) if self.has_all_windows() => self.windows.saturating_add(whole).max(surely),
            _ => u64::MAX,
        };
        (self.throttled_periods.min(most), self.periods)
    }

    /// What it used while it was traced.
    pub fn average_cores(&self) -> f64 {
        self.cpu_usage_ns.unwrap_or(0) as f64 / self.setup.life.len_ns().max(1) as f64
    }

    /// What it used while it was busiest, or on average if that is more.
    pub fn used_millicores(&self) -> u64 {
        let average = (self.average_cores() * 1e3).round() as u64;
        average.max(self.setup.backlog.busiest_millicores)
    }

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
        (None, None, Some(container)) if names.container.is_some() => container.into(),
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
    #[serde(skip)]
    pub id: CgroupId,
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

/// What advice needs of a container besides its part of the report.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub started: Option<Time>,
    /// As far as it was traced.
    pub life: Span,
    /// When its pod was removed, or else when its capture ended.
    pub pod_seen_until: Time,
    pub pod_is_gone: bool,
    pub backlog: Backlog,
    pub usage: Usage,
    /// Of the node.
    pub cpus: u32,
    /// It is what `try` raised the limit of.
    pub is_tried: bool,
    pub go_follows_the_limit: bool,
    /// Some that it listens on.
    pub ports: Vec<u16>,
    pub spec: Option<ContainerSpec>,
    pub owner: Option<Owner>,
    /// Of its pod, or of the workload that makes that.
    pub whole_spec: Option<crate::event::Spec>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::MS;

    #[test]
    fn a_neighbours_throttling_is_not_its_own() {
        let beside_a_busy_one = |windows, agrees| CgroupReport {
            period_us: Some(100_000),
            periods: 100,
            throttled_periods: 75,
            windows,
            stalled_ns: windows * 20 * MS,
            agrees_with_kernel: Some(agrees),
            ..CgroupReport::default()
        };
        let found = [(0, true), (3, true), (200, true), (0, false)].map(|(windows, agrees)| {
            let cgroup = beside_a_busy_one(windows, agrees);
            (cgroup.was_throttled(), cgroup.own_periods().0)
        });
        assert_eq!(found, [(false, 0), (true, 3), (true, 75), (true, 75)]);
    }
}
