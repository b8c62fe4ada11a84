//! Processes that come into a traced cgroup from outside: a container's own, and exec probes.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_probe_read_user};

use crate::{
    abi::{ExecRecord, FILE_BYTES, HEAD_BYTES, ProcessRecord, kind},
    gate, goroutines,
    hook::{Arguments, tracepoint},
    memory::{Ptr, layout},
    output::{QUIETLY, RECORDS, count_loss, now, send, send_start},
    structs::{Group, Task},
};

/// HUP, INT, QUIT, KILL, USR1, USR2, TERM, WINCH, PWR and RTMIN+3: images choose among these.
const STOP_SIGNALS: u64 =
    1 << 1 | 1 << 2 | 1 << 3 | 1 << 9 | 1 << 10 | 1 << 12 | 1 << 15 | 1 << 28 | 1 << 30 | 1 << 37;

#[inline(always)]
fn task(ctx: &Arguments, argument: usize) -> Task<true> {
    Task(Ptr::new(ctx.arg(argument)))
}

#[inline(always)]
fn record(kind: u32, entry: u64, task: Task<true>, detail: u32) -> ProcessRecord {
    ProcessRecord {
        kind,
        process: task.process(),
        at: now(),
        entry,
        cgroup: task.group().id(),
        started: Task(task.0.untyped()).process_started(),
        detail,
        copied: 0,
    }
}

#[inline(always)]
fn entry_of(task: Task<true>) -> Option<u64> {
    gate::is_open()
        .then(|| gate::followed(task.process().into()))?
        .map(|state| state.id)
}

/// Whether its parent is the runtime, not another process of the pod.
#[inline(always)]
fn is_from_outside(task: Task<true>) -> bool {
    !Task(task.0.follow(layout!(task_parent)))
        .group()
        .is_traced()
}

#[inline(always)]
fn enter(task: Task<true>, cgroup: u64, pod: u32) {
    let state = gate::fresh(0, pod);
    if entry_of(task).is_none() && gate::follow(task.process().into(), &state) {
        let record = record(kind::ENTER, state.id, task, 0);
        send_start(&ProcessRecord { cgroup, ..record }, record.at);
    }
}

/// A runtime writes the process to `cgroup.procs`. On v1 this fires for each hierarchy.
#[tracepoint]
pub fn process_moved(ctx: Arguments) -> i32 {
    let (moved, mover) = (task(&ctx, 2), Task::current());
    // A task that moves itself may not show its new group yet, so the destination is asked.
    let group = Group(Ptr::<false>::new(ctx.arg(0)).follow(layout!(cgroup_group)));
    if !group.0.is_null()
        && group.is_traced()
        && (mover.process() == moved.process() || !mover.group().is_traced())
    {
        enter(moved, group.id(), group.gate());
    }
    0
}

#[tracepoint]
pub fn process_forked(ctx: Arguments) -> i32 {
    let (parent, child) = (task(&ctx, 0), task(&ctx, 1));
    if child.tid() != child.process() || !child.group().is_traced() {
        return 0;
    }
    // CLONE_INTO_CGROUP, which runc uses from 1.4.
    if !parent.group().is_traced() {
        enter(child, child.group().id(), child.group().gate());
        return 0;
    }
    // CLONE_PARENT.
    let is_sibling = Task(child.0.follow(layout!(task_parent))).process() != parent.process();
    if is_sibling && is_from_outside(child) {
        let state = gate::followed(parent.process().into()).map(|state| *state);
        if let Some(state) = &state {
            gate::follow(child.process().into(), state);
            gate::forget(parent.process().into());
        }
        send(&record(
            kind::HAND_OVER,
            state.map_or(0, |state| state.id),
            child,
            parent.process(),
        ));
    }
    0
}

#[tracepoint]
pub fn process_executed(ctx: Arguments) -> i32 {
    let task = task(&ctx, 0);
    if task.group().is_traced() {
        goroutines::forget_process();
    }
    let Some(id) = entry_of(task) else { return 0 };
    let mut exec = record(kind::EXEC, id, task, 0);
    let file: u64 = Ptr::<false>::new(ctx.arg(2)).read(layout!(program_file));
    let memory = task.0.untyped().follow(layout!(task_memory));
    let (start, end): (u64, u64) = (
        memory.read(layout!(memory_args_start)),
        memory.read(layout!(memory_args_end)),
    );
    let Some(mut entry) = RECORDS.reserve::<ExecRecord>(0) else {
        count_loss();
        return 0;
    };
    // The barrier keeps the bound on the very register that the helper is given.
    let len = core::hint::black_box(end.wrapping_sub(start)).min(HEAD_BYTES as u64) as u32;
    let data = entry.as_mut_ptr();
    // SAFETY: each write stays inside the reserved record, and the helpers check their sources.
    unsafe {
        bpf_probe_read_kernel_str(
            (&raw mut (*data).file).cast(),
            FILE_BYTES as u32,
            file as *const _,
        );
        if bpf_probe_read_user((&raw mut (*data).arguments).cast(), len, start as *const _) == 0 {
            exec.copied = len;
        }
        (&raw mut (*data).process).write(exec);
    }
    entry.submit(QUIETLY);
    0
}

#[tracepoint]
pub fn process_signalled(ctx: Arguments) -> i32 {
    let (signal, task): (u32, _) = (ctx.arg(0), task(&ctx, 2));
    if signal < 64
        && STOP_SIGNALS >> signal & 1 != 0
        && task.group().is_traced()
        && !Task::current().group().is_traced()
        && is_from_outside(task)
    {
        send(&record(
            kind::SIGNAL,
            entry_of(task).unwrap_or(0),
            task,
            signal,
        ));
    }
    0
}

/// Fires for each thread; the process ends with the last.
#[tracepoint]
pub fn process_exited(ctx: Arguments) -> i32 {
    let task = task(&ctx, 0);
    let signals = task.0.follow(layout!(task_signals));
    if signals.read::<u32>(layout!(signals_live)) != 0 || !task.group().is_traced() {
        return 0;
    }
    goroutines::forget_process();
    let entry = entry_of(task);
    let mut exit = record(
        kind::OOM,
        entry.unwrap_or(0),
        task,
        task.0.read(layout!(task_exit_code)),
    );
    if !signals.follow(layout!(signals_oom)).is_null() {
        send(&exit);
    }
    if entry.is_some() || is_from_outside(task) {
        exit.kind = kind::EXIT;
        send(&exit);
        gate::forget(task.process().into());
    }
    0
}
