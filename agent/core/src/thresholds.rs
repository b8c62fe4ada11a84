//! Every threshold on which a path or its verdict depends. Those of outcomes are in `prober`.
//!
//! The scorecard replays its tapes [`with`] each one changed, which shows what it is for
//! (docs/development.md).

use std::cell::Cell;

use crate::units::MS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    pub name: &'static str,
    value: u64,
}

macro_rules! thresholds {
    ($($(#[$about:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$about])* pub const $name: Threshold = Threshold { name: stringify!($name), value: $value };)*
        pub const ALL: &[Threshold] = &[$($name),*];
    };
}

thresholds! {
    /// A wake-up this soon after a packet is taken to come from it. A shorter sleep is no wait.
    WAKE_UP_NS = 20 * MS;
    /// A timed wait on a lock that is shorter than this is a retry, not a sleep.
    RETRY_NS = 8 * MS;

    /// A thread that runs for less than this has only kept house.
    HOUSEKEEPING_NS = 3 * MS;
    /// Less work than this is a formality, such as a handshake or giving up, and no handler's.
    FORMALITY_NS = 20 * MS;
    /// A handler that could know of the close, and ran for this long, has not merely cleaned up.
    CLEANING_UP_NS = 50 * MS;

    /// A thread that polls this often is a loop, or is watching its client.
    POLLS = 3;
    /// A request that others overtake this often is waiting for something.
    OVERTAKEN = 5;
    /// A server that is working through a queue reads or answers something more often than this.
    SERVING_NOBODY_NS = 800 * MS;
    /// Work that may lie between each end of a request's wait and that of its upstream's.
    AROUND_A_WAIT_NS = 100 * MS;
    /// With more slow questions than this at once, the one that fits may do so by chance.
    SLOW_QUESTIONS = 3;

    /// Up to this share of a time is too little to go by.
    MARGIN_PERCENT = 3;
    /// A doubt or a wait is named once it takes this share of the deadline.
    NOTABLE_PERCENT = 10;
    /// A thread that stalls for memory this much spends its running time on page faults too.
    MEMORY_PERCENT = 20;
    /// Over this share of a time is most of it.
    MOST_PERCENT = 50;
    /// An endpoint may need this much of what it needed when it last passed.
    USUAL_PERCENT = 200;
    /// A handler's own deadline is rarely shorter.
    OWN_DEADLINE_NS = 300 * MS;
}

thread_local! {
    static CHANGED: Cell<Option<Threshold>> = const { Cell::new(None) };
}

impl Threshold {
    pub fn get(self) -> u64 {
        let changed = CHANGED.get().filter(|it| it.name == self.name);
        changed.unwrap_or(self).value
    }

    /// For a percentage: that share of `ns`.
    pub fn of(self, ns: u64) -> u64 {
        (ns / 100).saturating_mul(self.get())
    }
}

/// Whether the rule of this name applies, as it does unless it is changed to 0.
pub fn applies(name: &'static str) -> bool {
    Threshold { name, value: 1 }.get() != 0
}

/// Runs `replay` with another value for the threshold or rule `name`.
pub fn with<T>(name: &'static str, value: u64, replay: impl FnOnce() -> T) -> T {
    let before = CHANGED.replace(Some(Threshold { name, value }));
    let result = replay();
    CHANGED.set(before);
    result
}
