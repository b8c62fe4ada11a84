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

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// Plays that load in ticks of 100 ms, and returns the last odds and the last second's sample.
    fn under_load(odds: &mut Odds, seconds: Range<u64>, per_second: u32) -> (u32, u32) {
        let mut drawn = 0;
        for tick in seconds.start * 10..seconds.end * 10 {
            let one_in = odds.one_in;
            let more = per_second / 10 / one_in;
            (0..more).for_each(|_| odds.count_turn(one_in));
            drawn = more + if tick % 10 == 0 { 0 } else { drawn };
            odds.adjust(Time((tick + 1) * SECOND / 10));
        }
        (odds.one_in, drawn)
    }

    #[test]
    fn the_odds_lengthen_within_a_second_and_shorten_after_a_calm() {
        let odds = &mut Odds::new(Time(0));
        assert_eq!(under_load(odds, 0..5, 1500), (1, 1500));
        assert_eq!(under_load(odds, 5..6, 100_000).0, 64);
        assert_eq!(under_load(odds, 6..10, 100_000), (64, 1560));
        assert_eq!(under_load(odds, 10..15, 1000).0, 64);
        assert_eq!(under_load(odds, 15..30, 1000), (1, 1000));
    }
}
