//! What the hypervisor takes from a CPU while a watched thread is on it.

use aya_ebpf::{macros::map, maps::PerCpuArray};

use super::{
    memory::{Ptr, layout},
    structs::Queue,
};
use crate::abi::{ABSENT, WAIT_UNIT_NS};

#[repr(C)]
struct Reading {
    switches: u64,
    /// In [`WAIT_UNIT_NS`]. Rounding the total, and not each difference, keeps sums true.
    stolen: u64,
}

/// Taken at this CPU's last switch to or from a watched thread.
#[map]
static STEAL: PerCpuArray<Reading> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn count(rq: Ptr<true>, offset: u32) -> u64 {
    if offset == ABSENT { 0 } else { rq.read(offset) }
}

/// How many [`WAIT_UNIT_NS`] were stolen since the previous switch; 0 if that one was not seen.
#[inline(always)]
pub fn at_switch(queue: Queue<true>) -> u16 {
    // SAFETY: this CPU's own slot, and a switch is made with interrupts off.
    let Some(last) = STEAL.get_ptr_mut(0).map(|slot| unsafe { &mut *slot }) else {
        return 0;
    };
    let rq = queue.0.follow(layout!(queue_rq));
    // Both copy one clock. The first moves once a tick; the second, if it is kept, at each switch.
    let stolen_ns = count(rq, layout!(rq_stolen[0])).max(count(rq, layout!(rq_stolen[1])));
    let now = Reading {
        switches: rq.read(layout!(rq_switches)),
        stolen: stolen_ns / WAIT_UNIT_NS,
    };
    let is_next = now.switches == last.switches.wrapping_add(1);
    let stolen = now.stolen.wrapping_sub(last.stolen) * u64::from(is_next);
    *last = now;
    stolen.min(u16::MAX.into()) as u16
}
