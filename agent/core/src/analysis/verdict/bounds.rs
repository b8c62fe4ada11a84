//! How long a probe would have taken with no limit, at least and at most.
//!
//! One table says what each part of a path adds to those two. The cause, the doubts and the advice
//! all read it.

use crate::{
    event::{Part, Seen, Split, State, Wait, Work},
    report::{Cause, Doubt},
    thresholds::{MARGIN_PERCENT, MEMORY_PERCENT, MOST_PERCENT},
};

/// How near the throttling came to a path. The nearer, the less is known of a run without it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Throttling {
    /// None in its pod, so with no limit it would have gone the same way.
    Absent,
    /// In its pod, but not on the path.
    InThePod,
    /// On the path, for less time than that was queued for a CPU.
    Light,
    Heavy,
}

struct Row {
    /// It counts towards the least while the throttling is no nearer than this.
    least: Option<Throttling>,
    most: bool,
    /// What it stands for within the least.
    cause: Option<Cause>,
    /// What it stands for when it is in the most alone.
    doubt: Option<Doubt>,
}

#[rustfmt::skip]
fn row(part: &Part) -> Row {
    use {Cause::{Contention, Overloaded, SlowHandler}, Doubt::*, State::*, Throttling::*, Work::*};
    const WAIT: Option<Cause> = Some(Cause::Blocked);

    let (least, most, cause, doubt) = match (part.state, part.work, part.seen) {
        // A wait of the request's may lie hidden under the other work.
        (Throttled, Shared, _)                 => (None,           true,  None,              Some(SharedThread)),
        (Throttled, _, Seen::WallClock)        => (None,           true,  None,              Some(WallClock)),
        // This is what the limit costs.
        (Throttled, _, _)                      => (None,           false, None,              None),

        (Running, Shared, _)                   => (Some(Absent),   true,  None,              Some(SharedThread)),
        // With no limit it would have been further along when the probe came.
        (Running, Ahead, _)                    => (Some(InThePod), true,  Some(Overloaded),  Some(EarlierWork)),
        (Running, _, Seen::BesideStall)        => (Some(Absent),   true,  Some(SlowHandler), Some(OpenWait)),
        (Running, Own | Start, _)              => (Some(Heavy),    true,  Some(SlowHandler), None),

        (Queued, _, Seen::Stolen)              => (Some(Absent),   true,  Some(Contention),  Some(StolenTime)),
        (Queued, Shared, _)                    => (Some(Absent),   true,  Some(Contention),  Some(SharedThread)),
        (Queued, Ahead, Seen::Nothing)         => (Some(Absent),   true,  Some(Contention),  Some(EarlierWork)),
        (Queued, Ahead, _)                     => (Some(InThePod), true,  Some(Contention),  Some(EarlierWork)),
        // Each refill sends a throttled thread to the back of the queue again.
        (Queued, _, Seen::Outside)             => (Some(Light),    true,  Some(Contention),  Some(CpuQueue)),
        // A refill releases the pod's threads all at once.
        (Queued, _, _)                         => (Some(Absent),   true,  Some(Contention),  Some(CpuQueue)),

        (Blocked, _, Seen::Outside)            => (Some(Heavy),    true,  WAIT,              None),
        (Blocked, Ahead, Seen::Pile)           => (Some(InThePod), true,  WAIT,              Some(EarlierWork)),
        // Any other wait may be for work that is throttled.
        (Blocked, Ahead, _)                    => (Some(Absent),   true,  WAIT,              Some(EarlierWork)),
        (Blocked, Shared, _)                   => (Some(Absent),   true,  WAIT,              Some(SharedThread)),
        (Blocked, Own | Start, _)              => (Some(Absent),   true,  WAIT,              Some(OpenWait)),

        (Unknown, _, _)                        => (Some(Absent),   true,  None,              Some(IncompletePath)),
    };
    Row { least, most, cause, doubt }
}

/// The parts of a path that the prober's timer covered.
pub struct Bounds {
    pub parts: Vec<Part>,
    pub throttling: Throttling,
}

impl Bounds {
    pub fn time(&self, wanted: impl Fn(&Part) -> bool) -> Split {
        Split::of(&self.parts, wanted)
    }

    fn is_in_least(&self, part: &Part) -> bool {
        row(part).least >= Some(self.throttling)
    }

    /// Of the `wanted` parts, what would have passed with no limit too.
    pub fn least(&self, wanted: impl Fn(&Part) -> bool) -> Split {
        self.time(|part| self.is_in_least(part) && wanted(part))
    }

    /// Of the `wanted` parts, what may have.
    pub fn most(&self, wanted: impl Fn(&Part) -> bool) -> Split {
        self.time(|part| row(part).most && wanted(part))
    }

    /// What clearly most of the least stands for. `None` if most of it cannot be told apart.
    pub fn cause(&self) -> Option<Cause> {
        let least_ns = self.least(|_| true).total_ns();
        let memory = self.least(|part| part.wait == Some(Wait::Memory));
        if memory.total_ns() > MEMORY_PERCENT.of(least_ns) {
            return Some(Cause::Blocked);
        }
        let most_ns = MOST_PERCENT
            .of(least_ns)
            .saturating_add(MARGIN_PERCENT.of(least_ns));
        let is_most =
            |cause: &Option<Cause>| self.least(|it| row(it).cause == *cause).total_ns() > most_ns;
        let mut causes = self.parts.iter().map(|part| row(part).cause);
        (causes.find(is_most)).unwrap_or((least_ns > 0).then_some(Cause::Mixed))
    }

    /// What keeps the least and the most apart, each by more than `notable_ns`.
    pub fn doubts(&self, notable_ns: u64) -> Vec<Doubt> {
        let open = |doubt| self.time(|it| !self.is_in_least(it) && row(it).doubt == Some(doubt));
        let mut doubts = Vec::from_iter(self.parts.iter().filter_map(|part| row(part).doubt));
        doubts.sort_unstable();
        doubts.dedup();
        doubts.retain(|doubt| open(*doubt).total_ns() > notable_ns);
        doubts
    }
}
