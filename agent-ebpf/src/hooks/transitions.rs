//! The `functions` way to see windows: the returns of `tg_throttle_down` and `tg_unthrottle_up`.
//!
//! The kernel calls these with (group, rq) for the limited group and each one below it. It passes
//! them by address to another file, so only link-time optimisation can inline them.

use aya_ebpf::{
    macros::{fexit, kprobe, kretprobe, map},
    maps::PerCpuArray,
    programs::{FExitContext, ProbeContext, RetProbeContext},
};

use super::windows::{self, Moment};
use crate::common::{
    hook::Registers,
    memory::Ptr,
    structs::{Group, Queue},
};

/// The arguments of the call in progress, which a kretprobe does not get. Interrupts are off
/// throughout. Each function has a slot, as from 7.2 a throttle can nest in an unthrottle.
#[map]
static CALLS: PerCpuArray<[u64; 2]> = PerCpuArray::with_max_entries(2, 0);

#[inline(always)]
fn at_return<const TYPED: bool>(moment: Moment, group: u64, rq: u64) -> u32 {
    let group = Group::<TYPED>(Ptr::new(group));
    if group.is_traced() {
        let queue = Group(group.0.untyped()).queue_beside(Queue::root_of(rq));
        windows::observe(queue, moment);
    }
    0
}

#[fexit]
pub fn window_throttle(ctx: FExitContext) -> u32 {
    at_return::<true>(Moment::Throttle, ctx.arg(0), ctx.arg(1))
}

#[fexit]
pub fn window_unthrottle(ctx: FExitContext) -> u32 {
    at_return::<true>(Moment::Unthrottle, ctx.arg(0), ctx.arg(1))
}

#[inline(always)]
fn swap_call(moment: Moment, arguments: [u64; 2]) -> [u64; 2] {
    CALLS.get_ptr_mut(moment as u32).map_or([0; 2], |slot| {
        // SAFETY: this CPU's own slot.
        unsafe { slot.replace(arguments) }
    })
}

#[inline(always)]
fn at_kretprobe(moment: Moment) -> u32 {
    match swap_call(moment, [0; 2]) {
        [0, _] => 0,
        [group, rq] => at_return::<false>(moment, group, rq),
    }
}

#[kprobe]
pub fn throttle_entry(ctx: ProbeContext) -> u32 {
    swap_call(Moment::Throttle, Registers::of(&ctx).arguments());
    0
}

#[kretprobe]
pub fn throttle_return(_: RetProbeContext) -> u32 {
    at_kretprobe(Moment::Throttle)
}

#[kprobe]
pub fn unthrottle_entry(ctx: ProbeContext) -> u32 {
    swap_call(Moment::Unthrottle, Registers::of(&ctx).arguments());
    0
}

#[kretprobe]
pub fn unthrottle_return(_: RetProbeContext) -> u32 {
    at_kretprobe(Moment::Unthrottle)
}
