//! Counts a container's probes as kubelet does: failures in a row, and time spent unready.

use std::collections::BTreeMap;

use crate::{
    event::{Kind, ProbeRole},
    report::{Outcome, ProbeReport},
    units::{Span, Time},
};

/// The probes that kubelet counts together, as far as they can be told apart.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Series<Path> {
    role: Option<ProbeRole>,
    port: Option<u16>,
    path: Option<Path>,
    never_connected: bool,
}

impl<'a> Series<&'a str> {
    pub fn of(probe: &'a ProbeReport) -> Self {
        let unnamed = probe.role.is_none().then_some(probe);
        Self {
            role: probe.role,
            port: unnamed.and_then(|probe| Some(probe.address?.port())),
            path: unnamed.and_then(|probe| probe.path.as_deref()),
            never_connected: unnamed.is_some_and(|probe| probe.kind_inferred),
        }
    }

    pub fn owned(&self) -> Series<String> {
        Series {
            role: self.role,
            port: self.port,
            path: self.path.map(String::from),
            never_connected: self.never_connected,
        }
    }

    /// What is the same for every probe that is numbered with it.
    pub fn key(&self) -> (Option<ProbeRole>, Option<u16>, Option<&'a str>) {
        (self.role, self.port, self.path)
    }
}

impl<Path: AsRef<str>> Series<Path> {
    /// One that never connected has no path, and may belong to any series on its port.
    pub fn belongs_to(&self, other: &Series<&str>) -> bool {
        (self.role, self.port) == (other.role, other.port)
            && (self.path.as_ref().map(Path::as_ref) == other.path
                || self.never_connected
                || other.never_connected)
    }
}

pub fn counts(probe: &ProbeReport) -> bool {
    probe.outcome != Outcome::Unknown && !probe.other_client
}

/// The failures in a row that end with `last`, and whether a pass was seen before them.
///
/// `probes` are in order of start.
pub fn streak<'a>(
    probes: impl DoubleEndedIterator<Item = &'a ProbeReport>,
    last: &ProbeReport,
) -> (Vec<&'a ProbeReport>, bool) {
    let series = Series::of(last);
    let mut earlier = probes
        .rev()
        .filter(|probe| probe.at <= last.at && counts(probe))
        .filter(|probe| Series::of(probe).belongs_to(&series))
        .peekable();
    let mut failures: Vec<_> =
        std::iter::from_fn(|| earlier.next_if(|probe| probe.outcome.is_failure())).collect();
    failures.reverse();
    (failures, earlier.peek().is_some())
}

/// Whether a probe that can kill went on, after exec timeouts, well past where kubelet would have
/// stopped. With the feature gate ExecProbeTimeout off, kubelet discards those results.
pub fn outlived_its_threshold(probe: &ProbeReport, failures_in_a_row: usize) -> bool {
    (probe.kind, probe.outcome) == (Kind::Exec, Outcome::Timeout)
        && probe.role.is_some_and(|role| role != ProbeRole::Readiness)
        && (probe.failure_threshold).is_some_and(|most| failures_in_a_row > most as usize + 1)
}

/// The same for a whole run, unless its other failures are enough for a kill.
pub fn was_not_enforced(failures: &[&ProbeReport]) -> bool {
    let counted = failures.iter().filter(|it| it.outcome != Outcome::Timeout);
    let counted = counted.count() as u32;
    (failures.iter()).any(|it| {
        outlived_its_threshold(it, failures.len()) && Some(counted) < it.failure_threshold
    })
}

/// The last probe of each series that started before `time`.
pub fn latest<'a>(
    probes: impl Iterator<Item = &'a ProbeReport>,
    time: Time,
) -> Vec<&'a ProbeReport> {
    let before = probes.filter(|probe| counts(probe) && probe.at.plus(probe.duration_ns) <= time);
    before
        .map(|probe| (Series::of(probe).key(), probe))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

/// Numbers the failures of one container's probes, which are in order of start.
pub fn number(probes: &mut [&mut ProbeReport]) {
    let mut runs = BTreeMap::new();
    for probe in probes.iter_mut().filter(|probe| counts(probe)) {
        let (role, port, path) = Series::of(probe).key();
        let run: &mut u32 = runs
            .entry((role, port, path.map(String::from)))
            .or_default();
        *run = if probe.outcome.is_failure() {
            run.saturating_add(1)
        } else {
            0
        };
        probe.failures_in_a_row = *run;
    }
}

/// Within `life`, by the readiness probes among `probes`. A new container starts unready.
pub fn unready_ns(probes: &[&ProbeReport], life: Span, is_new: bool) -> Option<u64> {
    let mut readiness = probes
        .iter()
        .filter(|probe| probe.role == Some(ProbeRole::Readiness) && counts(probe))
        .peekable();
    readiness.peek()?;
    let (mut unready_since, mut passes, mut total_ns) = (is_new.then_some(life.start), 0u32, 0u64);
    for probe in readiness {
        let (spec, result) = (
            probe.candidates.first()?,
            probe.at.plus(probe.duration_ns).min(life.end),
        );
        passes = if probe.outcome.is_failure() {
            0
        } else {
            passes.saturating_add(1)
        };
        if probe.failures_in_a_row >= spec.failure_threshold.max(1) {
            unready_since.get_or_insert(result);
        } else if passes >= spec.success_threshold.max(1) {
            total_ns = total_ns
                .saturating_add(unready_since.take().map_or(0, |since| result.since(since)));
        }
    }
    Some(total_ns.saturating_add(unready_since.map_or(0, |since| life.end.since(since))))
}
