//! Sets the odds of the kernel's draw, so that the sample stays bounded.
//!
//! A quota for each second would favour whatever comes first in it, and drop the rest of a burst.

use crate::units::{SECOND, Time};

const TURNS_PER_SECOND: u64 = 2000;
const LONGEST_ODDS: u64 = 1 << 16;
/// The odds shorten only after so many quieter seconds, so that they seldom change.
const CALM_SECONDS: u32 = 10;

pub struct Odds {
    one_in: u32,
    second: Time,
    /// Estimates of all turns, drawn or not: in this second, and in the busiest of `seconds`.
    turns: u64,
    peak: u64,
    seconds: u32,
}

fn odds_for(turns: u64) -> u32 {
    let least = turns.div_ceil(TURNS_PER_SECOND).min(LONGEST_ODDS);
    least.next_power_of_two() as u32
}

impl Odds {
    pub fn new(start: Time) -> Self {
        Self {
            one_in: 1,
            second: start,
            turns: 0,
            peak: 0,
            seconds: 0,
        }
    }

    pub fn count_turn(&mut self, drawn_at_one_in: u32) {
        self.turns += u64::from(drawn_at_one_in);
    }

    /// The new odds, if they change.
    pub fn adjust(&mut self, now: Time) -> Option<u32> {
        let (before, elapsed_ns) = (self.one_in, now.since(self.second));
        let turns = self.turns / (elapsed_ns / SECOND).max(1);
        self.one_in = self.one_in.max(odds_for(turns));
        if elapsed_ns >= SECOND {
            (self.second, self.turns) = (now, 0);
            (self.peak, self.seconds) = (self.peak.max(turns), self.seconds + 1);
        }
        if self.seconds == CALM_SECONDS {
            self.one_in = self.one_in.min(odds_for(self.peak * 3 / 2));
            (self.peak, self.seconds) = (0, 0);
        }
        (self.one_in != before).then_some(self.one_in)
    }
}
