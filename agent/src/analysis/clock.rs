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
