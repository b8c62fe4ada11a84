//! Holds verdicts to the prober's record. Pure.

use std::iter::Sum;

use serde::{Deserialize, Serialize};
use throttletrace_tests::clock::MS;
use throttletrace_tests::report::{Cause, Certainty, Outcome, Probe, WithoutLimit};

use crate::record::{Attempt, Record};
use crate::scenario::Truth;

/// The threshold of the usual CPUThrottlingHigh alert.
pub const ALERT_PERCENT: u64 = 25;

/// How far the product's start of a probe may be from the prober's: half the shortest period.
const SAME_PROBE_NS: u128 = 500_000_000;

macro_rules! counts {
    ($($(#[$about:meta])* $name:ident,)*) => {
        /// Counts of probes.
        #[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
        #[serde(default)]
        pub struct Score {
            $($(#[$about])* pub $name: u32,)*
        }

        impl Sum for Score {
            fn sum<I: Iterator<Item = Self>>(scores: I) -> Self {
                scores.fold(Self::default(), |a, b| Self { $($name: a.$name + b.$name,)* })
            }
        }
    };
}

counts! {
    /// By the prober's count.
    failed,
    /// Failed, but not by the report. One that it says passed counts as wrong too.
    missed,
    /// Failed by the report alone. These count as wrong too.
    invented,
    /// Passed, and absent from the report.
    unseen,
    right_measured,
    right_suspected,
    cannot_tell,
    wrong_suspected,
    wrong_measured,
    throttled_timeouts,
    /// Of `throttled_timeouts`.
    attributed,
    /// Failed, as they do with no limit.
    other_causes,
    /// Of `other_causes`: put down to throttling, if only as a suspicion.
    false_blames,
    /// Right on the one question that the simple rules answer: was it throttling?
    right_by_us,
    right_by_periods,
    right_by_overlap,
    /// With a `without_limit` that the second run can check.
    intervals,
    intervals_right,
    /// In a scenario that says what they waited for.
    waits,
    waits_named,
}

impl Score {
    pub fn right(&self) -> u32 {
        self.right_measured + self.right_suspected
    }

    pub fn wrong(&self) -> u32 {
        self.wrong_measured + self.wrong_suspected
    }

    /// Whether anything that was right in `before` no longer is.
    pub fn falls_short_of(&self, before: &Self) -> bool {
        self.wrong() > before.wrong()
            || self.wrong_measured > before.wrong_measured
            || self.miscounted() > before.miscounted()
            || self.right() < before.right()
            || self.right_measured < before.right_measured
            || self.waits_named < before.waits_named
            || self.intervals - self.intervals_right > before.intervals - before.intervals_right
    }

    pub fn miscounted(&self) -> u32 {
        self.missed + self.invented + self.unseen
    }

    fn count(&mut self, verdict: &Probe, right: bool) {
        let undecided =
            verdict.outcome == Outcome::Unknown || verdict.cause == Some(Cause::Unknown);
        *match (right, verdict.certainty) {
            (true, Certainty::Measured) => &mut self.right_measured,
            (true, Certainty::Suspected) => &mut self.right_suspected,
            (false, _) if undecided => &mut self.cannot_tell,
            (false, Certainty::Suspected) => &mut self.wrong_suspected,
            (false, Certainty::Measured) => &mut self.wrong_measured,
        } += 1;
    }
}

#[derive(Clone, Debug)]
pub struct Scored {
    pub record: Record,
    pub score: Score,
    /// What the report said wherever it fell short of the right cause as `measured`.
    pub shortfalls: Vec<String>,
}

impl Scored {
    pub fn new(record: Record, verdicts: &[Probe]) -> Self {
        let attempts = record.limited.clone();
        let mut scored = Self {
            record,
            score: Score::default(),
            shortfalls: Vec::new(),
        };
        let mut unclaimed = Vec::from_iter(verdicts);
        for attempt in &attempts {
            let same = |found: &Probe| {
                let mut apart_ns = found.start.as_nanosecond() - i128::from(attempt.start_ns);
                // An exec can be throttled before its command starts, and the prober's timer with it.
                if let Some(took_ns) = attempt.took_ns.filter(|_| found.kind == "exec") {
                    apart_ns += i128::from(found.duration_ns) - i128::from(took_ns);
                }
                apart_ns.unsigned_abs() < SAME_PROBE_NS
            };
            // A sidecar's own probe of the app starts at the same time, and may have passed.
            let agreeing = (unclaimed.iter())
                .position(|found| same(found) && found.is_failure() == attempt.failed());
            let index = agreeing.or_else(|| unclaimed.iter().position(|found| same(found)));
            match (attempt.failed(), index.map(|index| unclaimed.remove(index))) {
                (true, verdict) => scored.add_failure(attempt, verdict),
                (false, Some(verdict)) => scored.add_pass(verdict),
                (false, None) => {
                    scored.score.unseen += 1;
                    scored.shortfalls.push("a pass is not in the report".into());
                }
            }
        }
        (unclaimed.into_iter()).for_each(|verdict| scored.add_pass(verdict));
        scored
    }

    /// For a verdict on anything but a probe that failed.
    fn add_pass(&mut self, verdict: &Probe) {
        if verdict.is_failure() {
            self.score.invented += 1;
            self.score.count(verdict, false);
            let words = describe(verdict);
            (self.shortfalls).push(format!("a failure that the prober did not have: {words}"));
        }
    }

    fn add_failure(&mut self, attempt: &Attempt, verdict: Option<&Probe>) {
        let Self {
            record,
            score,
            shortfalls,
        } = self;
        let by_limit = record.truth.is_limit();
        let throttled_timeout = by_limit && attempt.outcome == Outcome::Timeout;
        let names_a_wait = record.wait.is_some() || record.queued_behind_requests;
        score.failed += 1;
        score.throttled_timeouts += u32::from(throttled_timeout);
        score.other_causes += u32::from(!by_limit);
        score.waits += u32::from(names_a_wait);
        score.right_by_periods += u32::from((record.throttled_percent > ALERT_PERCENT) == by_limit);
        score.missed += u32::from(!verdict.is_some_and(Probe::is_failure));
        let Some(verdict) = verdict else {
            return shortfalls.push("not in the report".into());
        };
        score.right_by_overlap += u32::from((verdict.overlap_ns > 0) == by_limit);

        let (blames, same_cause) = (
            blames_throttling(verdict),
            verdict.cause == record.truth.cause(),
        );
        let right = verdict.outcome == attempt.outcome && same_cause && blames == by_limit;
        let answers = verdict.is_failure() && (same_cause || verdict.cause != Some(Cause::Unknown));
        score.count(verdict, right);
        score.attributed += u32::from(throttled_timeout && blames);
        score.false_blames += u32::from(!by_limit && blames);
        score.right_by_us += u32::from(answers && blames == by_limit);

        let waited_for = verdict.waited_for.as_ref().map(|wait| wait.kind);
        let named = record.wait.is_none_or(|wait| waited_for == Some(wait))
            && verdict.queued_behind_requests == record.queued_behind_requests;
        score.waits_named += u32::from(names_a_wait && named);
        let holds =
            (verdict.without_limit).and_then(|interval| contains(interval, &record.unlimited));
        score.intervals += u32::from(holds.is_some());
        score.intervals_right += u32::from(holds == Some(true));

        let faults = [
            (!right || verdict.certainty == Certainty::Suspected, ""),
            (names_a_wait && !named, "the wait is not named: "),
            (holds == Some(false), "the interval is wrong: "),
        ];
        if let Some((_, fault)) = faults.iter().find(|(found, _)| *found) {
            shortfalls.push(format!("{fault}{}", describe(verdict)));
        }
    }

    /// Whether most failed probes have the right cause, and none is wrong for certain.
    pub fn has_the_cause(&self) -> bool {
        2 * self.score.right() > self.score.failed && !self.misleads()
    }

    pub fn misleads(&self) -> bool {
        self.score.wrong_measured > 0
    }

    /// Heavily throttled, but failing for another reason.
    pub fn is_decoy(&self) -> bool {
        matches!(self.record.truth, Truth::Other(_))
            && self.record.throttled_percent > 2 * ALERT_PERCENT
    }
}

/// A full queue, a closed port or an error keeps its own cause, and a flag says what led to it.
fn blames_throttling(verdict: &Probe) -> bool {
    verdict.cause == Some(Cause::Throttling) || verdict.throttling_contributed
}

/// Whether the median probe of the run with no limit is in the interval, give or take half and
/// 100 ms. `None` where it could not have been outside: one that timed out would have taken longer,
/// so only a most can be wrong about it, and with no most only a least of over 100 ms can be.
fn contains(interval: WithoutLimit, unlimited: &[Attempt]) -> Option<bool> {
    let mut attempts = unlimited.to_vec();
    attempts.sort_by_key(|attempt| attempt.took_ns);
    let median = attempts.get(attempts.len() / 2)?;
    let (took_ns, widen) = (median.took_ns?, |ns: u64| ns + ns / 2 + 100 * MS);
    let tests_the_least = median.outcome != Outcome::Timeout && interval.least_ns > widen(0);
    let checks = [
        tests_the_least.then(|| interval.least_ns <= widen(took_ns)),
        (interval.most_ns).map(|most_ns| took_ns <= widen(most_ns)),
    ];
    checks.into_iter().flatten().reduce(|a, b| a && b)
}

fn describe(verdict: &Probe) -> String {
    let mut words = vec![format!("{:?}", verdict.outcome).to_lowercase()];
    words.extend(verdict.cause.map(|cause| cause.to_string()));
    words.push(match verdict.certainty {
        Certainty::Measured => "measured".into(),
        Certainty::Suspected => format!("suspected ({})", verdict.doubts.join(", ")),
    });
    let evidence = verdict.evidence.as_deref().unwrap_or_default();
    format!("{}. {evidence}", words.join(", "))
        .trim_end()
        .into()
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn attempt(second: i64, outcome: Outcome, took_ms: u64) -> Attempt {
        Attempt {
            start_ns: second * 1_000_000_000,
            outcome,
            took_ns: Some(took_ms * MS),
        }
    }

    /// Probes that time out at seconds 10 and 13, in a throttled pod.
    fn score(truth: Truth, verdicts: &[Probe]) -> Scored {
        let record = Record {
            name: "story".into(),
            groups: Vec::new(),
            truth,
            wait: None,
            queued_behind_requests: false,
            throttled_percent: 90,
            limited: [10, 13]
                .map(|second| attempt(second, Outcome::Timeout, 1000))
                .into(),
            unlimited: Vec::new(),
        };
        Scored::new(record, verdicts)
    }

    fn verdict(second: i64, cause: Cause, certainty: Certainty) -> Probe {
        Probe {
            start: Timestamp::constant(second, 0),
            outcome: Outcome::Timeout,
            cause: Some(cause),
            certainty,
            overlap_ns: 1,
            ..Probe::default()
        }
    }

    #[test]
    fn a_decoy_fools_both_rules_and_only_a_measured_mistake_misleads() {
        let right = verdict(10, Cause::Blocked, Certainty::Measured);
        for (certainty, misleads) in [(Certainty::Suspected, false), (Certainty::Measured, true)] {
            let verdicts = [right.clone(), verdict(13, Cause::Throttling, certainty)];
            let scored = score(Truth::Other(Cause::Blocked), &verdicts);
            let score = scored.score;
            assert_eq!(
                (
                    score.right_by_us,
                    score.right_by_periods,
                    score.right_by_overlap
                ),
                (1, 0, 0)
            );
            assert_eq!((score.false_blames, score.other_causes), (1, 2));
            assert_eq!(scored.misleads(), misleads);
        }
    }

    #[test]
    fn a_duplicate_does_not_make_up_for_a_missed_probe() {
        let found = verdict(10, Cause::Throttling, Certainty::Measured);
        let scored = score(Truth::Limit(Cause::Throttling), &[found.clone(), found]);
        assert_eq!((scored.score.missed, scored.score.invented), (1, 1));
        assert_eq!(
            (scored.score.attributed, scored.score.throttled_timeouts),
            (1, 2)
        );
        assert!(scored.misleads());
    }

    #[test]
    fn cannot_tell_is_neither_wrong_nor_an_answer() {
        let verdicts = [10, 13].map(|second| verdict(second, Cause::Unknown, Certainty::Measured));
        let score = score(Truth::Other(Cause::Blocked), &verdicts).score;
        assert_eq!(
            (score.cannot_tell, score.wrong(), score.right_by_us),
            (2, 0, 0)
        );
    }

    #[test]
    fn a_failure_that_is_reported_as_a_pass_misleads() {
        let pass = Probe {
            outcome: Outcome::Ok,
            cause: None,
            ..verdict(10, Cause::Blocked, Certainty::Measured)
        };
        let scored = score(Truth::Other(Cause::Blocked), &[pass]);
        assert_eq!((scored.score.missed, scored.score.wrong_measured), (2, 1));
    }

    #[test]
    fn a_full_queue_is_right_only_with_the_right_blame() {
        let verdicts = [(10, true), (13, false)].map(|(second, throttling_contributed)| Probe {
            throttling_contributed,
            evidence: Some("It was throttled.".into()),
            ..verdict(second, Cause::Backlog, Certainty::Measured)
        });
        for truth in [Truth::Limit(Cause::Backlog), Truth::Other(Cause::Backlog)] {
            let score = score(truth, &verdicts).score;
            assert_eq!((score.right_measured, score.wrong_measured), (1, 1));
        }
    }

    #[test]
    fn an_interval_is_held_to_the_run_with_no_limit() {
        for (least_ms, most_ms, outcome, took_ms, right) in [
            (60, Some(180), Outcome::Ok, 200, Some(true)),
            (60, Some(180), Outcome::Ok, 400, Some(false)),
            (1300, None, Outcome::Ok, 200, Some(false)),
            (60, Some(180), Outcome::Timeout, 1000, Some(false)),
            (3000, None, Outcome::Timeout, 1000, None),
            (60, None, Outcome::Ok, 200, None),
        ] {
            let interval = WithoutLimit {
                least_ns: least_ms * MS,
                most_ns: most_ms.map(|ms| ms * MS),
            };
            let found = contains(interval, &[attempt(0, outcome, took_ms)]);
            assert_eq!(found, right, "{interval:?} and {took_ms} ms");
        }
    }
}
