//! Programs that are never attached: the agent runs them by system call.

use aya_ebpf::programs::RawTracePointContext;

use super::{refills, requests, upstreams, windows};
use crate::{
    abi::{QueueKey, SyncRecord, command, kind, visit},
    common::{
        gate,
        memory::Ptr,
        namespaces,
        output::{LOST, now, send, want_alarms},
        pods, ports, scopes,
        structs::{Group, Queue},
    },
};

/// Returns the low half of the count of lost records, which aya's attribute would throw away.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn control(arguments: *mut core::ffi::c_void) -> u32 {
    let ctx = RawTracePointContext::new(arguments);
    let queue = QueueKey {
        cgroup: ctx.arg(1),
        cpu: ctx.arg(2),
    };
    match ctx.arg::<u64>(0) {
        command::POLL => windows::poll(&queue),
        command::SYNC => send(&SyncRecord {
            kind: kind::SYNC,
            _pad: 0,
            at: now(),
        }),
        command::FORGET => gate::forget_if_still(ctx.arg(1), ctx.arg(2)),
        command::DESCRIBE => gate::describe(ctx.arg(1)),
        command::FORGET_QUEUE => {
            scopes::forget(queue.cgroup);
            windows::forget(&queue);
        }
        command::SCOPES_NAMED => scopes::revise(),
        command::NAME_POD => scopes::name(ctx.arg(1), ctx.arg(2)),
        command::TEACH => {
            let words: [u64; 3] = [ctx.arg(2), ctx.arg(3), ctx.arg(4)];
            // SAFETY: every field is an integer, and the words are aligned for any.
            pods::teach(unsafe { &*words.as_ptr().cast() }, ctx.arg(1));
        }
        command::MUTE => pods::mute(ctx.arg(1), ctx.arg(2)),
        command::COUNT_POD_LOSSES => return pods::losses(ctx.arg(1)) as u32,
        command::ARMED => upstreams::note_armed(ctx.arg::<u64>(1) != 0),
        command::WANT_ALARMS => want_alarms(ctx.arg::<u64>(1) != 0),
        command::WANT_REFILLS => refills::want(ctx.arg::<u64>(1) != 0),
        command::COMPARE_CLOCKS => {
            windows::compare_clocks();
            return refills::CUT_SHORT.get() as u32;
        }
        command::SAMPLE => requests::sample_one_in(ctx.arg(1)),
        command::ADD_PORT => ports::add(ctx.arg(1), ctx.arg(2)),
        command::FIND_LINK => return namespaces::linked(ctx.arg(1), ctx.arg(2)),
        _ => {}
    }
    LOST.get() as u32
}

/// Where `walk` stands between two runs.
/// Volatile, or the compiler splits it in two and its BTF no longer fits.
static mut CURSOR: [u64; 2] = [0; 2];

const STEPS_PER_RUN: u32 = 16;

/// Visits this CPU's queues, a few groups at a time. Its arguments are the number of the run, and
/// one of [`visit`]. It returns 1 while there is more to do.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn walk(arguments: *mut core::ffi::c_void) -> u32 {
    let ctx = RawTracePointContext::new(arguments);
    refills::meet_this_cpu();
    let root_queue = Queue::root_of_this_cpu();
    let root = root_queue.group();
    let (mut group, mut rising) = (root, false);
    if ctx.arg::<u64>(0) != 0 {
        // SAFETY: the agent makes one run at a time.
        let cursor = unsafe { (&raw const CURSOR).read_volatile() };
        (group, rising) = (Group(Ptr::new(cursor[0])), cursor[1] != 0);
    }
    for _ in 0..STEPS_PER_RUN {
        if !rising {
            let queue = group.queue_beside(root_queue);
            match ctx.arg(1) {
                visit::SEED => windows::seed(queue),
                _ => windows::recheck(queue),
            }
        }
        let Some(next) = group.step(rising, root) else {
            return 0;
        };
        (group, rising) = next;
    }
    // SAFETY: as above.
    unsafe { (&raw mut CURSOR).write_volatile([group.0.address(), rising.into()]) };
    1
}
