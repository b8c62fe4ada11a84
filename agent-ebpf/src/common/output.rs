//! The ring buffer, and the count of what did not fit.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::bpf_ktime_get_ns,
    macros::map,
    maps::RingBuf,
};

use super::{counter::Counter, memory::layout};
use crate::abi::{ALARM_GAP_NS, RING_BYTES};

/// The loader sizes this by the number of CPUs.
#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

/// Not a map, so that `control` can return it.
pub static LOST: Counter = Counter::new();

/// The agent reads on a timer, so it is woken only for a probe or a flood.
pub const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;
const WAKE_AT: u64 = RING_BYTES as u64 / 8;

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

/// The same for a kind of record that can come in floods.
#[inline(always)]
pub fn send_one_of_many<T>(record: &T) {
    if RECORDS.output::<T>(record, flags_at(waiting())).is_err() {
        count_loss();
    }
}

/// The bytes in the ring that the agent has yet to read.
#[inline(always)]
pub fn waiting() -> u64 {
    RECORDS.query(BPF_RB_AVAIL_DATA.into())
}

#[inline(always)]
pub fn quarters_of_the_ring(count: u64) -> u64 {
    u64::from(layout!(ring_bytes)) / 4 * count
}

/// The flags to send a record with, while so many bytes are waiting.
#[inline(always)]
pub fn flags_at(waiting: u64) -> u64 {
    // Only the few records that cross the mark wake the agent, as each wake-up costs an interrupt.
    if waiting.wrapping_sub(WAKE_AT) < 1024 {
        BPF_RB_FORCE_WAKEUP.into()
    } else {
        QUIETLY
    }
}

/// The same, unless more than `limit` bytes are waiting.
#[inline(always)]
pub fn room_below(limit: u64) -> Option<u64> {
    let waiting = waiting();
    (waiting <= limit).then_some(flags_at(waiting))
}

/// Until then no probe wakes the agent.
static mut QUIET_UNTIL: u64 = 0;

#[inline(always)]
pub fn want_alarms(is_wanted: bool) {
    // SAFETY: an aligned word. A probe that begins just now may undo it, which only costs wake-ups.
    unsafe { (&raw mut QUIET_UNTIL).write_volatile(if is_wanted { 0 } else { u64::MAX }) };
}

/// Sends the start of a probe, and wakes the agent if that must be there in case it is late.
#[inline(always)]
pub fn send_start<T>(record: &T, at: u64) {
    // SAFETY: an aligned word. Two CPUs that meet here only wake the agent twice.
    let flags = unsafe {
        if at < (&raw const QUIET_UNTIL).read_volatile() {
            QUIETLY
        } else {
            (&raw mut QUIET_UNTIL).write_volatile(at + ALARM_GAP_NS);
            BPF_RB_FORCE_WAKEUP.into()
        }
    };
    if RECORDS.output::<T>(record, flags).is_err() {
        count_loss();
    }
}
