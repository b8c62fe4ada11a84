//! Throttle windows, read from the clocks that feed the kernel's own counter.
//!
//! A hook only chooses when to look. A window's length is how much the queue's total grew, so it
//! is exact however late its end is noticed.

use aya_ebpf::{
    macros::{btf_tracepoint, fexit, map},
    maps::HashMap,
    programs::{BtfTracePointContext, FExitContext},
};

use crate::{
    abi::{ABSENT, QueueKey, QueueState, WindowRecord, kind},
    memory::{Ptr, layout},
    output::{count_loss, now, send},
    structs::{Group, MAX_DEPTH, Queue, Task},
};

/// The loader sizes this by the number of CPUs.
#[map]
static QUEUES: HashMap<QueueKey, QueueState> = HashMap::with_max_entries(1, 0);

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
    send(&WindowRecord {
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

/// Reports what changed on a traced queue. The caller holds that CPU's scheduler lock.
#[inline(never)]
fn observe(queue: Queue<false>) {
    let key = key_of(queue);
    let (clock, now) = (queue.clock(), now());
    let clock_offset = now.wrapping_sub(clock);
    // `seed` has stored every older queue with a history, so an unknown one starts from zero.
    let (old_total, old_since) = load(&key).map_or((0, 0), |old| (old.total, old.since));

    let (total, since) = if has_clocks() {
        (queue.total(), queue.since())
    } else {
        // Before 6.6 the counter runs from throttle to unthrottle, as these hooks do.
        match (queue.is_throttled(), old_since) {
            (true, 0) => (old_total, clock),
            (true, _) | (false, 0) => (old_total, old_since),
            (false, _) => (old_total.wrapping_add(clock.wrapping_sub(old_since)), 0),
        }
    };
    if total == old_total && since == old_since && since != 0 {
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
        report(
            kind::WINDOW_UNPLACED,
            &key,
            now.wrapping_sub(len),
            len,
            total,
        );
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

/// Takes a queue's present state as its starting point. Runs on that queue's CPU.
#[inline(never)]
pub fn seed(queue: Queue<false>) {
    let throttled = queue.is_throttled();
    let (total, since) = if has_clocks() {
        (queue.total(), queue.since())
    } else {
        (0, if throttled { queue.clock() } else { 0 })
    };
    if (total == 0 && !throttled) || !queue.group().is_traced() {
        return;
    }
    let key = key_of(queue);
    if !has_clocks() && load(&key).is_some() {
        return;
    }
    let clock_offset = now().wrapping_sub(queue.clock());
    store(
        &key,
        &QueueState {
            address: queue.0.address(),
            total,
            since,
            clock_offset,
        },
    );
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
    } else {
        (state.since, state.total)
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

/// Observes `leaf` and the levels above it, up to its scope.
#[inline(never)]
fn observe_upwards(leaf: Queue<false>) {
    let mut group = leaf.group();
    if !group.is_traced() {
        return;
    }
    for _ in 0..MAX_DEPTH {
        observe(group.queue_beside(leaf));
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
            observe(group.queue_beside(leaf));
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
        if total != 0 && load(&key_of(entering)).is_none_or(|old| old.total != total) {
            observe_upwards(entering.untyped());
        }
    }
}

/// Up to 6.17, waking into a throttled queue starts its clock with no switch.
#[btf_tracepoint]
pub fn window_wakeup(ctx: BtfTracePointContext) -> i32 {
    let queue = Task::<true>(Ptr::new(ctx.arg(0))).queue();
    if queue.is_throttled() {
        observe_throttled(queue.untyped());
    }
    0
}

/// The `functions` way: `tg_throttle_down` and `tg_unthrottle_up`, which the kernel calls with
/// (group, rq) for the throttled group and each one below it.
#[inline(always)]
fn at_transition(ctx: &FExitContext) {
    let group = Group::<true>(Ptr::new(ctx.arg(0)));
    if group.is_traced() {
        let rq: u64 = ctx.arg(1);
        let root_queue = Queue(Ptr::new(rq.wrapping_add(layout!(rq_queue).into())));
        observe(Group(group.0.untyped()).queue_beside(root_queue));
    }
}

#[fexit]
pub fn window_throttle(ctx: FExitContext) -> i32 {
    at_transition(&ctx);
    0
}

#[fexit]
pub fn window_unthrottle(ctx: FExitContext) -> i32 {
    at_transition(&ctx);
    0
}
