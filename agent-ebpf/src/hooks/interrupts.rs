//! The start and end of each interrupt, which keep [`crate::common::context`] true.

use super::{goroutines, lookups};
use crate::abi::{pod, turn};
use crate::common::{
    clocks,
    context::{NET_RX_SOFTIRQ, update},
    gate,
    hook::{Arguments, tracepoint},
    memory::Ptr,
    pods, turns,
};

#[tracepoint]
pub fn hrtimer_entry(_: Arguments) -> i32 {
    if gate::is_open() {
        goroutines::look();
        goroutines::sample();
        if pods::probed_now() != pod::NOT_TRACED && clocks::is_reading_wall_clock() {
            turns::stream(turn::WALL_CLOCK);
        }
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
