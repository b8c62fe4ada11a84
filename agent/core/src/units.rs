//! Times and ids, as types that cannot be mixed up. Lengths of time are `u64`s named `_ns`.

use serde::{Deserialize, Serialize};

pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1_000 * MS;

macro_rules! newtype {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);
    )*};
}

newtype! {
    /// Nanoseconds of CLOCK_MONOTONIC.
    Time(u64);
    /// The inode number of a cgroup's folder in the cpu hierarchy.
    CgroupId(u64);
    /// A thread, as the first PID namespace numbers it.
    Tid(u32);
    Cpu(u32);
}

// A capture may hold any numbers at all, so the arithmetic saturates.
impl Time {
    pub fn plus(self, ns: u64) -> Self {
        Self(self.0.saturating_add(ns))
    }

    pub fn minus(self, ns: u64) -> Self {
        Self(self.0.saturating_sub(ns))
    }

    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    pub fn to(self, end: Self) -> Span {
        Span {
            start: self,
            end: end.max(self),
        }
    }
}

/// From `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: Time,
    pub end: Time,
}

impl Span {
    pub fn new(start: Time, len_ns: u64) -> Self {
        start.to(start.plus(len_ns))
    }

    pub fn len_ns(self) -> u64 {
        self.end.since(self.start)
    }

    /// The part that lies within `other`, unless that is nothing.
    pub fn within(self, other: Self) -> Option<Self> {
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        (start < end).then_some(Self { start, end })
    }
}
