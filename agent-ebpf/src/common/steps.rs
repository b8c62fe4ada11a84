//! The record of one step of a thread, and whose steps are wanted.

use aya_ebpf::helpers::bpf_get_smp_processor_id;

use super::{gate, output::now, structs::Task};
use crate::abi::{SchedRecord, pod};

#[inline(always)]
pub fn record<const TYPED: bool>(kind: u32, task: Task<TYPED>, detail: u32) -> SchedRecord {
    SchedRecord {
        kind,
        // SAFETY: the helper takes no arguments.
        cpu: unsafe { bpf_get_smp_processor_id() },
        at: now(),
        cgroup: task.group().id(),
        other_cgroup: 0,
        tid: task.tid(),
        other_tid: 0,
        detail,
        process: task.process(),
    }
}

/// The task's pod, if a probe of that is in flight.
#[inline(always)]
pub fn probed<const TYPED: bool>(task: Task<TYPED>) -> Option<u32> {
    (gate::is_open().then(|| task.group().probed_pod())).filter(|pod| *pod != pod::NOT_TRACED)
}
