//! The timeouts that a probe may have had. Liveness, readiness and startup probes often share an
//! endpoint, each with its own, and they look the same on the wire.

use std::ops::RangeInclusive;

use crate::{
    event::ProbeSpec,
    prober::{AWAKE_NS, CLOSING_NS, DEFAULT_TIMEOUT_NS, LATEST_GIVE_UP_NS, NEAR_MISS_PERCENT},
    units::SECOND,
};

/// One for each role.
const MAX_TIMEOUTS: usize = 3;

/// What an endpoint's earlier probes have shown.
#[derive(Clone, Default)]
pub struct Shown {
    /// After which a prober gave up; the latest last.
    timeouts_ns: Vec<u64>,
    /// The longest that a prober which was awake has waited for an answer.
    longest_wait_ns: u64,
}

impl Shown {
    pub fn gave_up(&mut self, timeout_ns: u64) {
        (self.timeouts_ns).retain(|old| old.abs_diff(timeout_ns) > CLOSING_NS);
        if self.timeouts_ns.len() == MAX_TIMEOUTS {
            self.timeouts_ns.remove(0);
        }
        self.timeouts_ns.push(timeout_ns);
    }

    pub fn waited(&mut self, ns: u64) {
        self.longest_wait_ns = self.longest_wait_ns.max(ns);
    }
}

pub struct Timeouts {
    /// The shortest first.
    known_ns: Vec<u64>,
    /// They are the spec's, so there is no other.
    are_all: bool,
    longest_wait_ns: u64,
}

pub fn timeout_ns(spec: &ProbeSpec) -> u64 {
    u64::from(spec.timeout_s) * SECOND
}

/// Whether a prober that was still there after `waited_ns` can have had this timeout.
pub fn allows(timeout_ns: u64, waited_ns: u64) -> bool {
    waited_ns <= timeout_ns.saturating_add(AWAKE_NS)
}

/// The timeout of kubelet's that a give-up after `ns` is on time for.
pub fn whole_timeout(ns: u64) -> Option<u64> {
    let whole_ns =
        (ns.saturating_sub(CLOSING_NS).max(1)).checked_next_multiple_of(DEFAULT_TIMEOUT_NS)?;
    (whole_ns.abs_diff(ns) <= CLOSING_NS).then_some(whole_ns)
}

impl Timeouts {
    pub fn new(specs: &[ProbeSpec], shown: &Shown) -> Self {
        // A file may be out of date. It is, once a prober outwaits it and none has borne it out.
        let are_all = specs.iter().map(timeout_ns).max().is_some_and(|longest| {
            shown.longest_wait_ns <= longest + CLOSING_NS || shown.timeouts_ns.contains(&longest)
        });
        let mut known_ns = match are_all {
            true => Vec::from_iter(specs.iter().map(timeout_ns)),
            false => shown.timeouts_ns.clone(),
        };
        known_ns.sort_unstable();
        known_ns.dedup();
        Self {
            known_ns,
            are_all,
            longest_wait_ns: shown.longest_wait_ns,
        }
    }

    pub fn known_ns(&self) -> &[u64] {
        &self.known_ns
    }

    /// What no prober of the endpoint waits beyond, if that is known.
    pub fn longest_ns(&self) -> Option<u64> {
        self.known_ns.last().copied().filter(|_| self.are_all)
    }

    pub fn is_known_within(&self, span_ns: &RangeInclusive<u64>) -> bool {
        self.known_ns.iter().any(|ns| span_ns.contains(ns))
    }

    /// With no spec, any whole second may be one, unless the prober has been seen to wait longer.
    pub fn may_be_within(&self, span_ns: &RangeInclusive<u64>) -> bool {
        let from_ns = (*span_ns.start()).max(self.longest_wait_ns).max(1);
        let unseen_ns = from_ns.checked_next_multiple_of(DEFAULT_TIMEOUT_NS);
        self.is_known_within(span_ns)
            || (!self.are_all && unseen_ns.is_some_and(|ns| span_ns.contains(&ns)))
    }

    /// That of a prober which gave up `end_ns` after the start, of which it had timed `timed_ns`.
    /// A give-up far from each of the spec's shows that the spec is not the running pod's.
    pub fn of_give_up(&self, timed_ns: u64, end_ns: u64) -> u64 {
        // conmon's timer is also up to 250 ms early.
        let fits = |ns: &u64| {
            *ns <= end_ns.saturating_add(2 * CLOSING_NS)
                && ns.abs_diff(timed_ns) < LATEST_GIVE_UP_NS
        };
        let given = self.known_ns.iter().copied().filter(|_| self.are_all);
        (given.filter(fits).min_by_key(|ns| ns.abs_diff(timed_ns)))
            .or(whole_timeout(timed_ns))
            .unwrap_or(timed_ns)
    }

    /// Those that a prober which waited for `waited_ns` may have had. None if it may have had one
    /// that is not known.
    fn left_after(&self, waited_ns: u64) -> &[u64] {
        let outwaited = |waited_ns| self.known_ns.partition_point(|ns| !allows(*ns, waited_ns));
        let count = self.known_ns.len();
        match self.are_all {
            true => &self.known_ns[outwaited(waited_ns).min(count - 1)..],
            false if outwaited(self.longest_wait_ns) == count => &[],
            false => &self.known_ns[outwaited(waited_ns)..],
        }
    }

    /// That of a prober which had its result after `waited_ns`, if there is only one that it can be.
    pub fn of_result(&self, waited_ns: u64) -> Option<u64> {
        match self.left_after(waited_ns) {
            [only] => Some(*only),
            _ => None,
        }
    }

    /// Whether a pass was near its timeout, whichever probe it was.
    pub fn is_near_miss(&self, waited_ns: u64) -> bool {
        let may_be_the_default = waited_ns.max(self.longest_wait_ns) <= DEFAULT_TIMEOUT_NS;
        (self.left_after(waited_ns).last().copied())
            .or(may_be_the_default.then_some(DEFAULT_TIMEOUT_NS))
            .is_some_and(|timeout_ns| waited_ns > timeout_ns / 100 * NEAR_MISS_PERCENT)
    }
}
