//! Which kind of interrupt each CPU is in.
//!
//! A wake-up from an interrupt runs on whatever thread was on the CPU, and that thread must not
//! be taken for the waker.

use aya_ebpf::{macros::map, maps::PerCpuArray};

use crate::abi::woken;

/// One byte for each flag, as their writers interrupt each other.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Context {
    pub in_hrtimer: u8,
    pub in_interrupt: u8,
    /// The softirq's number plus one.
    pub in_softirq: u8,
    /// The running task has queued a local packet, which the next softirq will deliver.
    pub task_sent_packet: u8,
}

#[map]
static CONTEXT: PerCpuArray<Context> = PerCpuArray::with_max_entries(1, 0);

const TIMER_SOFTIRQ: u8 = 1 + 1;
pub const NET_RX_SOFTIRQ: u8 = 3 + 1;

#[inline(always)]
pub fn update(change: impl FnOnce(&mut Context)) -> i32 {
    if let Some(context) = CONTEXT.get_ptr_mut(0) {
        // SAFETY: this CPU's own slot.
        change(unsafe { &mut *context });
    }
    0
}

/// One of [`woken`], for a wake-up made now.
#[inline(always)]
pub fn of_wakeup() -> u32 {
    match CONTEXT.get(0) {
        None => woken::BY_INTERRUPT,
        Some(now) if now.in_hrtimer != 0 => woken::BY_TIMER,
        Some(now) if now.in_interrupt != 0 => woken::BY_INTERRUPT,
        Some(now) => match now.in_softirq {
            0 => woken::BY_TASK,
            TIMER_SOFTIRQ => woken::BY_TIMER,
            NET_RX_SOFTIRQ if now.task_sent_packet != 0 => woken::BY_LOCAL_PACKET,
            NET_RX_SOFTIRQ => woken::BY_PACKET,
            _ => woken::BY_INTERRUPT,
        },
    }
}
