//! What a pod's threads do while a probe of it is in flight.

use aya_ebpf::{helpers::bpf_get_smp_processor_id, macros::map, maps::PerCpuArray};

use super::{goroutines, sleeps, windows};
use crate::{
    abi::{
        ABSENT, Endpoint, Side, SleepRecord, SwitchRecord, WAIT_UNIT_NS, call, kind, left, pod,
        woken,
    },
    common::{
        clocks, context, gate,
        hook::{Arguments, tracepoint},
        memory::{Ptr, layout},
        output::{RECORDS, count_loss, now},
        pods, steal,
        steps::{probed, record},
        structs::{Task, with_current},
    },
};

const TASK_UNINTERRUPTIBLE: u32 = 0x2;
const TASK_DEAD: u32 = 0x80;

/// Before Linux 6.2 the verifier would walk `sleeps::describe` once for each way of filling a record
/// on the stack, and give up. It does not track what lies in a map.
#[map]
static SWITCH: PerCpuArray<SleepRecord> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn task(ctx: &Arguments, argument: usize) -> Task<true> {
    Task(Ptr::new(ctx.arg(argument)))
}

#[inline(always)]
fn side(task: Task<true>, is_traced: bool) -> Side {
    let tid = task.tid();
    Side {
        // An autogroup has no cgroup, and lies in the root, whose id is 1.
        cgroup: if tid == 0 {
            0
        } else {
            task.group().id().max(1)
        },
        tid: if is_traced { tid } else { 0 },
        process: task.process(),
    }
}

/// The detail of a switch-in. It dates a wake-up whose own hook the kernel skipped.
#[inline(always)]
fn waited(task: Task<true>) -> u16 {
    if layout!(task_queued_at) == ABSENT {
        return 0;
    }
    let queued: u64 = task.0.read(layout!(task_queued_at));
    let units = task.queue().clock().saturating_sub(queued) / WAIT_UNIT_NS + 1;
    if queued == 0 || units > u16::MAX.into() {
        0
    } else {
        units as u16
    }
}

#[inline(always)]
fn stream_switch(ctx: &Arguments) {
    if !gate::is_open() {
        return;
    }
    let (prev, next) = (task(ctx, 1), task(ctx, 2));
    let (from, to) = (prev.group().probed_pod(), next.group().probed_pod());
    if from | to == pod::NOT_TRACED {
        return;
    }
    // Each side is left out by its own pod's budget.
    let admit = |pod| (pod != pod::NOT_TRACED).then(|| pods::admit(pod)).flatten();
    let leaves = admit(from);
    let enters = if to == from { leaves } else { admit(to) };
    let Some(flags) = leaves.or(enters) else {
        return;
    };
    let (leaves, enters) = (leaves.is_some(), enters.is_some());
    if leaves {
        goroutines::look();
    }
    let (preempted, state) = (ctx.arg::<u8>(0) != 0, prev.state());
    let how = if preempted || state == 0 {
        left::RUNNABLE
    } else if state & TASK_DEAD != 0 {
        left::DEAD
    } else if state & TASK_UNINTERRUPTIBLE != 0 {
        left::UNINTERRUPTIBLE
    } else {
        left::ASLEEP
    };
    // SAFETY: this CPU's own slot, and a switch is made with interrupts off.
    let Some(record) = SWITCH.get_ptr_mut(0).map(|slot| unsafe { &mut *slot }) else {
        return;
    };
    let switch = &mut record.switch;
    (switch.kind, switch.left, switch.call) = (kind::SWITCH, how as u16, call::OTHER as u16);
    // SAFETY: the helper takes no arguments.
    (switch.cpu, switch.at) = (unsafe { bpf_get_smp_processor_id() }, now());
    switch.prev = side(prev, leaves);
    switch.next = side(next, enters);
    switch.waited = waited(next);
    switch.stolen = steal::at_switch(prev.queue());
    if prev.is_reclaiming() {
        switch.call = call::RECLAIM as u16;
    } else if leaves && matches!(how, left::ASLEEP | left::UNINTERRUPTIBLE) {
        (record.until, record.peer) = (0, Endpoint::NONE);
        sleeps::describe(record, prev);
    } else if leaves && how == left::RUNNABLE && clocks::is_reading_wall_clock() {
        switch.call = call::WALL_CLOCK as u16;
    }
    let sent = if record.switch.kind == kind::SLEEP {
        RECORDS.output::<SleepRecord>(&*record, flags)
    } else {
        RECORDS.output::<SwitchRecord>(&record.switch, flags)
    };
    if sent.is_err() {
        count_loss();
    }
}

#[tracepoint]
pub fn switch_paths(ctx: Arguments) -> i32 {
    stream_switch(&ctx);
    0
}

/// Takes the place of `switch_paths` where functions cannot be hooked.
#[tracepoint]
pub fn switch_windows(ctx: Arguments) -> i32 {
    windows::at_switch(task(&ctx, 1), task(&ctx, 2));
    stream_switch(&ctx);
    0
}

#[inline(always)]
fn stream_wakeup(kind: u32, sleeper: Task<true>) {
    let Some(pod) = probed(sleeper) else { return };
    let how = match kind {
        kind::BORN => woken::BY_TASK,
        _ => context::of_wakeup(),
    };
    let mut wakeup = record(kind, sleeper, how);
    wakeup.cpu = sleeper.queue().cpu();
    if wakeup.detail == woken::BY_TASK && sleeper.is_frozen() {
        wakeup.detail = woken::BY_THAW;
    } else if matches!(wakeup.detail, woken::BY_TASK | woken::BY_LOCAL_PACKET) {
        with_current!(|waker| {
            wakeup.other_tid = waker.tid();
            if waker.group().is_traced() {
                wakeup.other_cgroup = waker.group().id();
            }
        });
    }
    pods::send(pod, &wakeup);
}

#[tracepoint]
pub fn waking(ctx: Arguments) -> i32 {
    stream_wakeup(kind::WAKING, task(&ctx, 0));
    0
}

#[tracepoint]
pub fn born(ctx: Arguments) -> i32 {
    stream_wakeup(kind::BORN, task(&ctx, 0));
    0
}

#[tracepoint]
pub fn migrate(ctx: Arguments) -> i32 {
    let moved = task(&ctx, 0);
    if let Some(pod) = probed(moved) {
        let mut migration = record(kind::MIGRATE, moved, moved.queue().cpu());
        migration.cpu = ctx.arg(1);
        pods::send(pod, &migration);
    }
    0
}
