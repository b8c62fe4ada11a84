//! Counts a container's probes as kubelet does: failures in a row, and time spent unready.
//!
//! Probes come in any order. A timeout is told at its late reply, which may come minutes after the
//! probes that followed it.

use std::collections::{BTreeSet, VecDeque};

use super::outcome::allows;
use crate::{
    event::{Kind, ProbeRole},
    prober::LATEST_GIVE_UP_NS,
    report::{Outcome, ProbeReport},
    units::{SECOND, Span, Time},
};

/// For each container. Beyond this, a probe takes the place of the oldest of its series.
const MAX_ATTEMPTS: usize = 256;
/// Longer than any probe is followed.
pub const FOLLOWED_NS: u64 = 150 * SECOND;
/// kubelet's default grace period, and a little.
pub const USUAL_GRACE_NS: u64 = 31 * SECOND;

/// The probes that kubelet counts together, as far as they can be told apart.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Series {
    Of(ProbeRole),
    /// One that never connected has no path, and may be any probe of its port.
    At {
        port: Option<u16>,
        path: Option<String>,
        never_connected: bool,
    },
}

impl Series {
    fn of(probe: &ProbeReport) -> Self {
        probe.role.map_or_else(
            || Self::At {
                port: probe.address.map(|address| address.port()),
                path: probe.path.clone(),
                never_connected: probe.kind_inferred,
            },
            Self::Of,
        )
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::At {
                    port,
                    never_connected: a,
                    ..
                },
                Self::At {
                    port: others,
                    never_connected: b,
                    ..
                },
            ) if *a || *b => port == others,
            _ => self == other,
        }
    }
}

struct Attempt {
    span: Span,
    series: Series,
    /// Of a pass: each role that it may have had.
    passed_as: Vec<ProbeRole>,
    /// The least that its timer ran, and the timeout if that ended it.
    waited_ns: u64,
    timeout_ns: Option<u64>,
    failure: Option<Box<ProbeReport>>,
    in_a_row: u32,
}

impl Attempt {
    fn of(probe: &ProbeReport) -> Self {
        let failed = probe.outcome.is_failure();
        let roles = probe.candidates.iter().map(|spec| spec.role);
        let untimed_ns = probe.read_ns.filter(|_| probe.kind == Kind::Exec);
        let report = || ProbeReport {
            evidence: None,
            hops: Vec::new(),
            ..probe.clone()
        };
        Self {
            span: Span::new(probe.at, probe.duration_ns),
            series: Series::of(probe),
            passed_as: roles.filter(|_| !failed).collect(),
            waited_ns: probe.duration_ns.saturating_sub(untimed_ns.unwrap_or(0)),
            timeout_ns: (probe.deadline_ns).filter(|_| probe.outcome == Outcome::Timeout),
            failure: failed.then(|| Box::new(report())),
            in_a_row: 0,
        }
    }

    /// Whether they can be two runs of one probe. Two that share an endpoint differ in timeout.
    fn goes_with(&self, other: &Self) -> bool {
        match (&self.series, &other.series) {
            (Series::Of(one), Series::Of(another)) => one == another,
            (Series::Of(role), _) => other.passed_as.contains(role),
            (_, Series::Of(role)) => self.passed_as.contains(role),
            (one, another) if !one.overlaps(another) => false,
            _ => match (self.timeout_ns, other.timeout_ns) {
                (Some(one), Some(another)) => one.abs_diff(another) < LATEST_GIVE_UP_NS,
                (Some(ns), None) => allows(ns, other.waited_ns),
                (None, Some(ns)) => allows(ns, self.waited_ns),
                (None, None) => true,
            },
        }
    }
}

/// One probe's failures in a row.
pub struct Streak<'a> {
    /// In order; never empty.
    pub failures: Vec<&'a ProbeReport>,
    pub last: &'a ProbeReport,
    pub follows_a_pass: bool,
}

/// A container's latest attempts, in order of start.
#[derive(Default)]
pub struct Streaks(VecDeque<Attempt>);

fn counts(probe: &ProbeReport) -> bool {
    probe.outcome != Outcome::Unknown && !probe.other_client && !probe.during_restart
}

impl Streaks {
    /// Returns the probe's failures in a row, itself included.
    pub fn add(&mut self, probe: &ProbeReport) -> u32 {
        if !counts(probe) {
            return 0;
        }
        let attempt = Attempt::of(probe);
        self.make_room(&attempt);
        let place = self.0.partition_point(|it| it.span.start <= probe.at);
        self.0.insert(place, attempt);
        for index in place..self.0.len() {
            if self.0[index].failure.is_some() {
                let before = self.before(index).map_or(0, |it| self.0[it].in_a_row);
                self.0[index].in_a_row = before.saturating_add(1);
            }
        }
        self.0[place].in_a_row
    }

    fn make_room(&mut self, new: &Attempt) {
        // No streak reaches back past a pass, and no probe is still to be told of that time.
        if new.failure.is_none() {
            let settled = new.span.start.minus(FOLLOWED_NS);
            (self.0).retain(|old| old.span.start >= settled || !old.series.overlaps(&new.series));
        }
        if self.0.len() == MAX_ATTEMPTS {
            let oldest = self.0.iter().position(|old| old.series == new.series);
            self.0.remove(oldest.unwrap_or(0));
        }
    }

    /// The place of the same probe's attempt before this one.
    fn before(&self, index: usize) -> Option<usize> {
        (self.0.range(..index)).rposition(|it| it.goes_with(&self.0[index]))
    }

    pub fn first_start(&self) -> Option<Time> {
        self.0.front().map(|it| it.span.start)
    }

    /// If a probe that was added is one of `threshold` or more failures in a row: when kubelet had
    /// counted both it and that many.
    pub fn reached(&self, probe: &ProbeReport, threshold: u32) -> Option<Time> {
        let own = Some(Attempt::of(probe)).filter(|_| counts(probe))?;
        let from_it = (self.0.iter()).filter(|it| it.span.start >= probe.at && it.goes_with(&own));
        let mut failures = from_it.take_while(|it| own.failure.is_some() && it.failure.is_some());
        let last = failures.find(|it| it.in_a_row >= threshold)?;
        Some(last.span.end.max(own.span.end))
    }

    /// Those that may explain a stop at `time`: of each series, the failures that it ended with.
    pub fn at(&self, time: Time) -> Vec<Streak<'_>> {
        let ended = (self.0.iter().enumerate()).filter(|(_, it)| it.span.end <= time);
        let mut seen = BTreeSet::new();
        let latest = (ended.clone().rev())
            .filter(|(_, it)| seen.insert((&it.series, it.timeout_ns.map(|ns| ns / SECOND))));
        let streaks = latest.filter_map(|(index, attempt)| {
            let last = attempt.failure.as_deref()?;
            let mut later = ended
                .clone()
                .filter(|(other, it)| *other > index && it.goes_with(attempt));
            // kubelet runs a probe no more once it has decided to kill, so later ones are another's.
            let has_killed = last.role != Some(ProbeRole::Readiness)
                && (last.failure_threshold).is_some_and(|most| attempt.in_a_row >= most);
            let is_recent = time.since(attempt.span.end) < USUAL_GRACE_NS;
            let is_over =
                later.any(|(_, it)| it.series == attempt.series || !(has_killed || is_recent));
            (!is_over).then(|| self.ending_with(index, last))
        });
        streaks.collect()
    }

    fn ending_with<'a>(&'a self, index: usize, last: &'a ProbeReport) -> Streak<'a> {
        let mut earlier = std::iter::successors(Some(index), |it| self.before(*it)).peekable();
        let failure = |index: usize| self.0[index].failure.as_deref();
        let mut failures = Vec::from_iter(std::iter::from_fn(|| {
            earlier
                .next_if(|it| failure(*it).is_some())
                .and_then(failure)
        }));
        failures.reverse();
        Streak {
            failures,
            last,
            follows_a_pass: earlier.peek().is_some(),
        }
    }
}

/// Whether a probe that can kill went on, after exec timeouts, well past where kubelet would have
/// stopped. With the feature gate ExecProbeTimeout off, kubelet discards those results.
pub fn outlived_its_threshold(probe: &ProbeReport, failures_in_a_row: usize) -> bool {
    (probe.kind, probe.outcome) == (Kind::Exec, Outcome::Timeout)
        && probe.role.is_some_and(|role| role != ProbeRole::Readiness)
        && (probe.failure_threshold).is_some_and(|most| failures_in_a_row > most as usize + 1)
}

/// The same for a whole streak, unless its other failures are enough for a kill.
pub fn was_not_enforced(failures: &[&ProbeReport]) -> bool {
    let counted = failures.iter().filter(|it| it.outcome != Outcome::Timeout);
    let counted = counted.count() as u32;
    (failures.iter()).any(|it| {
        outlived_its_threshold(it, failures.len()) && Some(counted) < it.failure_threshold
    })
}

/// Within `life`, by the readiness probes among `probes`. A new container starts unready.
pub fn unready_ns(probes: &[&ProbeReport], life: Span, is_new: bool) -> Option<u64> {
    let is_known = |probe: &ProbeReport| probe.role == Some(ProbeRole::Readiness);
    let mut counted = probes.iter().filter(|probe| counts(probe));
    counted.clone().find(|probe| is_known(probe))?;
    let (mut unready_since, mut passes, mut total_ns) = (is_new.then_some(life.start), 0u32, 0u64);
    for probe in counted.by_ref() {
        let failed = probe.outcome.is_failure();
        let spec = (probe.candidates.iter()).find(|spec| spec.role == ProbeRole::Readiness);
        // A pass that may have been another probe's would have passed this one too.
        let Some(spec) = spec.filter(|_| is_known(probe) || !failed) else {
            continue;
        };
        let result = probe.at.plus(probe.duration_ns).min(life.end);
        passes = if failed { 0 } else { passes.saturating_add(1) };
        if probe.failures_in_a_row >= spec.failure_threshold.max(1) {
            unready_since.get_or_insert(result);
        } else if passes >= spec.success_threshold.max(1) {
            total_ns = total_ns
                .saturating_add(unready_since.take().map_or(0, |since| result.since(since)));
        }
    }
    Some(total_ns.saturating_add(unready_since.map_or(0, |since| life.end.since(since))))
}
