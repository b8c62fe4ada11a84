//! Makes the windows that count at each end of a trace the ones that the kernel's counters hold.
//!
//! Times cannot decide that: reading takes a while, and a window's clock is converted. Order can.
//! If a counter is the same before and after the kernel has been asked for its windows, it holds
//! exactly those that have been reported.

use anyhow::Result;

use super::Session;
use throttletrace_core::{event::Counters, units::CgroupId};

/// A try fails only if a window closes during it, and the next one closes a period later.
const MAX_TRIES: usize = 8;

impl Session {
    /// The counters of every cgroup. Its windows count from that reading on.
    pub(super) fn first_counters(&mut self) -> Result<Vec<Counters>> {
        self.count_windows(&self.node.throttled_together().concat(), false);
        self.read_then_count(true)
    }

    /// The counters of every cgroup. Its windows count up to that reading.
    pub(super) fn last_counters(&mut self) -> Result<Vec<Counters>> {
        self.read_then_count(false)
    }

    fn read_then_count(&mut self, counts: bool) -> Result<Vec<Counters>> {
        let mut counters = Vec::new();
        // One set at a time, as a busy node is never still as a whole.
        for cgroups in self.node.throttled_together() {
            counters.extend(self.read_in_step(&cgroups)?);
            self.count_windows(&cgroups, counts);
        }
        Ok(counters)
    }

    fn count_windows(&mut self, cgroups: &[CgroupId], counts: bool) {
        (self.tape.iter_mut()).for_each(|tape| tape.count_windows(cgroups, counts));
        self.reducer.count_windows(cgroups, counts);
    }

    fn read_in_step(&mut self, cgroups: &[CgroupId]) -> Result<Vec<Counters>> {
        let throttled = |it: &Counters| (it.cgroup, it.throttled_ns, it.local_ns);
        let mut counters = self.node.counters_of(cgroups);
        for _ in 0..MAX_TRIES {
            self.drain();
            let open = cgroups
                .iter()
                .flat_map(|it| self.reducer.open_windows_of(*it));
            self.tracer.sync(open)?;
            self.drain();
            let before = std::mem::replace(&mut counters, self.node.counters_of(cgroups));
            if (before.iter().map(throttled)).eq(counters.iter().map(throttled)) {
                break;
            }
        }
        Ok(counters)
    }
}
