//! The state of the goroutine that read a probe's request.
//!
//! It can change only while a thread of its process runs. So it is read whenever one of those
//! leaves its CPU or takes a timer's interrupt, which is also when that memory can be reached.

use aya_ebpf::{
    bindings::{BPF_NOEXIST, BPF_RB_FORCE_WAKEUP},
    helpers::bpf_get_current_pid_tgid,
    macros::map,
    maps::{HashMap, LruHashMap},
    programs::RawTracePointContext,
};

use super::sleeps;
use crate::{
    abi::{GoLayout, GoProcessRecord, GoroutineRecord, goroutine, kind, turn},
    common::{
        counter::Counter,
        gate,
        memory::{Ptr, layout, user},
        output::{QUIETLY, RECORDS, now},
        pods,
        registers::own_registers,
        structs::Task,
        turns,
    },
};

/// Goroutines followed at once in one process.
const SLOTS: usize = 8;
/// A state is sent again after this long, which mends a race between two CPUs.
const REPEAT_NS: u64 = 20_000_000;

/// Go's numbers for `g.atomicstatus`. It retires a number and never gives it a new meaning.
const RUNNABLE: u32 = 1;
const RUNNING: u32 = 2;
const SYSCALL: u32 = 3;
const WAITING: u32 = 4;
const DEAD: u32 = 6;
const COPYING_STACK: u32 = 8;
const PREEMPTED: u32 = 9;
/// Added to any of them while the collector scans the stack.
const SCANNED: u32 = 0x1000;

#[repr(C)]
struct Slot {
    /// The connection's id; 0 while the slot is free.
    probe: u64,
    socket: u64,
    pod: u64,
    g: u64,
    /// A `g` is used again for later goroutines, and an id is not.
    id: u64,
    sent: GoroutineRecord,
    claims: Counter,
}

#[repr(C)]
struct Process {
    layout: GoLayout,
    slots: [Slot; SLOTS],
}

/// By the process's number in the agent's PID namespace.
#[map]
static GO_LAYOUTS: LruHashMap<u32, GoLayout> = LruHashMap::with_max_entries(4096, 0);

/// The Go processes that have read a probe.
#[map]
static GO_PROCESSES: HashMap<u32, Process> = HashMap::with_max_entries(512, 0);

/// Until a Go process has read a probe, no switch need look for one.
static EVER_FOLLOWED: Counter = Counter::new();

/// Too large for the stack.
// SAFETY: every field is an integer.
static NEW_PROCESS: Process = unsafe { core::mem::zeroed() };

/// The depth and address of the agent's PID namespace, which in kind or minikube is not the first.
static mut AGENT_NAMESPACE: [u64; 2] = [0; 2];

/// `struct pid`: a task's number in each namespace, from the first down to its own.
#[derive(Clone, Copy)]
struct Numbers(Ptr<false>);

impl Numbers {
    #[inline(always)]
    fn of(task: Ptr<false>) -> Self {
        Self(task.follow(layout!(task_numbers)))
    }

    #[inline(always)]
    fn depth(self) -> u32 {
        self.0.read(layout!(pid_depth))
    }

    /// (number, namespace), which is a `struct upid`.
    #[inline(always)]
    fn at(self, depth: u32) -> (u32, u64) {
        let offset = layout!(pid_numbers).wrapping_add(depth.wrapping_mul(16));
        let [number, namespace]: [u64; 2] = self.0.read(offset);
        (number as u32, namespace)
    }
}

/// The running thread's number as Go knows it.
#[inline(always)]
fn own_thread() -> u32 {
    let numbers = Numbers::of(Task::current().0);
    numbers.at(numbers.depth()).0
}

/// The running process's number as the agent knows it; 0 if the agent cannot see it.
#[inline(always)]
fn process_for_agent() -> u32 {
    let numbers = Numbers::of(Task::current().0.follow(layout!(task_leader)));
    // SAFETY: aligned words, which only ever get one value.
    let [depth, namespace] = unsafe { (&raw const AGENT_NAMESPACE).read_volatile() };
    match numbers.at(depth as u32) {
        (number, found) if found == namespace && depth <= numbers.depth().into() => number,
        _ => 0,
    }
}

/// The agent runs this by system call, with a process and the words of its [`GoLayout`]. A run
/// for process 0 only shows where the agent is.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn go_layout(arguments: *mut core::ffi::c_void) -> u32 {
    let ctx = RawTracePointContext::new(arguments);
    let numbers = Numbers::of(Task::current().0);
    let own = [numbers.depth().into(), numbers.at(numbers.depth()).1];
    // SAFETY: as for the read.
    unsafe { (&raw mut AGENT_NAMESPACE).write_volatile(own) };
    let (process, words): (u32, [u64; 3]) = (ctx.arg(0), [ctx.arg(1), ctx.arg(2), ctx.arg(3)]);
    if process != 0 {
        // SAFETY: every field is an integer, and the words are aligned for any.
        let layout = unsafe { &*words.as_ptr().cast::<GoLayout>() };
        let _ = GO_LAYOUTS.insert(process, layout, 0);
    }
    0
}

/// The `g` that is making this system call, if the caller is Go code. Otherwise it is junk.
#[inline(always)]
fn calling_g() -> u64 {
    own_registers().read(layout!(regs_goroutine))
}

#[inline(always)]
fn field<T: Copy + Default>(base: u64, offset: u16) -> T {
    user(base.wrapping_add(offset.into()))
}

#[inline(always)]
fn thread_of(g: u64, layout: &GoLayout) -> u32 {
    field(field(g, layout.g_m), layout.m_thread)
}

#[inline(always)]
fn running_process() -> Option<*mut Process> {
    if EVER_FOLLOWED.get() == 0 {
        return None;
    }
    GO_PROCESSES.get_ptr_mut((bpf_get_current_pid_tgid() >> 32) as u32)
}

/// Asks the agent to read the running process's program.
#[inline(never)]
fn introduce(is_probed: bool) {
    let record = GoProcessRecord {
        kind: kind::GO_PROCESS,
        pid: process_for_agent(),
        cgroup: Task::current().group().id(),
        is_probed: is_probed.into(),
    };
    // A new server's first probe may come before the agent's next tick.
    let flags = if is_probed {
        QUIETLY
    } else {
        BPF_RB_FORCE_WAKEUP.into()
    };
    // No loss if it does not fit, as the next probe asks again.
    let _ = RECORDS.output::<GoProcessRecord>(&record, flags);
}

/// A traced process has opened a port.
#[inline(always)]
pub fn at_listen() {
    if Task::current().handles_sigurg() {
        introduce(false);
    }
}

/// The running process, which is traced, has ended or taken another program.
#[inline(never)]
pub fn forget_process() {
    let _ = GO_PROCESSES.remove(Task::current().process());
    let _ = GO_LAYOUTS.remove(process_for_agent());
}

/// A traced process that handles SIGURG has made its first read of a probe, at `read`.
#[inline(never)]
pub fn follow(probe: u64, socket: u64, read: u64, pod: u32) {
    let Some(layout) = GO_LAYOUTS.get_ptr(process_for_agent()) else {
        return introduce(true);
    };
    // SAFETY: the map is preallocated, so the pointer outlives this copy.
    let (layout, g, thread) = (unsafe { *layout }, calling_g(), own_thread());
    let id: u64 = field(g, layout.g_id);
    // Only a true `g`, read by the right layout, leads back to this very thread.
    if id == 0
        || thread_of(g, &layout) != thread
        || !matches!(
            field::<u32>(g, layout.g_status) & !SCANNED,
            RUNNING | SYSCALL
        )
    {
        return;
    }
    EVER_FOLLOWED.add(1);
    let ids = bpf_get_current_pid_tgid();
    let _ = GO_PROCESSES.insert((ids >> 32) as u32, &NEW_PROCESS, BPF_NOEXIST.into());
    // SAFETY: the map is preallocated, and a slot is filled only by the one CPU that claims it.
    let Some(process) = running_process().map(|process| unsafe { &mut *process }) else {
        return;
    };
    process.layout = layout;
    for slot in &mut process.slots {
        // Older kernels have no atomic exchange. Of two CPUs that meet here, both may pass on.
        slot.claims.add(1);
        let is_ours = slot.claims.get() == 1 && probe_of(slot) == 0;
        if is_ours {
            (slot.socket, slot.pod, slot.g, slot.id) = (socket, pod.into(), g, id);
            slot.sent = GoroutineRecord {
                kind: kind::GOROUTINE,
                state: goroutine::SYSCALL,
                at: read,
                read,
                until: 0,
                process: (ids >> 32) as u32,
                thread,
                tid: ids as u32,
                _pad: 0,
            };
            pods::send(slot.pod as u32, &slot.sent);
            set_probe(slot, probe);
        }
        slot.claims.add(-1);
        if is_ours {
            break;
        }
    }
}

#[inline(always)]
fn probe_of(slot: &Slot) -> u64 {
    // SAFETY: a reference is valid to read. Volatile, as other CPUs write it.
    unsafe { core::ptr::read_volatile(&slot.probe) }
}

#[inline(always)]
fn set_probe(slot: &mut Slot, probe: u64) {
    // SAFETY: a reference is valid to write. Volatile, as other CPUs read it.
    unsafe { core::ptr::write_volatile(&mut slot.probe, probe) };
}

#[inline(always)]
fn release(slot: &mut Slot, probe: u64, state: u32) {
    let record = GoroutineRecord {
        state,
        at: now(),
        ..slot.sent
    };
    if probe_of(slot) == probe {
        set_probe(slot, 0);
        pods::send(slot.pod as u32, &record);
    }
}

/// The server is writing to a probe's connection.
#[inline(never)]
pub fn at_write(probe: u64) {
    // SAFETY: as in `follow`.
    let Some(process) = running_process().map(|process| unsafe { &mut *process }) else {
        return;
    };
    let g = calling_g();
    for slot in &mut process.slots {
        if probe_of(slot) == probe {
            if slot.g != g {
                release(slot, probe, goroutine::NOT_THE_HANDLER);
            }
            break;
        }
    }
}

/// At a timer's interrupt, reports whether the running thread is collecting garbage. Only for that
/// does Go keep a goroutine on its thread and call it waiting.
#[inline(never)]
pub fn sample() {
    // SAFETY: as in `follow`.
    let Some(layout) = running_process().map(|process| unsafe { &(*process).layout }) else {
        return;
    };
    let m: u64 = field(calling_g(), layout.g_m);
    if field::<u32>(m, layout.m_thread) == own_thread() {
        let status: u32 = field(field(m, layout.m_running), layout.g_status);
        turns::stream(match status & !SCANNED {
            WAITING => turn::GO_COLLECTOR,
            _ => turn::GO_CODE,
        });
    }
}

/// Reports what has changed in the running process. The gate must be open.
#[inline(never)]
pub fn look() {
    // SAFETY: as in `follow`. Two CPUs that look at once can only send a state twice, or late.
    if let Some(process) = running_process().map(|process| unsafe { &mut *process }) {
        for slot in &mut process.slots {
            look_at(slot, &process.layout);
        }
    }
}

#[inline(never)]
fn look_at(slot: &mut Slot, layout: &GoLayout) {
    let probe = probe_of(slot);
    if probe == 0 {
        return;
    }
    let is_open = gate::followed(slot.socket).is_some_and(|state| state.id == probe);
    if !is_open && gate::followed(gate::AFTERMATH | probe).is_none() {
        return release(slot, probe, goroutine::ENDED);
    }
    let (g, at) = (slot.g, now());
    // Both are 0 if the memory cannot be read just now, as in a thread that is exiting.
    let (status, id): (u32, u64) = (field(g, layout.g_status), field(g, layout.g_id));
    if status & !SCANNED == DEAD || (id != slot.id && id != 0) {
        let state = if is_open {
            goroutine::NOT_THE_HANDLER
        } else {
            goroutine::ENDED
        };
        return release(slot, probe, state);
    }
    let (mut until, mut thread, mut tid) = (0, 0, 0);
    let state = match status & !SCANNED {
        RUNNABLE | PREEMPTED => goroutine::RUNNABLE,
        RUNNING | COPYING_STACK => goroutine::RUNNING,
        SYSCALL => goroutine::SYSCALL,
        WAITING => match u16::from(field::<u8>(g, layout.g_reason)) {
            reason if reason == layout.sleep => goroutine::SLEEP,
            reason if reason == layout.network => goroutine::NETWORK,
            reason if reason == layout.preempted => goroutine::RUNNABLE,
            _ => goroutine::WAITING,
        },
        _ => goroutine::UNKNOWN,
    };
    if state == goroutine::SLEEP && layout.g_timer != 0 {
        let when: u64 = field(field(g, layout.g_timer), layout.timer_when);
        if when != 0 {
            until = when.wrapping_sub(sleeps::namespace_offset(Task::current()));
        }
    } else if state == goroutine::RUNNING || state == goroutine::SYSCALL {
        thread = thread_of(g, layout);
        if thread == own_thread() {
            tid = bpf_get_current_pid_tgid() as u32;
        } else if thread == slot.sent.thread {
            tid = slot.sent.tid;
        }
    }
    let sent = &mut slot.sent;
    // One branch, where a comparison of each would give the verifier four.
    let changes = (state ^ sent.state) | (thread ^ sent.thread) | (tid ^ sent.tid);
    if core::hint::black_box(u64::from(changes) | (until ^ sent.until)) != 0
        || at.wrapping_sub(sent.at) > REPEAT_NS
    {
        let record = GoroutineRecord {
            state,
            at,
            until,
            thread,
            tid,
            ..*sent
        };
        if probe_of(slot) == probe {
            slot.sent = record;
            pods::send(slot.pod as u32, &record);
        }
    }
}
