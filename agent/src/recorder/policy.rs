//! Which of one pod's troubles become incidents, and when each is written. Pure.

use throttletrace_core::{
    event::Trigger,
    units::{SECOND, Time},
};

/// Further trouble prolongs an incident by up to this much.
const MAX_PROLONGED_NS: u64 = 300 * SECOND;
/// After an incident, trouble that is no graver is passed over: for the first of these, and then
/// twice as long each time, up to the second.
const HOLD_OFF_NS: (u64, u64) = (300 * SECOND, 3600 * SECOND);
/// A pod that has been well for this long starts afresh.
const CALM_NS: u64 = 1800 * SECOND;

/// An incident that is still being recorded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Open {
    pub since: Time,
    pub trigger: Trigger,
    until: Time,
    /// It is written at once and at each restart, so that a kill of the recorder loses little.
    is_unsaved: bool,
}

#[derive(Default)]
pub struct Policy {
    open: Option<Open>,
    last_trouble: Time,
    /// Of the incidents since it was last calm: the gravest trigger, and the last hold-off.
    gravest: Option<Trigger>,
    hold_off_ns: u64,
    held_until: Time,
}

impl Policy {
    pub fn open(&self) -> Option<Open> {
        self.open
    }

    /// `after_ns` is how long to go on recording.
    pub fn trouble(&mut self, trigger: Trigger, now: Time, after_ns: u64) {
        if now.since(self.last_trouble) >= CALM_NS {
            (self.gravest, self.hold_off_ns, self.held_until) = (None, 0, Time(0));
        }
        self.last_trouble = now;
        let until = now.plus(after_ns);
        if let Some(open) = &mut self.open {
            open.is_unsaved |= trigger == Trigger::Restart || trigger > open.trigger;
            open.trigger = open.trigger.max(trigger);
            open.until = until.min(open.since.plus(after_ns).plus(MAX_PROLONGED_NS));
        } else if now >= self.held_until || Some(trigger) > self.gravest {
            self.open = Some(Open {
                since: now,
                trigger,
                until,
                is_unsaved: true,
            });
        }
    }

    /// Ends the open incident early, as its pod or the recorder is going.
    pub fn cut_short(&mut self) {
        if let Some(open) = &mut self.open {
            open.until = Time(0);
        }
    }

    pub fn due(&self, now: Time) -> Option<Open> {
        self.open
            .filter(|open| open.is_unsaved || now >= open.until)
    }

    pub fn saved(&mut self, now: Time) {
        if let Some(open) = self.open.take_if(|open| now >= open.until) {
            let (least, most) = HOLD_OFF_NS;
            self.gravest = self.gravest.max(Some(open.trigger));
            self.hold_off_ns = (2 * self.hold_off_ns).clamp(least, most);
            self.held_until = now.plus(self.hold_off_ns);
        } else if let Some(open) = &mut self.open {
            open.is_unsaved = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// Each incident's start in seconds, with its last trigger and when it was last written.
    fn run(seconds: u64, trouble: impl Fn(u64) -> Option<Trigger>) -> Vec<(u64, (Trigger, u64))> {
        let (mut policy, mut written) = (Policy::default(), BTreeMap::new());
        for second in 0..seconds {
            let now = Time(second * SECOND);
            if let Some(trigger) = trouble(second) {
                policy.trouble(trigger, now, 60 * SECOND);
            }
            if let Some(open) = policy.due(now) {
                written.insert(open.since.0 / SECOND, (open.trigger, second));
                policy.saved(now);
            }
        }
        written.into_iter().collect()
    }

    #[test]
    fn failures_and_their_restart_are_one_incident() {
        let trouble = |second| match second {
            100 => Some(Trigger::ProbeFailures),
            135 => Some(Trigger::Restart),
            _ => None,
        };
        assert_eq!(run(101, trouble), [(100, (Trigger::ProbeFailures, 100))]);
        assert_eq!(run(150, trouble), [(100, (Trigger::Restart, 135))]);
        assert_eq!(run(999, trouble), [(100, (Trigger::Restart, 195))]);
    }

    #[test]
    fn a_day_of_crash_loop_is_about_one_incident_an_hour() {
        let incidents = run(86_400, |second| {
            (second % 30 == 0).then_some(Trigger::Restart)
        });
        assert!((20..=28).contains(&incidents.len()), "{incidents:?}");
    }

    #[test]
    fn a_first_restart_is_never_passed_over() {
        let incidents = run(600, |second| match second {
            0 | 100 => Some(Trigger::ProbeFailures),
            200 => Some(Trigger::Restart),
            _ => None,
        });
        let starts = Vec::from_iter(incidents.iter().map(|(start, _)| *start));
        assert_eq!(starts, [0, 200]);
    }

    #[test]
    fn after_a_calm_it_starts_afresh() {
        let is_troubled =
            |second: u64| second.is_multiple_of(30) && second < 9000 || second == 11_000;
        let incidents = run(12_000, |second| {
            is_troubled(second).then_some(Trigger::Restart)
        });
        assert_eq!(incidents.last().map(|(start, _)| *start), Some(11_000));
    }
}
