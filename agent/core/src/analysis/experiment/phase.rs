//! What was seen in one phase.

use std::collections::BTreeMap;

use crate::{
    analysis::histogram::Histogram,
    event::{Goal, Request},
    report::{Cause, Certainty, Culprit, Outcome, ProbeReport},
    units::{MS, Span, Time},
};

/// Readings of CPU use that a phase keeps; the last is always the latest.
const MAX_READINGS: usize = 8192;
/// A phase's usual length has at most this many, and they are a tick apart at least.
const READINGS_IN_A_PHASE: u64 = 512;
const TICK_NS: u64 = 50 * MS;

/// What an experiment needs of a probe.
pub struct Seen {
    pub at: Time,
    /// `None` if it never got far enough to say.
    pub endpoint: Option<String>,
    pub took_ns: u64,
    pub stalled_ns: u64,
    /// Until its reply, however late.
    pub replied_ns: Option<u64>,
    /// Until the latest that was seen of it.
    pub waited_ns: u64,
    pub deadline_ns: Option<u64>,
    pub failure: Option<Failure>,
}

#[derive(Clone, Copy)]
pub struct Failure {
    pub culprit: Culprit,
    /// The limit may explain it.
    pub throttled: bool,
    /// So may work that piled up, or a restart, under an earlier limit.
    pub may_be_left_over: bool,
    /// It waited for other requests that were running.
    pub is_behind_work: bool,
    pub is_of_a_start: bool,
    /// Its verdict is that it would have been late with no limit too.
    pub is_certain: bool,
    /// If it ran into somebody's deadline, after how long.
    pub after_ns: Option<u64>,
}

impl Seen {
    pub fn of(probe: &ProbeReport) -> Self {
        let cause = probe.cause.unwrap_or(Cause::Unknown);
        let is_measured = probe.certainty == Certainty::Measured;
        let has_its_own_cause = is_measured
            && !probe.throttling_contributed
            && !matches!(
                cause,
                Cause::Throttling | Cause::Unknown | Cause::Backlog | Cause::NotListening
            );
        let failure = Failure {
            culprit: Culprit {
                cause,
                is_measured,
                waited_for: probe.waited_for,
            },
            // Its path may go on under the next limit, so only the time until its result counts.
            throttled: !has_its_own_cause
                && (probe.is_much(probe.overlap_ns) || probe.throttling_contributed),
            may_be_left_over: !has_its_own_cause || probe.queued_behind_requests,
            is_behind_work: cause == Cause::Overloaded
                || (probe.queued_behind_requests && cause != Cause::Blocked),
            is_of_a_start: probe.recorded.is_of_a_start,
            is_certain: has_its_own_cause && probe.was_late(),
            after_ns: match probe.was_late() {
                true => Some(probe.allowed_ns()),
                false => (probe.throttling_contributed && cause == Cause::AppError)
                    .then_some(probe.duration_ns),
            },
        };
        Self {
            at: probe.at,
            endpoint: (!probe.kind_inferred).then(|| probe.endpoint()),
            took_ns: probe.duration_ns,
            stalled_ns: probe.overlap_ns,
            replied_ns: probe.reply_ns,
            waited_ns: (probe.duration_ns.max(probe.time.total_ns)).max(probe.read_ns.unwrap_or(0)),
            deadline_ns: (probe.deadline_ns)
                .or((probe.outcome == Outcome::Timeout).then_some(probe.duration_ns)),
            failure: probe.outcome.is_failure().then_some(failure),
        }
    }
}

#[derive(Default)]
pub struct RequestLog {
    pub latencies: Histogram,
    pub count: u64,
    /// How many requests those stand for, how many of these took longer than the goal allows, and
    /// how many of the late ones a stall held up.
    pub all: u64,
    pub late: u64,
    pub late_throttled: u64,
    /// A full accept queue kept some clients waiting, for a second or more, before they could be seen.
    pub overflowed: bool,
}

#[derive(Default)]
pub struct PhaseLog {
    pub start: Time,
    pub end: Option<Time>,
    /// When the next limit was asked for.
    pub left: Option<Time>,
    pub millicores: u64,
    /// It is at the highest limit, and may begin with the queue that a lower one left.
    pub follows_a_raise: bool,
    pub stalled_ns: u64,
    /// For how long its container was not running.
    pub down_ns: u64,
    pub requests: RequestLog,
    /// When the first request came that met the goal.
    pub first_in_time: Option<Time>,
    /// In order of start.
    probes: Vec<Seen>,
    /// The CPU time used since the start, by then. It goes on until the next limit is asked for.
    usage: Vec<(Time, u64)>,
}

impl PhaseLog {
    pub fn new(start: Time, millicores: u64, follows_a_raise: bool) -> Self {
        Self {
            start,
            millicores,
            follows_a_raise,
            usage: vec![(start, 0)],
            ..Self::default()
        }
    }

    pub fn add_probe(&mut self, probe: Seen) {
        // Its result came under two limits.
        if self
            .left
            .is_none_or(|left| probe.at.plus(probe.took_ns) <= left)
        {
            let place = self.probes.partition_point(|other| other.at <= probe.at);
            self.probes.insert(place, probe);
        }
    }

    /// After a raise, what comes before the first request in time is left over from the old limit.
    pub fn add_request(&mut self, request: &Request, stalled_ns: u64, goal: Option<Goal>) {
        let is_late = goal.is_some_and(|goal| request.latency_ns > goal.within_ns);
        if self.follows_a_raise && !is_late && self.first_in_time.is_none() {
            (self.first_in_time, self.requests) = (Some(request.start), RequestLog::default());
        }
        if self
            .first_in_time
            .is_none_or(|first| request.start >= first)
        {
            let requests = &mut self.requests;
            requests.latencies.record(request.latency_ns);
            requests.count += 1;
            let weight = u64::from(request.one_in.max(1));
            requests.all += weight;
            requests.late += weight * u64::from(is_late);
            requests.late_throttled += weight * u64::from(is_late && stalled_ns > 0);
        }
    }

    pub fn add_usage(&mut self, at: Time, more_ns: u64, usual_len_ns: u64) {
        let so_far_ns = self.usage.last().map_or(0, |(_, ns)| *ns);
        let gap_ns = TICK_NS.max(usual_len_ns / READINGS_IN_A_PHASE);
        if let [.., (before, _), (last, _)] = self.usage[..]
            && (last.since(before) < gap_ns || self.usage.len() == MAX_READINGS)
        {
            self.usage.pop();
        }
        self.usage.push((at, so_far_ns.saturating_add(more_ns)));
    }

    pub fn len_ns(&self) -> u64 {
        let read = self.usage.last().map(|(at, _)| *at);
        self.end.or(read).map_or(0, |end| end.since(self.start))
    }

    /// For how long its container ran.
    pub fn up_ns(&self) -> u64 {
        self.len_ns().saturating_sub(self.down_ns)
    }

    fn used_by(&self, time: Time) -> u64 {
        let after = self.usage.partition_point(|(at, _)| *at <= time);
        match (
            after.checked_sub(1).and_then(|it| self.usage.get(it)),
            self.usage.get(after),
        ) {
            (Some((from, before_ns)), Some((to, after_ns))) => {
                let share = time.since(*from) as f64 / to.since(*from).max(1) as f64;
                before_ns.saturating_add(((after_ns - before_ns) as f64 * share) as u64)
            }
            (last, _) => last.map_or(0, |(_, ns)| *ns),
        }
    }

    /// The CPU time used in as much of `span` as was read.
    pub fn used_in(&self, span: Span) -> u64 {
        self.used_by(span.end)
            .saturating_sub(self.used_by(span.start))
    }

    pub fn millicores_in(&self, span: Span) -> u64 {
        self.used_in(span).saturating_mul(1000) / span.len_ns().max(1)
    }

    /// The millicores that it used from `time` to the end.
    pub fn used_from(&self, time: Time) -> Option<u64> {
        let end = self.start.plus(self.len_ns());
        (time < end && self.usage.len() > 1).then(|| self.millicores_in(time.to(end)))
    }

    /// From `time` on, how long it was between two readings, and the CPU time used meanwhile.
    pub fn usage_from(&self, time: Time) -> impl Iterator<Item = (u64, u64)> {
        let pairs = self
            .usage
            .array_windows()
            .filter(move |[(from, _), _]| *from >= time);
        pairs.map(|[(from, before_ns), (to, after_ns)]| (to.since(*from), after_ns - before_ns))
    }

    /// The most CPU time by which it was ahead of `millicores` before `time`.
    pub fn beyond_ns(&self, millicores: u64, time: Time) -> u64 {
        let readings = self.usage.iter().take_while(|(at, _)| *at <= time);
        let usual_ns = |at: Time| (at.since(self.start) / 1000).saturating_mul(millicores);
        (readings
            .map(|(at, ns)| ns.saturating_sub(usual_ns(*at)))
            .max())
        .unwrap_or(0)
    }

    /// What it used in its second half, by when it has usually settled.
    pub fn used_late(&self) -> Option<u64> {
        self.used_from(self.start.plus(self.len_ns() / 2))
    }

    pub fn percentile_ns(&self, goal: Goal) -> Option<u64> {
        self.requests.latencies.at(goal.percentile / 100.0)
    }

    /// When the last of its endpoints first passed. `None` if one has only failed.
    pub fn caught_up(&self) -> Option<Time> {
        let (counted, _) = self.counted();
        let mut first = BTreeMap::new();
        for probe in counted {
            first.entry(&probe.endpoint).or_insert(probe);
        }
        let is_behind = |probe: &&Seen| probe.failure.is_some_and(|it| it.may_be_left_over);
        let last = first.values().map(|probe| probe.at).max();
        last.filter(|_| !first.values().any(is_behind))
    }

    /// The probes that count, and how many were left over: after a raise, an endpoint's failures
    /// before its first pass.
    pub fn counted(&self) -> (Vec<&Seen>, u64) {
        let mut first_pass = BTreeMap::new();
        for probe in self.passes() {
            first_pass.entry(&probe.endpoint).or_insert(probe.at);
            first_pass.entry(&None).or_insert(probe.at);
        }
        let is_left_over = |probe: &&Seen| {
            self.follows_a_raise
                && probe
                    .failure
                    .is_some_and(|failure| failure.may_be_left_over)
                && first_pass
                    .get(&probe.endpoint)
                    .is_some_and(|pass| probe.at < *pass)
        };
        let counted = Vec::from_iter(self.probes.iter().filter(|probe| !is_left_over(probe)));
        let left_over = self.probes.len() - counted.len();
        (counted, left_over as u64)
    }

    pub fn passes(&self) -> impl Iterator<Item = &Seen> {
        self.probes.iter().filter(|probe| probe.failure.is_none())
    }

    /// Of each endpoint.
    pub fn slowest_passes(&self) -> impl Iterator<Item = &Seen> {
        let mut passes = Vec::from_iter(self.passes());
        passes.sort_by_key(|it| (&it.endpoint, std::cmp::Reverse(it.took_ns)));
        passes.dedup_by_key(|it| &it.endpoint);
        passes.into_iter()
    }

    pub fn would_fail_anyway(&self) -> bool {
        self.failures().any(|(_, failure)| failure.is_certain)
    }

    pub fn failures(&self) -> impl Iterator<Item = (&Seen, Failure)> {
        let (counted, _) = self.counted();
        counted
            .into_iter()
            .filter_map(|probe| Some((probe, probe.failure?)))
    }
}
