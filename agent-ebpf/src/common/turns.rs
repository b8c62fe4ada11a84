//! The turns of an event loop, while a probe is in flight.

use aya_ebpf::{macros::map, maps::PerCpuArray};

use super::{pods, steps, structs::with_current};
use crate::abi::{SchedRecord, kind};

#[repr(C)]
struct Turn {
    tid: u32,
    how: u32,
    at: u64,
}

/// The last that was sent from this CPU.
#[map]
static TURNED: PerCpuArray<Turn> = PerCpuArray::with_max_entries(1, 0);

/// A spinning loop is reported no more often than this.
const GAP_NS: u64 = 1_000_000;

/// `how` is one of [`crate::abi::turn`].
#[inline(never)]
pub fn stream(how: u32) {
    with_current!(|task| {
        if let Some(pod) = steps::probed(task) {
            send_if_news(pod, &steps::record(kind::LOOP_TURN, task, how));
        }
    });
}

#[inline(always)]
fn send_if_news(pod: u32, record: &SchedRecord) {
    // SAFETY: this CPU's own slot.
    let Some(last) = TURNED.get_ptr_mut(0).map(|last| unsafe { &mut *last }) else {
        return;
    };
    let (tid, how, at) = (record.tid, record.detail, record.at);
    if (last.tid, last.how) != (tid, how) || at.wrapping_sub(last.at) > GAP_NS {
        *last = Turn { tid, how, at };
        pods::send(pod, record);
    }
}
