//! When a scenario's ordinary requests come.

use std::time::Instant;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Default, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize, ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Rhythm {
    #[default]
    Steady,
    /// For one phase of `try` in every two, so that every other phase can fall in a lull.
    Periodic,
    /// In half of all slots of two probe periods, at random.
    Bursts,
}

/// As with the default phase and kubelet's default period.
pub const PROBES_A_PHASE: u64 = 3;

/// A load that began at `start`.
#[derive(Clone, Copy)]
pub struct Beat {
    pub rhythm: Rhythm,
    pub period_ms: u64,
    pub start: Instant,
}

impl Beat {
    /// Every run of a scenario has the same bursts, and begins with one.
    pub fn is_on(self) -> bool {
        let periods = self.start.elapsed().as_millis() as u64 / self.period_ms;
        let mix = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        match self.rhythm {
            Rhythm::Steady => true,
            Rhythm::Periodic => (periods / PROBES_A_PHASE).is_multiple_of(2),
            Rhythm::Bursts => mix(mix(mix(periods / 2))) >> 63 == 0,
        }
    }
}
