//! Processes that come into a traced cgroup from outside: a container's own, and exec probes.

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_probe_read_user};

use super::goroutines;
use crate::{
    abi::{ExecRecord, FILE_BYTES, HEAD_BYTES, ProcessRecord, kind},
    common::{
        gate,
        hook::{Arguments, tracepoint},
        memory::{Ptr, layout},
        output::{QUIETLY, RECORDS, count_loss, now, send, send_start},
        structs::{Group, Task},
    },
};

/// HUP, INT, QUIT, KILL, USR1, USR2, TERM, WINCH, PWR and RTMIN+3: images choose among these.
const STOP_SIGNALS: u64 =
    1 << 1 | 1 << 2 | 1 << 3 | 1 << 9 | 1 << 10 | 1 << 12 | 1 << 15 | 1 << 28 | 1 << 30 | 1 << 37;
/// In a followed process's `reads`, once it has run a program.
const HAS_RUN: u32 = 1;

#[inline(always)]
fn task(ctx: &Arguments, argument: usize) -> Task<true> {
    Task(Ptr::new(ctx.arg(argument)))
}

#[inline(always)]
fn record<const TYPED: bool>(
    kind: u32,
    entry: u64,
    task: Task<TYPED>,
    detail: u32,
) -> ProcessRecord {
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

/// Whether it is conmon's cgroup, which CRI-O and Podman may put beside the container's.
#[inline(never)]
fn is_a_monitors(group: Group<false>) -> bool {
    let node = group.0.follow(layout!(group_cgroup));
    let name = node.follow(layout!(cgroup_node)).follow(layout!(node_name));
    let (start, rest): (u64, u32) = (name.read(0), name.read(8));
    let is = |a, b| start == u64::from_ne_bytes(a) && rest == u32::from_ne_bytes(b);
    is(*b"crio-con", *b"mon-") || is(*b"libpod-c", *b"onmo")
}

/// Whether its processes are a traced workload's. The runtime's are outside, wherever they live.
#[inline(always)]
fn is_inside<const TYPED: bool>(group: Group<TYPED>) -> bool {
    group.is_traced() && !is_a_monitors(Group(group.0.untyped()))
}

#[inline(always)]
fn parent_of<const TYPED: bool>(task: Task<TYPED>) -> Task<TYPED> {
    Task(task.0.follow(layout!(task_parent)))
}

/// Whether its parent is the runtime, not another process of the pod.
#[inline(always)]
fn is_from_outside(task: Task<true>) -> bool {
    !is_inside(parent_of(task).group())
}

/// The child that a process leaves behind, if it never ran a program and so was only a stage.
#[inline(always)]
fn heir_of(task: Task<false>) -> Option<Task<false>> {
    const PF_FORKNOEXEC: u32 = 0x40;
    let leader = task.0.follow(layout!(task_leader));
    let list = task.0.address().wrapping_add(layout!(task_children).into());
    let first: u64 = task.0.read(layout!(task_children));
    let heir = Ptr::new(first.wrapping_sub(layout!(task_sibling).into()));
    (leader.read::<u32>(layout!(task_flags)) & PF_FORKNOEXEC != 0 && first != list)
        .then_some(Task(heir))
}

/// The conmon for which `task` runs a command, where CRI-O has moved that into the container. It
/// has run no program since it came, and has stayed out of the container's PID namespace.
#[inline(never)]
fn watcher_of(task: Task<false>) -> u32 {
    let depth = |of: Task<false>| -> u32 {
        let numbers = of.0.follow(layout!(task_numbers));
        numbers.read(layout!(pid_depth))
    };
    let is_watcher = |other: Task<false>| {
        gate::followed(other.process().into()).is_some_and(|state| state.reads != HAS_RUN)
            && depth(other) < depth(task)
    };
    // Until runc has exited, it stands between the two.
    let (parent, grandparent) = (parent_of(task), parent_of(parent_of(task)));
    if is_watcher(parent) {
        parent.process()
    } else if is_watcher(grandparent) {
        grandparent.process()
    } else {
        0
    }
}

/// The running process, or the nearest above it, that came in from outside and is followed; else 0.
#[inline(never)]
pub fn exec_above() -> u32 {
    /// A script may run a script, which runs `timeout`, which runs the client.
    const GENERATIONS: u32 = 6;
    let mut task = Task::current();
    if !task.group().is_traced() {
        return 0;
    }
    for _ in 0..GENERATIONS {
        if gate::followed(task.process().into()).is_some_and(|state| state.reads == HAS_RUN) {
            return task.process();
        }
        task = parent_of(task);
    }
    0
}

/// As the shell of `kubectl exec -it` does.
#[inline(always)]
fn leads_a_terminal(task: Task<true>) -> bool {
    let signals = task.0.untyped().follow(layout!(task_signals));
    signals.read::<u32>(layout!(signals_leader)) != 0
        && !signals.follow(layout!(signals_terminal)).is_null()
}

/// Of a process whose last thread is ending, with the children that it has waited for.
#[inline(always)]
fn cpu_us(last: Task<false>) -> u32 {
    let signals = last.0.follow(layout!(task_signals));
    let ns = (last.cpu_time())
        .wrapping_add(signals.read(layout!(signals_cpu_times[0])))
        .wrapping_add(signals.read(layout!(signals_cpu_times[1])))
        .wrapping_add(signals.read(layout!(signals_cpu_times[2])));
    (ns / 1000).min(u32::MAX.into()) as u32
}

/// `heir` goes on in the place of `stage`, a process of the runtime whose exit is of no note.
#[inline(always)]
fn hand_over<const TYPED: bool>(stage: u32, heir: Task<TYPED>) {
    let state = gate::followed(stage.into()).map(|state| *state);
    if let Some(state) = &state {
        gate::follow(heir.process().into(), state);
        gate::forget(stage.into());
    }
    let entry = state.map_or(0, |state| state.id);
    send(&record(kind::HAND_OVER, entry, heir, stage));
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
        && is_inside(group)
        && (mover.process() == moved.process() || !is_inside(mover.group()))
    {
        enter(moved, group.id(), group.gate());
    }
    0
}

#[tracepoint]
pub fn process_forked(ctx: Arguments) -> i32 {
    let (parent, child) = (task(&ctx, 0), task(&ctx, 1));
    if child.tid() != child.process() || !is_inside(child.group()) {
        return 0;
    }
    // CLONE_INTO_CGROUP, which crun uses, and runc from 1.4.
    if !is_inside(parent.group()) {
        enter(child, child.group().id(), child.group().gate());
        return 0;
    }
    // CLONE_PARENT.
    let is_sibling = parent_of(child).process() != parent.process();
    if is_sibling && is_from_outside(child) {
        hand_over(parent.process(), child);
    }
    0
}

#[tracepoint]
pub fn process_executed(ctx: Arguments) -> i32 {
    let task = task(&ctx, 0);
    if task.group().is_traced() {
        goroutines::forget_process();
    }
    if !gate::is_open() {
        return 0;
    }
    if entry_of(task).is_none()
        && let watcher @ 1.. = watcher_of(Task(task.0.untyped()))
    {
        hand_over(watcher, task);
    }
    let Some(state) = gate::followed(task.process().into()) else {
        return 0;
    };
    state.reads = HAS_RUN;
    let mut exec = record(kind::EXEC, state.id, task, leads_a_terminal(task).into());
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
    if signal >= 64 || STOP_SIGNALS >> signal & 1 == 0 || !is_inside(task.group()) {
        return 0;
    }
    let (sender, entry) = (Task::current(), entry_of(task));
    // An exec's parent is the runtime, wherever that lives.
    let is_its_watcher = entry.is_some() && sender.process() == parent_of(task).process();
    if is_its_watcher || (!is_inside(sender.group()) && is_from_outside(task)) {
        send(&record(kind::SIGNAL, entry.unwrap_or(0), task, signal));
    }
    0
}

/// Fires for each thread; the process ends with the last.
#[tracepoint]
pub fn process_exited(ctx: Arguments) -> i32 {
    let task = task(&ctx, 0);
    let signals = task.0.follow(layout!(task_signals));
    if signals.read::<u32>(layout!(signals_live)) != 0 || !is_inside(task.group()) {
        return 0;
    }
    goroutines::forget_process();
    let is_from_outside = is_from_outside(task);
    // crun forks and exits. Only the exit tells that from a fork to run a hook.
    if is_from_outside && let Some(heir) = heir_of(Task(task.0.untyped())) {
        hand_over(task.process(), heir);
    }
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
    if entry.is_some() || is_from_outside {
        (exit.kind, exit.copied) = (kind::EXIT, cpu_us(Task(task.0.untyped())));
        send(&exit);
        gate::forget(task.process().into());
    }
    0
}
