//! Probes that nobody answered, to a port of no known owner. A slow starter has yet to open its own.

use std::collections::VecDeque;

use crate::{
    event::{Ending, Probe},
    reduce::{Destination, NodeFacts},
    units::{SECOND, Time},
};

const MAX_HELD: usize = 256;
const HELD_FOR_NS: u64 = 600 * SECOND;
/// One that reached a listener belongs to whoever was listening then.
const HELD_IF_HEARD_NS: u64 = 3 * SECOND;

#[derive(Default)]
pub struct Unowned {
    /// With whether it is counted in `failures`.
    held: VecDeque<(Destination, Probe, bool)>,
    failures: u64,
}

impl Unowned {
    /// Failed probes that may have been the target's.
    pub fn failures(&self) -> u64 {
        self.failures
    }

    pub fn hold(&mut self, to: Destination, probe: Probe, node: &dyn NodeFacts) {
        if matches!(probe.ending, Ending::Answered | Ending::Open) {
            return;
        }
        if self.held.len() == MAX_HELD {
            self.held.pop_front();
        }
        let counted = probe.ending != Ending::Connected && node.might_own(&to);
        self.failures += u64::from(counted);
        self.held.push_back((to, probe, counted));
    }

    pub fn adopt(&mut self, now: Time, node: &dyn NodeFacts) -> Vec<Probe> {
        let mut adopted = Vec::new();
        self.held.retain(|(to, probe, counted)| {
            let Some(cgroup) = node.owner(to) else {
                let patience_ns = if to.server.is_some() {
                    HELD_IF_HEARD_NS
                } else {
                    HELD_FOR_NS
                };
                return now.since(probe.start.plus(probe.critical_path.time.total_ns()))
                    < patience_ns;
            };
            self.failures -= u64::from(*counted);
            adopted.push(Probe {
                cgroup,
                ..probe.clone()
            });
            false
        });
        adopted
    }
}
