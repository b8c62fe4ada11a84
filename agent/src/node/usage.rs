//! A cgroup's CPU use on cgroup v1, where no cpuacct cgroup matches it.

use std::collections::BTreeMap;

use super::{files::Files, procfs};

/// Adds up its listed processes, in clock ticks. One that lives between two scans is missed.
#[derive(Default)]
pub struct Usage {
    total_ns: u64,
    by_process: BTreeMap<u32, u64>,
}

impl Usage {
    /// `None` until there has been a process to read.
    pub fn read(&mut self, files: &Files, processes: &[u32]) -> Option<u64> {
        let read = processes
            .iter()
            .filter_map(|pid| Some((*pid, procfs::cpu_ns(files, *pid)?)));
        let now = BTreeMap::from_iter(read);
        let rise = |(pid, ns): (&u32, &u64)| {
            ns.saturating_sub(self.by_process.get(pid).copied().unwrap_or(0))
        };
        self.total_ns += now.iter().map(rise).sum::<u64>();
        self.by_process = now;
        (self.total_ns > 0 || !self.by_process.is_empty()).then_some(self.total_ns)
    }
}
