//! Holds verdicts to the prober's record. Pure.

use std::iter::Sum;

use serde::{Deserialize, Serialize};
use throttletrace_tests::report::{Certainty, Outcome};

use crate::record::Record;
use crate::scenario::{Group, Truth};
use crate::verdicts::{Verdict, blames_throttling};

/// The threshold of the usual CPUThrottlingHigh alert.
pub const ALERT_PERCENT: u64 = 25;

/// How far the product's start of a probe may be from the prober's: half the shortest period.
const SAME_PROBE_NS: u128 = 500_000_000;

/// Counts of probes.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Score {
    /// By the prober's count.
    pub failed: u32,
    /// Failed, but not by the report.
    pub missed: u32,
    /// Failed by the report alone. These count as wrong too.
    pub invented: u32,
    pub right_measured: u32,
    pub right_suspected: u32,
    pub wrong_suspected: u32,
    pub wrong_measured: u32,
    pub throttled_timeouts: u32,
    /// Of `throttled_timeouts`.
    pub attributed: u32,
    /// Right on the one question that the simple rules answer: was it throttling?
    pub right_by_us: u32,
    pub right_by_periods: u32,
    pub right_by_overlap: u32,
}

impl Score {
    pub fn right(&self) -> u32 {
        self.right_measured + self.right_suspected
    }

    pub fn miscounted(&self) -> u32 {
        self.missed + self.invented
    }

    pub fn is_worse_than(&self, other: &Self) -> bool {
        self.right() < other.right()
            || self.right_measured < other.right_measured
            || self.attributed < other.attributed
            || self.wrong_measured > other.wrong_measured
            || self.miscounted() > other.miscounted()
    }

    fn count(&mut self, verdict: &Verdict, right: bool) {
        *match (right, verdict.certainty) {
            (true, Certainty::Measured) => &mut self.right_measured,
            (true, Certainty::Suspected) => &mut self.right_suspected,
            (false, Certainty::Suspected) => &mut self.wrong_suspected,
            (false, Certainty::Measured) => &mut self.wrong_measured,
        } += 1;
    }
}

impl Sum for Score {
    fn sum<I: Iterator<Item = Self>>(scores: I) -> Self {
        scores.fold(Self::default(), |a, b| Self {
            failed: a.failed + b.failed,
            missed: a.missed + b.missed,
            invented: a.invented + b.invented,
            right_measured: a.right_measured + b.right_measured,
            right_suspected: a.right_suspected + b.right_suspected,
            wrong_suspected: a.wrong_suspected + b.wrong_suspected,
            wrong_measured: a.wrong_measured + b.wrong_measured,
            throttled_timeouts: a.throttled_timeouts + b.throttled_timeouts,
            attributed: a.attributed + b.attributed,
            right_by_us: a.right_by_us + b.right_by_us,
            right_by_periods: a.right_by_periods + b.right_by_periods,
            right_by_overlap: a.right_by_overlap + b.right_by_overlap,
        })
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
    pub fn new(record: Record, verdicts: &[Verdict]) -> Self {
        let (cause, by_limit) = match record.truth {
            Truth::Limit(cause) => (Some(cause), true),
            Truth::Other(cause) => (Some(cause), false),
            Truth::Harmless => (None, false),
        };
        let (mut score, mut shortfalls) = (Score::default(), Vec::new());
        let mut unclaimed = Vec::from_iter(verdicts.iter().filter(|found| found.is_failure()));
        for attempt in record.limited.iter().filter(|attempt| attempt.failed()) {
            let same = |found: &&Verdict| {
                found
                    .start
                    .as_nanosecond()
                    .abs_diff(attempt.start_ns.into())
                    < SAME_PROBE_NS
            };
            let throttled_timeout = by_limit && attempt.outcome == Outcome::Timeout;
            score.failed += 1;
            score.throttled_timeouts += u32::from(throttled_timeout);
            score.right_by_periods +=
                u32::from((record.throttled_percent > ALERT_PERCENT) == by_limit);
            if let Some(found) = verdicts.iter().find(same) {
                score.right_by_overlap += u32::from((found.overlap_ns > 0) == by_limit);
            }
            let Some(index) = unclaimed.iter().position(same) else {
                score.missed += 1;
                shortfalls.push("not reported as failed".into());
                continue;
            };
            let verdict = unclaimed.remove(index);
            let (right, blames) = (verdict.cause == cause, blames_throttling(verdict));
            score.count(verdict, right);
            score.attributed += u32::from(throttled_timeout && blames);
            score.right_by_us += u32::from(blames == by_limit);
            if !right || verdict.certainty == Certainty::Suspected || blames != by_limit {
                shortfalls.push(verdict.to_string());
            }
        }
        for verdict in unclaimed {
            score.invented += 1;
            score.count(verdict, false);
            shortfalls.push(format!("a failure that the prober did not have: {verdict}"));
        }
        Self {
            record,
            score,
            shortfalls,
        }
    }

    /// Whether it has a wrong `measured` verdict that is not the documented limit.
    pub fn misleads(&self) -> bool {
        self.score.wrong_measured > 0 && self.record.group != Group::WallClockSpin
    }

    /// Heavily throttled, but failing for another reason.
    pub fn is_decoy(&self) -> bool {
        matches!(self.record.truth, Truth::Other(_))
            && self.record.throttled_percent > 2 * ALERT_PERCENT
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::record::Attempt;
    use crate::verdicts::Cause;

    /// Probes that time out at seconds 10 and 13, in a throttled pod.
    fn score(truth: Truth, verdicts: &[Verdict]) -> Scored {
        let timeout = |second: i64| Attempt {
            start_ns: second * 1_000_000_000,
            outcome: Outcome::Timeout,
        };
        let record = Record {
            name: "story".into(),
            group: Group::Main,
            truth,
            throttled_percent: 90,
            limited: vec![timeout(10), timeout(13)],
            unlimited: Vec::new(),
        };
        Scored::new(record, verdicts)
    }

    fn verdict(second: i64, cause: Cause, certainty: Certainty) -> Verdict {
        Verdict {
            start: Timestamp::constant(second, 0),
            outcome: Outcome::Timeout,
            cause: Some(cause),
            certainty,
            overlap_ns: 1,
            ..Verdict::default()
        }
    }

    #[test]
    fn a_decoy_fools_both_rules_and_only_a_measured_mistake_misleads() {
        let right = verdict(10, Cause::Blocked, Certainty::Measured);
        for (certainty, misleads) in [(Certainty::Suspected, false), (Certainty::Measured, true)] {
            let verdicts = [right.clone(), verdict(13, Cause::Throttling, certainty)];
            let scored = score(Truth::Other(Cause::Blocked), &verdicts);
            let Score {
                right_by_us,
                right_by_periods,
                right_by_overlap,
                ..
            } = scored.score;
            assert_eq!((right_by_us, right_by_periods, right_by_overlap), (1, 0, 0));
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
}
