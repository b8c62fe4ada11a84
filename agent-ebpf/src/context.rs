//! Which kind of interrupt each CPU is in.
//!
//! A wake-up from an interrupt runs on whatever thread was on the CPU, and that thread must not
//! be taken for the waker.

use aya_ebpf::{macros::map, maps::PerCpuArray};

use crate::{
    abi::woken,
    gate, goroutines,
    hook::{Arguments, tracepoint},
    lookups,
    memory::Ptr,
};

/// One byte for each flag, as their writers interrupt each other.
#[repr(C)]
#[derive(Clone, Copy)]
struct Context {
    in_hrtimer: u8,
    in_interrupt: u8,
    /// The softirq's number plus one.
    in_softirq: u8,
    /// The running task has queued a local packet, which the next softirq will deliver.
    task_sent_packet: u8,
}

#[map]
static CONTEXT: PerCpuArray<Context> = PerCpuArray::with_max_entries(1, 0);

const TIMER_SOFTIRQ: u8 = 1 + 1;
const NET_RX_SOFTIRQ: u8 = 3 + 1;

#[inline(always)]
fn update(change: impl FnOnce(&mut Context)) -> i32 {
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

#[tracepoint]
pub fn hrtimer_entry(_: Arguments) -> i32 {
    if gate::is_open() {
        goroutines::look();
    }
    update(|now| now.in_hrtimer = 1)
}

#[tracepoint]
pub fn hrtimer_exit(_: Arguments) -> i32 {
    update(|now| now.in_hrtimer = 0)
}

#[tracepoint]
pub fn interrupt_entry(_: Arguments) -> i32 {
    update(|now| (now.in_interrupt, now.task_sent_packet) = (1, 0))
}

#[tracepoint]
pub fn interrupt_exit(_: Arguments) -> i32 {
    update(|now| now.in_interrupt = 0)
}

#[tracepoint]
pub fn softirq_entry(ctx: Arguments) -> i32 {
    update(|now| now.in_softirq = (ctx.arg::<u32>(0) as u8).wrapping_add(1))
}

#[tracepoint]
pub fn softirq_exit(_: Arguments) -> i32 {
    update(|now| {
        if now.in_softirq == NET_RX_SOFTIRQ {
            now.task_sent_packet = 0;
        }
        now.in_softirq = 0;
    })
}

#[tracepoint]
pub fn local_packet(ctx: Arguments) -> i32 {
    if !gate::is_open() {
        return 0;
    }
    update(|now| {
        if now.in_softirq | now.in_interrupt | now.in_hrtimer == 0 {
            now.task_sent_packet = 1;
            lookups::sent(Ptr::new(ctx.arg(0)));
        }
    })
}
