//! How an idle recorder sees windows with tracepoints: at the timers that refill a quota.
//!
//! Such a timer ends a window. So a look just before finds each window still open, and the next
//! look finds its length. No hook runs for a switch.

use core::ffi::c_void;

use aya_ebpf::{
    helpers::{bpf_get_smp_processor_id, generated::bpf_loop},
    macros::map,
    maps::{Array, LruHashMap},
};

use super::windows::{self, Moment};
use crate::{
    abi::MAX_GROUPS_UNDER_A_LIMIT,
    common::{
        counter::Counter,
        hook::{Arguments, tracepoint},
        memory::{Ptr, layout},
        output::now,
        structs::{Group, Queue},
    },
};

/// Each CPU's root queue, by which its other queues are found. The loader sizes this.
#[map]
static ROOTS: Array<u64> = Array::with_max_entries(1, 0);

/// By cgroup: its limit's throttled time at the last look. One that is dropped costs only a look.
#[map]
static LOOKED_AT: LruHashMap<u64, u64> = LruHashMap::with_max_entries(2048, 0);
/// In its place: a queue was throttled then.
const UNSETTLED: u64 = u64::MAX;

/// The kernel's functions for the period timer and the slack timer.
static mut CALLBACKS: [u64; 2] = [0; 2];
/// From then on the switches show every window.
static mut WANTED_UNTIL: u64 = 0;

/// Looks that did not get to every group.
pub static CUT_SHORT: Counter = Counter::new();

/// Over the longest period, as a window that began unseen must be looked at before it ends.
const HAND_OVER_NS: u64 = 2_000_000_000;
const MAX_CPUS: u32 = 8192;
const GO_ON: i64 = 0;
const STOP: i64 = 1;

#[inline(always)]
fn wanted_until() -> u64 {
    // SAFETY: an aligned word.
    unsafe { (&raw const WANTED_UNTIL).read_volatile() }
}

/// The agent's hooks on switches are about to go, or have just come.
#[inline(always)]
pub fn want(is_wanted: bool) {
    let root = Queue::root_of_this_cpu().group().0;
    let callback = |timer: u32| root.read(timer.wrapping_add(layout!(timer_callback)));
    let callbacks = [layout!(group_timers[0]), layout!(group_timers[1])].map(callback);
    let until = match is_wanted {
        true => u64::MAX,
        false => wanted_until().min(now() + HAND_OVER_NS),
    };
    // SAFETY: aligned words, which only the agent's one thread writes.
    unsafe {
        (&raw mut CALLBACKS).write_volatile(callbacks);
        (&raw mut WANTED_UNTIL).write_volatile(until);
    }
}

#[inline(always)]
pub fn meet_this_cpu() {
    // SAFETY: a helper that takes no arguments, and this CPU's own slot.
    unsafe {
        if let Some(root) = ROOTS.get_ptr_mut(bpf_get_smp_processor_id())
            && *root == 0
        {
            *root = Queue::root_of_this_cpu().0.address();
        }
    }
}

/// Runs `each` up to so many `times`. The verifier walks it only once, unlike a loop's body.
#[inline(always)]
fn repeat<T>(times: u32, each: extern "C" fn(u32, &mut T) -> i64, state: &mut T) {
    // SAFETY: the helper hands `state` back to `each`, and keeps neither.
    unsafe { bpf_loop(times, each as *mut c_void, (&raw mut *state).cast(), 0) };
}

extern "C" fn look_on(cpu: u32, group: &mut Group<false>) -> i64 {
    let Some(&root) = ROOTS.get(cpu) else {
        return STOP;
    };
    if root != 0 {
        let queue = group.queue_beside(Queue(Ptr::new(root)));
        if queue.total() | queue.since() != 0 {
            windows::observe(queue, Moment::Unlocked);
        }
    }
    GO_ON
}

#[inline(always)]
fn look_on_every_cpu(mut group: Group<false>) {
    if group.is_traced() {
        repeat(MAX_CPUS, look_on, &mut group);
    }
}

/// A walk of the groups under one limit. `next` is null at its end.
#[repr(C)]
struct Walk {
    top: Group<false>,
    next: Group<false>,
    rising: u64,
}

extern "C" fn look_and_step(_: u32, walk: &mut Walk) -> i64 {
    if walk.rising == 0 {
        look_on_every_cpu(walk.next);
    }
    let step = walk.next.step(walk.rising != 0, walk.top);
    let (next, rising) = step.unwrap_or((Group(Ptr::new(0)), false));
    (walk.next, walk.rising) = (next, rising.into());
    if next.0.is_null() { STOP } else { GO_ON }
}

/// Whether a limit holds a queue back, or has done so since the last look. A write to the quota
/// ends windows too, with no timer.
#[inline(always)]
fn has_news(limited: Group<false>) -> bool {
    let list = (limited.0.address()).wrapping_add(layout!(group_throttled).into());
    let state = match limited.0.read::<u64>(layout!(group_throttled)) == list {
        true => limited.0.read(layout!(group_throttled_time)),
        false => UNSETTLED,
    };
    if state == 0 {
        return false;
    }
    let id = limited.id();
    // SAFETY: the map is preallocated, and a race only costs a look.
    let replace = |last: *mut u64| unsafe { last.replace(state) };
    match LOOKED_AT.get_ptr_mut(id).map(replace) {
        Some(last) => last != state || state == UNSETTLED,
        None => {
            let _ = LOOKED_AT.insert(id, state, 0);
            true
        }
    }
}

#[tracepoint]
pub fn window_refill(ctx: Arguments) -> i32 {
    meet_this_cpu();
    let timer = Ptr::<true>::new(ctx.arg(0));
    // SAFETY: aligned words.
    let [period, slack] = unsafe { (&raw const CALLBACKS).read_volatile() };
    let offset = match timer.read::<u64>(layout!(timer_callback)) {
        callback if callback == period => layout!(group_timers[0]),
        callback if callback == slack => layout!(group_timers[1]),
        _ => return 0,
    };
    let top = Group(Ptr::new(
        timer.untyped().address().wrapping_sub(offset.into()),
    ));
    if now() < wanted_until() && has_news(top) {
        let (next, rising) = (top, 0);
        let mut walk = Walk { top, next, rising };
        repeat(2 * MAX_GROUPS_UNDER_A_LIMIT, look_and_step, &mut walk);
        if !walk.next.0.is_null() {
            CUT_SHORT.add(1);
        }
    }
    0
}

/// No timer comes for the last window of a cgroup that is removed.
#[tracepoint]
pub fn window_removal(ctx: Arguments) -> i32 {
    let cgroup = Ptr::<true>::new(ctx.arg(0)).untyped();
    let group = Group(cgroup.follow(layout!(cgroup_group)));
    if !group.0.is_null() && now() < wanted_until() {
        look_on_every_cpu(group);
    }
    0
}
