//! Throttle windows, read from the clocks that feed the kernel's own counter.
//!
//! A hook only chooses when to look. A window's length is how much the queue's total grew, so it
//! is exact however late its end is noticed.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{Array, HashMap},
};

use crate::{
    abi::{ABSENT, QueueKey, QueueState, WindowRecord, kind},
    common::{
        hook::{Arguments, tracepoint},
        memory::{Ptr, layout},
        output::{count_loss, now, send_one_of_many},
        structs::{MAX_DEPTH, Queue, Task},
    },
};

/// The loader sizes this by the number of CPUs.
#[map]
static QUEUES: HashMap<QueueKey, QueueState> = HashMap::with_max_entries(1, 0);

/// 1 for each CPU on which `seed` has run. It cannot on one that is offline.
#[map]
static SEEDED: Array<u32> = Array::with_max_entries(1, 0);

/// When a queue is looked at.
#[derive(Clone, Copy, PartialEq)]
#[repr(u64)]
pub enum Moment {
    Throttle,
    Unthrottle,
    /// Some time after either.
    Later,
    /// The same, with no lock on its CPU, whose clock may then be stale.
    Unlocked,
}

/// CLOCK_MONOTONIC minus the scheduler's clock, for a look that is [`Moment::Unlocked`].
static mut CLOCK_OFFSET: u64 = 0;

/// The caller has just had the scheduler bring this CPU's clock up to date.
#[inline(always)]
pub fn compare_clocks() {
    let clock = Queue::root_of_this_cpu().clock();
    // SAFETY: an aligned word, which only the agent's one thread writes.
    unsafe { (&raw mut CLOCK_OFFSET).write_volatile(now().wrapping_sub(clock)) };
}

/// Steps spent on the groups under a throttled one. Windows beyond them come as unplaced.
const SUBTREE_STEPS: u32 = 16;

#[inline(always)]
fn has_clocks() -> bool {
    layout!(queue_total) != ABSENT
}

#[inline(always)]
fn key_of<const TYPED: bool>(queue: Queue<TYPED>) -> QueueKey {
    QueueKey {
        cgroup: queue.group().id(),
        cpu: queue.cpu().into(),
    }
}

#[inline(always)]
fn report(kind: u32, key: &QueueKey, start: u64, len: u64, total: u64) {
    send_one_of_many(&WindowRecord {
        kind,
        cpu: key.cpu as u32,
        cgroup: key.cgroup,
        start,
        len,
        total,
    });
}

#[inline(always)]
fn store(key: &QueueKey, state: &QueueState) {
    if QUEUES.insert(key, state, 0).is_err() {
        count_loss();
    }
}

#[inline(always)]
fn load(key: &QueueKey) -> Option<QueueState> {
    // SAFETY: the map's memory is preallocated, so the pointer outlives this copy.
    QUEUES.get_ptr(key).map(|state| unsafe { *state })
}

#[inline(always)]
pub fn forget(key: &QueueKey) {
    let _ = QUEUES.remove(key);
}

/// (total, since) that a queue with no stored state is taken to have had.
#[inline(always)]
fn baseline(queue: Queue<false>) -> (u64, u64) {
    // `seed` has stored every older queue with a history, so on its CPUs a new one starts from zero.
    let seeded = SEEDED.get(queue.cpu()).is_some_and(|done| *done != 0);
    if has_clocks() && !seeded {
        (queue.total(), 0)
    } else {
        (0, 0)
    }
}

/// The clocks that a kernel before 6.6 lacks, from (total, since) as they were. Its counter runs
/// from throttle to unthrottle, as these hooks do.
#[inline(always)]
fn keep_clocks(queue: Queue<false>, moment: Moment, old: (u64, u64), is_known: bool) -> (u64, u64) {
    let ((total, since), levels, clock) = (old, queue.throttled_levels(), queue.clock());
    // A kprobe is skipped if it interrupts another, or any process's access to a BPF map. That
    // window is then left out, as it would otherwise swallow the time up to the next.
    let is_first = moment == Moment::Throttle && levels == 1;
    if (is_first && since != 0) || (levels == 0 && since == 0 && is_known) {
        count_loss();
    }
    match (levels, since) {
        (0, 0) => old,
        (0, _) => (total.wrapping_add(clock.wrapping_sub(since)), 0),
        _ if is_first || since == 0 => (total, clock),
        _ => old,
    }
}

/// Reports what changed on a traced queue. Two looks that meet may both report a window.
#[inline(never)]
pub fn observe(queue: Queue<false>, moment: Moment) {
    let key = key_of(queue);
    let now = now();
    let clock_offset = match moment {
        // SAFETY: an aligned word.
        Moment::Unlocked => unsafe { (&raw const CLOCK_OFFSET).read_volatile() },
        _ => now.wrapping_sub(queue.clock()),
    };
    let stored = load(&key).map(|old| (old.total, old.since));
    let old @ (old_total, old_since) = stored.unwrap_or_else(|| baseline(queue));
    let (total, since) = if has_clocks() {
        (queue.total(), queue.since())
    } else {
        keep_clocks(queue, moment, old, stored.is_some())
    };
    if total == old_total && since == old_since && (since != 0 || moment == Moment::Unlocked) {
        return;
    }

    let len = total.wrapping_sub(old_total);
    if len != 0 && old_since != 0 {
        report(
            kind::WINDOW_CLOSED,
            &key,
            old_since.wrapping_add(clock_offset),
            len,
            total,
        );
    } else if len != 0 {
        // The clock starts when a task is first held back, which from 6.18 is always after the
        // throttle. A window that ends just now is placed by its length.
        let kind = if moment == Moment::Unthrottle {
            kind::WINDOW_CLOSED
        } else {
            kind::WINDOW_UNPLACED
        };
        report(kind, &key, now.wrapping_sub(len), len, total);
    }
    if since != 0 {
        report(
            kind::WINDOW_OPENED,
            &key,
            since.wrapping_add(clock_offset),
            0,
            total,
        );
    } else if queue.is_throttled() {
        report(kind::WINDOW_OPENED, &key, 0, 0, total);
    }
    store(
        &key,
        &QueueState {
            address: queue.0.address(),
            total,
            since,
            clock_offset,
        },
    );
}

/// Before 6.6: the earliest throttle that still holds `queue`, which is what the kernel will count from.
#[inline(always)]
fn throttled_since(queue: Queue<false>) -> u64 {
    let (mut group, mut since) = (queue.group(), queue.clock());
    for _ in 0..MAX_DEPTH {
        since = since.min(group.queue_beside(queue).own_since().unwrap_or(since));
        group = group.parent();
        if group.0.is_null() {
            break;
        }
    }
    since
}

/// Takes a queue's present state as its starting point. Runs on that queue's CPU.
#[inline(never)]
pub fn seed(queue: Queue<false>) {
    let throttled = queue.is_throttled();
    let total = if has_clocks() { queue.total() } else { 0 };
    if (total == 0 && !throttled) || !queue.group().is_traced() {
        return;
    }
    let key = key_of(queue);
    let mut state = QueueState {
        address: queue.0.address(),
        total,
        since: 0,
        clock_offset: now().wrapping_sub(queue.clock()),
    };
    if has_clocks() {
        state.since = queue.since();
        store(&key, &state);
    } else {
        state.since = throttled_since(queue);
        // These kernels unthrottle from any CPU, and what a hook has stored is newer.
        if QUEUES.insert(key, state, BPF_NOEXIST.into()).is_err() {
            return;
        }
    }
    if throttled {
        report(kind::WINDOW_OPENED, &key, 0, 0, total);
    }
}

/// Says whether a window is still open. It holds no lock, so it changes nothing.
#[inline(always)]
pub fn poll(key: &QueueKey) {
    let Some(state) = load(key) else { return };
    let queue = Queue::<false>(Ptr::new(state.address));
    // The cgroup may be gone and its memory reused.
    if queue.group().id() != key.cgroup {
        return;
    }
    let (since, total) = if has_clocks() {
        (queue.since(), queue.total())
    } else if queue.is_throttled() {
        (state.since, state.total)
    } else {
        (0, state.total)
    };
    let len = total.wrapping_sub(state.total);
    if len != 0 && state.since != 0 {
        report(
            kind::WINDOW_CLOSED,
            key,
            state.since.wrapping_add(state.clock_offset),
            len,
            total,
        );
    } else if len != 0 {
        report(
            kind::WINDOW_UNPLACED,
            key,
            now().wrapping_sub(len),
            len,
            total,
        );
    } else if since != 0 {
        report(
            kind::WINDOW_OPENED,
            key,
            since.wrapping_add(state.clock_offset),
            0,
            total,
        );
    } else if !queue.is_throttled() {
        report(kind::WINDOW_CLOSED, key, 0, 0, total);
    }
}

/// Reports what no hook has seen of a queue. Moving a task in or out throttles one with no switch.
#[inline(never)]
pub fn recheck(queue: Queue<false>) {
    if !has_clocks() || (queue.total() | queue.since()) == 0 || !queue.group().is_traced() {
        return;
    }
    let key = key_of(queue);
    let unseen = QueueState {
        address: queue.0.address(),
        total: baseline(queue).0,
        since: 0,
        clock_offset: now().wrapping_sub(queue.clock()),
    };
    // What a hook has stored is newer.
    let _ = QUEUES.insert(key, unseen, BPF_NOEXIST.into());
    poll(&key);
}

/// Observes `leaf` and the levels above it, up to its scope.
#[inline(never)]
fn observe_upwards(leaf: Queue<false>) {
    let mut group = leaf.group();
    if !group.is_traced() {
        return;
    }
    for _ in 0..MAX_DEPTH {
        observe(group.queue_beside(leaf), Moment::Later);
        if group.is_scope() {
            break;
        }
        group = group.parent();
    }
}

/// Observes every traced queue that is throttled together with `leaf`.
///
/// Up to 6.17 a throttle starts the clock of each group below it that has a task waiting, and
/// none of those tasks is switched out to tell us.
#[inline(never)]
fn observe_subtree(leaf: Queue<false>) {
    let mut top = leaf.group();
    for _ in 0..MAX_DEPTH {
        let parent = top.parent();
        if parent.0.is_null() || !parent.queue_beside(leaf).is_throttled() {
            break;
        }
        top = parent;
    }
    let (mut group, mut rising) = (top, false);
    for _ in 0..SUBTREE_STEPS {
        if !rising && group.is_traced() {
            observe(group.queue_beside(leaf), Moment::Later);
        }
        let Some(next) = group.step(rising, top) else {
            break;
        };
        (group, rising) = next;
    }
}

#[inline(always)]
fn observe_throttled(leaf: Queue<false>) {
    observe_upwards(leaf);
    if layout!(throttles_whole_queue) != 0 {
        observe_subtree(leaf);
    }
}

/// The `tracepoints` way to see windows.
#[inline(always)]
pub fn at_switch(prev: Task<true>, next: Task<true>) {
    let (leaving, entering) = (prev.queue(), next.queue());
    if leaving.is_throttled() {
        observe_throttled(leaving.untyped());
    }
    // A task that was held back always follows one of another group.
    if entering.0.address() != leaving.0.address() {
        let total = entering.total();
        if total != 0
            && next.group().is_traced()
            && load(&key_of(entering)).is_none_or(|old| old.total != total)
        {
            observe_upwards(entering.untyped());
        }
    }
}

/// Up to 6.17, waking into a throttled queue starts its clock with no switch.
#[tracepoint]
pub fn window_wakeup(ctx: Arguments) -> i32 {
    let queue = Task::<true>(Ptr::new(ctx.arg(0))).queue();
    if queue.is_throttled() {
        observe_throttled(queue.untyped());
    }
    0
}
