//! Turns the monotonic times of events into wall time.

use std::time::{Duration, UNIX_EPOCH};

use crate::units::{MS, Time};

/// The two clocks run together, so a smaller difference comes from reading one after the other.
const STEP_NS: u64 = 50 * MS;

#[derive(Default)]
pub struct Clock {
    /// One instant by both clocks, the second as nanoseconds since 1970.
    reference: Option<(Time, u64)>,
}

/// Every `u64` of nanoseconds is a date that can be printed.
pub fn since_1970_ns(wall: &str) -> Option<u64> {
    let since = humantime::parse_rfc3339(wall)
        .ok()?
        .duration_since(UNIX_EPOCH)
        .ok()?;
    Some(u64::try_from(since.as_nanos()).unwrap_or(u64::MAX))
}

impl Clock {
    /// Follows only a step, so that wall times keep the order of events. Returns whether it did.
    pub fn set(&mut self, at: Time, wall: &str) -> bool {
        let is_step =
            |ns: &u64| self.reference.is_none() || self.wall_ns(at).abs_diff(*ns) > STEP_NS;
        let stepped = since_1970_ns(wall).filter(is_step);
        self.reference = stepped.map(|ns| (at, ns)).or(self.reference);
        stepped.is_some()
    }

    /// The instant of an RFC 3339 time in UTC.
    pub fn instant(&self, wall: &str) -> Option<Time> {
        let ((at, known_ns), ns) = (self.reference?, since_1970_ns(wall)?);
        Some(
            at.plus(ns.saturating_sub(known_ns))
                .minus(known_ns.saturating_sub(ns)),
        )
    }

    fn wall_ns(&self, time: Time) -> u64 {
        let (at, ns) = self.reference.unwrap_or_default();
        ns.saturating_add(time.since(at))
            .saturating_sub(at.since(time))
    }

    /// RFC 3339, in UTC.
    pub fn wall(&self, time: Time) -> String {
        let wall = UNIX_EPOCH + Duration::from_nanos(self.wall_ns(time));
        humantime::format_rfc3339_micros(wall).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::SECOND;

    #[test]
    fn it_follows_a_step_but_not_a_late_reading() {
        let mut clock = Clock::default();
        clock.set(Time(0), "2027-01-01T00:00:00Z");
        clock.set(Time(SECOND), "2027-01-01T00:00:01.004Z");
        assert_eq!(clock.wall(Time(2 * SECOND)), "2027-01-01T00:00:02.000000Z");
        clock.set(Time(3 * SECOND), "2026-06-01T00:00:00Z");
        assert_eq!(clock.wall(Time(4 * SECOND)), "2026-06-01T00:00:01.000000Z");
        assert_eq!(
            clock.instant("2026-05-31T23:59:59Z"),
            Some(Time(2 * SECOND))
        );
    }
}
