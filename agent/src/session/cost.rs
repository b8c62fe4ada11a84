//! What tracing takes from the node.

use std::fs;

use rustix::time::ClockId;

use crate::kernel::clock_ns;
use throttletrace_core::event::Cost;

/// Of all this process's threads so far.
pub fn cpu_ns() -> u64 {
    clock_ns(ClockId::ProcessCPUTime)
}

/// `start_cpu_ns` is what had been used when tracing became live.
pub fn so_far(start_cpu_ns: u64, hook_ns: Option<u64>) -> Cost {
    let pages = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = pages
        .split(' ')
        .nth(1)
        .and_then(|resident| resident.parse::<u64>().ok());
    Cost {
        start_cpu_ns,
        cpu_ns: cpu_ns().saturating_sub(start_cpu_ns),
        resident_bytes: pages.map(|pages| pages * rustix::param::page_size() as u64),
        hook_ns,
    }
}
