//! The ring buffer, and the count of what did not fit.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::bpf_ktime_get_ns,
    macros::map,
    maps::RingBuf,
};

use crate::{abi::RING_BYTES, counter::Counter};

#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

/// Not a map, so that `control` can return it.
pub static LOST: Counter = Counter::new();

/// The agent reads on a timer, so it is woken only for a flood.
pub const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;
const WAKE_AT: u64 = RING_BYTES as u64 / 8;
/// The last quarter is kept for windows and sockets, which matter more than switches.
const SCHED_LIMIT: u64 = RING_BYTES as u64 / 4 * 3;

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn count_loss() {
    LOST.add(1);
}

#[inline(always)]
pub fn send<T>(record: &T) {
    if RECORDS.output::<T>(record, QUIETLY).is_err() {
        count_loss();
    }
}

/// The flags to send a record with, unless more than `limit` bytes are waiting.
#[inline(always)]
pub fn room_below(limit: u64) -> Option<u64> {
    let waiting = RECORDS.query(BPF_RB_AVAIL_DATA.into());
    // Only the few records that cross the mark wake the agent, as each wake-up costs an interrupt.
    let crossing = waiting.wrapping_sub(WAKE_AT) < 1024;
    let flags = if crossing {
        BPF_RB_FORCE_WAKEUP.into()
    } else {
        QUIETLY
    };
    (waiting <= limit).then_some(flags)
}

#[inline(always)]
pub fn send_sched<T>(record: &T) {
    if room_below(SCHED_LIMIT).is_none_or(|flags| RECORDS.output::<T>(record, flags).is_err()) {
        count_loss();
    }
}
