//! Turns the monotonic times of events into wall time, by the nearest tick.

use std::time::{Duration, UNIX_EPOCH};

use crate::units::Time;

#[derive(Default)]
pub struct Clock {
    at: Time,
    wall: String,
}

impl Clock {
    pub fn set(&mut self, at: Time, wall: String) {
        *self = Self { at, wall };
    }

    /// The instant of an RFC 3339 time in UTC.
    pub fn instant(&self, wall: &str) -> Option<Time> {
        let ns = |duration: Duration| u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        let (then, now) = (
            humantime::parse_rfc3339(wall).ok()?,
            humantime::parse_rfc3339(&self.wall).ok()?,
        );
        Some(then.duration_since(now).map_or_else(
            |earlier| self.at.minus(ns(earlier.duration())),
            |later| self.at.plus(ns(later)),
        ))
    }

    /// RFC 3339, in UTC.
    pub fn wall(&self, time: Time) -> String {
        let wall = humantime::parse_rfc3339(&self.wall)
            .ok()
            .and_then(|wall| wall.duration_since(UNIX_EPOCH).ok());
        let ns = wall.map_or(0, |wall| u64::try_from(wall.as_nanos()).unwrap_or(u64::MAX));
        // Every u64 of nanoseconds is a date that can be printed.
        let ns = ns
            .saturating_add(time.since(self.at))
            .saturating_sub(self.at.since(time));
        humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_nanos(ns)).to_string()
    }
}
