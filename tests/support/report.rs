//! The JSON report as a script sees it. Renaming a field in the product breaks these on purpose.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::Deserializer;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ensure_eq;

#[derive(Debug, Deserialize)]
pub struct Report {
    pub format: u32,
    pub hooks: String,
    pub lost_events: u64,
    pub cut: bool,
    pub summary: Summary,
    pub notes: Vec<Note>,
    pub cgroups: Vec<CgroupReport>,
    pub probes: Vec<Probe>,
    pub other_execs: Vec<OtherExec>,
    pub restarts: Vec<Restart>,
    pub advice: Vec<Advice>,
    pub experiment: Option<Experiment>,
    /// The whole document, with the fields that are not named here.
    #[serde(skip)]
    pub json: Value,
}

#[derive(Debug, Deserialize, PartialEq)]
pub struct Summary {
    pub answer: String,
    pub probes: usize,
    pub failed: usize,
    pub timeouts: usize,
    pub timeouts_coincided: usize,
    pub timeouts_caused: usize,
    pub timeouts_caused_suspected: usize,
}

#[derive(Debug, Deserialize)]
pub struct Restart {
    pub time: Timestamp,
    pub cgroup: String,
    pub pod: Option<String>,
    pub exit_code: Option<u32>,
    pub reason: String,
    pub certainty: Certainty,
    pub evidence: String,
    pub cause: Option<Cause>,
    #[serde(default)]
    pub throttling_contributed: bool,
    pub restarted: bool,
}

#[derive(Debug, Deserialize)]
pub struct Advice {
    pub fix: String,
    pub container: Option<String>,
    pub text: String,
    /// The variables to set, for `runtime` and `parallelism`.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub millicores: Option<u64>,
    pub seconds: Option<u64>,
    #[serde(default)]
    pub starting_point: bool,
    #[serde(default)]
    pub floor: bool,
}

#[derive(Debug, Deserialize)]
pub struct Experiment {
    pub result: Cure,
    pub millicores: Option<u64>,
    pub phase_needed_ns: Option<u64>,
    pub restored: Option<bool>,
    pub phases: Vec<TriedPhase>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cure {
    Cured,
    NotCured,
    Inconclusive,
}

#[derive(Debug, Deserialize)]
pub struct TriedPhase {
    pub duration_ns: u64,
    pub millicores: u64,
    pub probes: usize,
    pub failed: usize,
    pub used_millicores: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Note {
    pub code: String,
    pub text: String,
}

#[derive(Debug, Deserialize)]
pub struct CgroupReport {
    pub path: String,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    pub quota_us: Option<u64>,
    pub period_us: Option<u64>,
    pub periods: u64,
    pub throttled_periods: u64,
    pub windows: u64,
    pub throttled_ns: u64,
    pub kernel_throttled_ns: Option<u64>,
    pub stalled_ns: u64,
    pub stall_histogram: Histogram,
    pub probe_histogram: Histogram,
    pub exec_cpu_ns: u64,
    pub ports_opened: Vec<PortOpened>,
    pub comparisons: Vec<Comparison>,
}

#[derive(Debug, Deserialize)]
pub struct PortOpened {
    pub port: u16,
    pub after_start_ns: u64,
}

#[derive(Debug, Deserialize)]
pub struct Comparison {
    pub lower: Phase,
    pub higher: Phase,
    pub finding: String,
}

#[derive(Debug, Deserialize)]
pub struct Phase {
    pub millicores: Option<u64>,
    pub probes: usize,
    pub timeouts: usize,
}

#[derive(Debug, Deserialize)]
pub struct OtherExec {
    pub cgroup: String,
    pub program: Option<String>,
    pub exit_code: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Hop {
    pub cgroup: String,
    pub address: Option<String>,
    pub path: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Histogram {
    pub count: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    pub hdr_base64: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Probe {
    pub start: Timestamp,
    pub cgroup: String,
    pub kind: String,
    /// Empty for an exec probe.
    #[serde(deserialize_with = "empty_if_null")]
    pub address: String,
    pub method: Option<String>,
    pub path: Option<String>,
    pub status: Option<u16>,
    pub outcome: Outcome,
    pub cause: Option<Cause>,
    pub certainty: Certainty,
    pub doubts: Vec<String>,
    pub deadline_ns: Option<u64>,
    pub own_deadline_ns: Option<u64>,
    pub late_because: Option<Cause>,
    pub duration_ns: u64,
    pub overlap_ns: u64,
    pub connect_ns: Option<u64>,
    pub accept_ns: Option<u64>,
    pub read_ns: Option<u64>,
    pub reply_ns: Option<u64>,
    pub time: Time,
    /// How much of `time.queued_ns` a hypervisor took.
    pub stolen_ns: Option<u64>,
    pub evidence: Option<String>,
    pub near_miss: bool,
    pub other_client: bool,
    pub redirects: u32,
    pub exit_code: Option<u32>,
    pub cpu_ns: Option<u64>,
    pub throttled_by: Option<String>,
    pub hops: Vec<Hop>,
    pub throttling_contributed: bool,
    #[serde(default)]
    pub queued_behind_requests: bool,
    pub without_limit: Option<WithoutLimit>,
    pub waited_for: Option<WaitedFor>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct WithoutLimit {
    pub least_ns: u64,
    pub most_ns: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct WaitedFor {
    pub kind: Wait,
    pub peer: Option<String>,
    pub len_ns: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    Timer,
    Socket,
    Dns,
    Pipe,
    Disk,
    Memory,
    Frozen,
    Lock,
    Process,
    Other,
}

fn empty_if_null<'de, D: serde::Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Time {
    pub total_ns: u64,
    pub throttled_ns: u64,
    pub queued_ns: u64,
    pub running_ns: u64,
    pub blocked_ns: u64,
    pub unknown_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    Timeout,
    Refused,
    Reset,
    BadStatus,
    Failed,
    Answered,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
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
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    Measured,
    #[default]
    Suspected,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Report {
    /// Parses a report, and checks what must hold in every one.
    pub fn parse(text: &str) -> Result<Self> {
        let unreadable = || format!("not a report: {text:.2000}");
        let mut report: Self = serde_json::from_str(text).with_context(unreadable)?;
        report.json = serde_json::from_str(text)?;
        ensure_eq!(report.format, 1);
        let hooks = report.hooks.as_str();
        ensure!(
            matches!(hooks, "functions" | "tracepoints" | "mixed"),
            "hooks: {hooks}"
        );
        ensure!(
            report.probes.is_sorted_by_key(|probe| probe.start),
            "probes are not in order of start"
        );
        for probe in &report.probes {
            report.cgroup(&probe.cgroup)?;
            probe.check().with_context(|| format!("{probe:#?}"))?;
        }
        for cgroup in &report.cgroups {
            cgroup.stall_histogram.values_ns()?;
            cgroup.probe_histogram.values_ns()?;
        }
        Ok(report)
    }

    pub fn cgroup(&self, path: &str) -> Result<&CgroupReport> {
        let paths = || Vec::from_iter(self.cgroups.iter().map(|cgroup| &cgroup.path));
        let found = self.cgroups.iter().find(|cgroup| cgroup.path == path);
        found.with_context(|| format!("{path} is not among {:#?}", paths()))
    }

    pub fn probes_in(&self, cgroup: &str) -> Vec<&Probe> {
        Vec::from_iter(self.probes.iter().filter(|probe| probe.cgroup == cgroup))
    }

    pub fn probes_of(&self, path: &str) -> Vec<&Probe> {
        let asks = |probe: &&Probe| probe.path.as_deref() == Some(path);
        self.probes.iter().filter(asks).collect()
    }

    /// Of every instance of a pod's containers, or of the one that is named.
    pub fn probes_of_pod(&self, pod: &str, container: Option<&str>) -> Vec<&Probe> {
        let is_wanted = |cgroup: &CgroupReport| {
            cgroup.pod.as_deref() == Some(pod)
                && (container.is_none() || cgroup.container.as_deref() == container)
        };
        let is_its = |probe: &&Probe| self.cgroup(&probe.cgroup).is_ok_and(is_wanted);
        self.probes.iter().filter(is_its).collect()
    }

    pub fn has_no_note(&self, codes: &[&str]) -> Result<()> {
        for note in &self.notes {
            ensure!(!codes.contains(&note.code.as_str()), "{}", note.text);
        }
        Ok(())
    }

    /// The one probe of `path`.
    pub fn only_probe_of(&self, path: &str) -> Result<&Probe> {
        let probes = self.probes_of(path);
        ensure_eq!(probes.len(), 1, "probes of {path} in {:#?}", self.probes);
        Ok(probes[0])
    }

    /// The one probe in `cgroup`.
    pub fn only_probe_in(&self, cgroup: &str) -> Result<&Probe> {
        let probes = self.probes_in(cgroup);
        ensure_eq!(probes.len(), 1, "probes in {cgroup}: {probes:#?}");
        Ok(probes[0])
    }
}

/// The verdict, in one line.
impl fmt::Display for Probe {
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

impl Probe {
    pub fn end(&self) -> Timestamp {
        self.start + Duration::from_nanos(self.duration_ns)
    }

    pub fn passed(&self) -> bool {
        matches!(self.outcome, Outcome::Ok | Outcome::Answered)
    }

    pub fn is_failure(&self) -> bool {
        !self.passed() && self.outcome != Outcome::Unknown
    }

    /// Checks the outcome and the cause.
    pub fn ended(&self, outcome: Outcome, cause: Option<Cause>) -> Result<&Self> {
        ensure_eq!((self.outcome, self.cause), (outcome, cause), "{self:#?}");
        Ok(self)
    }

    pub fn timed_out(&self, cause: Cause) -> Result<&Self> {
        self.ended(Outcome::Timeout, Some(cause))
    }

    pub fn is_measured(&self) -> Result<&Self> {
        ensure_eq!(self.certainty, Certainty::Measured, "{self:#?}");
        Ok(self)
    }

    /// Checks that the evidence has `phrase`.
    pub fn cites(&self, phrase: &str) -> Result<&Self> {
        let evidence = self.evidence.as_deref().unwrap_or_default();
        ensure!(evidence.contains(phrase), "no {phrase:?} in {self:#?}");
        Ok(self)
    }

    fn check(&self) -> Result<()> {
        let time = &self.time;
        ensure_eq!(
            time.throttled_ns
                + time.queued_ns
                + time.running_ns
                + time.blocked_ns
                + time.unknown_ns,
            time.total_ns
        );
        ensure!(
            self.stolen_ns <= Some(time.queued_ns),
            "stolen time is not within the queued time"
        );
        ensure!(
            self.overlap_ns <= self.duration_ns,
            "the overlap is longer than the probe"
        );
        if self.outcome != Outcome::Unknown {
            ensure_eq!(self.cause.is_none(), self.passed());
        }
        let steps = [self.accept_ns, self.read_ns, self.reply_ns];
        ensure!(
            steps.iter().flatten().is_sorted(),
            "accept, read and reply are out of order"
        );
        Ok(())
    }
}

impl Histogram {
    /// Every recorded value, in order, once the encoding agrees with the figures beside it.
    pub fn values_ns(&self) -> Result<Vec<u64>> {
        let bytes = BASE64_STANDARD.decode(&self.hdr_base64)?;
        let decoded: hdrhistogram::Histogram<u64> = Deserializer::new()
            .deserialize(&mut bytes.as_slice())
            .map_err(|error| anyhow!("cannot decode {self:?}: {error:?}"))?;
        ensure_eq!(decoded.len(), self.count);
        for (quantile, stated_ns) in [(0.5, self.p50_ns), (0.99, self.p99_ns), (1.0, self.max_ns)] {
            let decoded_ns = decoded.value_at_quantile(quantile);
            ensure!(
                decoded_ns.abs_diff(stated_ns) <= stated_ns / 100,
                "quantile {quantile} decodes as {decoded_ns} in {self:?}"
            );
        }
        let buckets = decoded.iter_recorded();
        Ok(buckets
            .flat_map(|bucket| {
                (0..bucket.count_at_value()).map(move |_| bucket.value_iterated_to())
            })
            .collect())
    }
}
