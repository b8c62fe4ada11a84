//! What the page draws over time: each container's windows, CPU use and limits.

use std::collections::BTreeMap;

use crate::{
    event::Limit,
    units::{CgroupId, Cpu, Span, Time},
};

/// Windows, readings of CPU use and changes of limit together. Nothing later is gathered.
pub const MAX_POINTS: usize = 1_000_000;

#[derive(Clone, Debug, Default)]
pub struct Timeline {
    pub traced: (Time, Time),
    /// From here on the tracks are incomplete, as the bound was reached.
    pub full_from: Option<Time>,
    /// When records were lost.
    pub lossy: Vec<Span>,
    pub tracks: BTreeMap<CgroupId, Track>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub cpu: Cpu,
    /// The lengths are exact, the starts estimates.
    pub unplaced: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Track {
    /// In no order, and they may overlap, as each level below the container has its own.
    pub windows: BTreeMap<Lane, Vec<Span>>,
    /// The running total of CPU used. It rises evenly from one reading to the next.
    pub usage: Vec<(Time, u64)>,
    /// The tightest limit on it or above it, each from its time on.
    pub limits: Vec<(Time, Option<Limit>)>,
    /// When it was first seen, and when it ended or tracing did.
    pub life: (Time, Time),
}
