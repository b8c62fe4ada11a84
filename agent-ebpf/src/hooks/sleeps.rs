//! What a thread goes to sleep for, read as it leaves the CPU, and its time in memory reclaim.
//!
//! The thread is still the running one then, so its files and memory can be read.

use crate::{
    abi::{ABSENT, SleepRecord, call, kind, left},
    common::{
        files::{File, Kind},
        hook::{Arguments, tracepoint},
        memory::{Ptr, layout, user},
        pods,
        registers::{NO_CALL, is_one_of, own_call, own_registers},
        steps,
        structs::{Task, with_current},
    },
};

const SECOND: u64 = 1_000_000_000;
/// Runtimes take naps all the time, whose ends are of no interest.
const NAP_NS: u64 = 1_000_000;
const CLOCK_REALTIME: u32 = 0;
const CLOCK_MONOTONIC: u32 = 1;
const CLOCK_BOOTTIME: u32 = 7;
const TIMER_ABSTIME: u32 = 1;
/// musl's resolver polls three slots, of which two are unused.
const FEW_DESCRIPTORS: u64 = 3;
const STANDARD_OUTPUT: u32 = 1;
const STANDARD_ERROR: u32 = 2;

/// Fills in the rest of a record whose switch says how the running thread, `task`, leaves.
#[inline(never)]
pub fn describe(record: &mut SleepRecord, task: Task<true>) {
    let (number, first) = own_call();
    record.switch.call = if task.is_frozen() {
        call::FROZEN
    } else if u32::from(record.switch.left) == left::UNINTERRUPTIBLE {
        uninterruptible(task, number)
    } else {
        interruptible(record, task, number, first)
    } as u16;
}

#[inline(always)]
fn uninterruptible(task: Task<true>, number: u32) -> u32 {
    if number == NO_CALL || task.has_bit(layout!(task_in_memstall)) {
        call::MEMORY
    } else if task.has_bit(layout!(task_in_iowait)) || (is_one_of!(number, sync_calls: 0 1 2 3)) {
        call::DISK
    } else {
        call::OTHER
    }
}

#[inline(always)]
fn interruptible(record: &mut SleepRecord, task: Task<true>, number: u32, first: u64) -> u32 {
    if number == layout!(futex_call) {
        return call::FUTEX;
    } else if is_one_of!(number, epoll_calls: 0 1 2 3) {
        return call::POLL;
    } else if is_one_of!(number, lock_calls: 0 1 2 3) {
        return call::FILE_LOCK;
    } else if is_one_of!(number, child_calls: 0 1) {
        return call::PROCESS;
    }
    let is_select = is_one_of!(number, poll_calls: 2 3);
    // A select on nothing is how Python slept up to 3.10.
    if (is_one_of!(number, sleep_calls: 0 1)) || (is_select && first as u32 == 0) {
        let now = record.switch.at;
        let until = expiry(own_registers(), number, first, now);
        if until > now.wrapping_add(NAP_NS) {
            (record.switch.kind, record.until) = (kind::SLEEP, until);
        }
        return call::SLEEP;
    }
    let is_write = is_one_of!(number, write_calls: 0 1 2 3);
    let is_poll = is_one_of!(number, poll_calls: 0 1);
    let descriptor = if is_poll {
        only_polled(first, own_registers().read(layout!(regs_args[1])))
    } else if is_write
        || number == layout!(connect_call)
        || (is_one_of!(number, read_calls: 0 1 2 3))
    {
        first as u32
    } else if is_select {
        return call::POLL;
    } else {
        return call::OTHER;
    };
    match on_file(record, task, descriptor, is_write) {
        call::OTHER if is_poll => call::POLL,
        found => found,
    }
}

/// The descriptor in an array of `pollfd`, if it has just one; otherwise [`ABSENT`].
#[inline(always)]
fn only_polled(array: u64, count: u64) -> u32 {
    let (mut found, mut used) = (ABSENT, 0);
    for index in 0..FEW_DESCRIPTORS {
        if index < count {
            // The kernel has just read it, so the memory is there.
            if let descriptor @ 0.. = user::<i32>(array.wrapping_add(index * 8)) {
                (found, used) = (descriptor as u32, used + 1);
            }
        }
    }
    if used == 1 && count <= FEW_DESCRIPTORS {
        found
    } else {
        ABSENT
    }
}

#[inline(always)]
fn on_file(record: &mut SleepRecord, task: Task<true>, descriptor: u32, is_write: bool) -> u32 {
    let file = File::of(task, descriptor);
    let between_processes = match descriptor {
        _ if !is_write => call::PROCESS,
        STANDARD_OUTPUT | STANDARD_ERROR => call::LOG,
        _ => call::PIPE,
    };
    let sock = match file.kind() {
        Kind::Socket(sock) => sock,
        Kind::Pipe => return between_processes,
        Kind::Other => return call::OTHER,
    };
    let found = if sock.is_unix() {
        // systemd gives a service a socket for its log.
        return if between_processes == call::LOG {
            call::LOG
        } else {
            call::UNIX
        };
    } else if sock.is_udp() {
        call::DATAGRAM
    } else if sock.is_tcp() && !sock.is_accepted() {
        call::UPSTREAM
    } else {
        return call::OTHER;
    };
    (record.switch.kind, record.peer) = (kind::SLEEP, sock.end(false));
    found
}

/// The length in a `timespec` or `timeval`.
#[inline(always)]
fn user_ns(address: u64, unit_ns: u64) -> u64 {
    let [seconds, rest] = user::<[u64; 2]>(address);
    // Some programs sleep for ever, and the sum must not wrap.
    (seconds.min(u32::MAX.into()) * SECOND).wrapping_add(rest.wrapping_mul(unit_ns))
}

/// When a plain sleep will end, on CLOCK_MONOTONIC; no later than `now` if that is not known.
#[inline(always)]
fn expiry(registers: Ptr<false>, number: u32, first: u64, now: u64) -> u64 {
    if number == layout!(sleep_calls[0]) {
        return now.wrapping_add(user_ns(first, 1));
    } else if number != layout!(sleep_calls[1]) {
        let unit_ns = if number == layout!(poll_calls[3]) {
            1
        } else {
            1000
        };
        return now.wrapping_add(user_ns(registers.read(layout!(regs_args[3])), unit_ns));
    }
    let time = user_ns(registers.read(layout!(regs_args[2])), 1);
    let is_absolute = registers.read::<u32>(layout!(regs_args[1])) & TIMER_ABSTIME != 0;
    let task = Task::current();
    match (first as u32, is_absolute) {
        (CLOCK_REALTIME | CLOCK_MONOTONIC | CLOCK_BOOTTIME, false) => now.wrapping_add(time),
        (CLOCK_MONOTONIC, true) => time.wrapping_sub(namespace_offset(task)),
        (CLOCK_REALTIME, true) => match realtime_offset(task) {
            0 => 0,
            offset => time.saturating_sub(offset),
        },
        _ => 0,
    }
}

/// How far the task's time namespace shifts the monotonic clock.
#[inline(always)]
pub fn namespace_offset(task: Task<false>) -> u64 {
    if layout!(time_offset) == ABSENT {
        return 0;
    }
    let namespaces = task.0.follow(layout!(task_namespaces));
    let time = namespaces.follow(layout!(namespaces_time));
    let [seconds, ns]: [u64; 2] = time.read(layout!(time_offset));
    seconds.wrapping_mul(SECOND).wrapping_add(ns)
}

/// No helper gives the wall clock, but any timer leads to the offset that the kernel keeps for it.
#[inline(always)]
fn realtime_offset(task: Task<false>) -> u64 {
    if layout!(timers_realtime_offset) == ABSENT {
        return 0;
    }
    let base = task.group().0.follow(layout!(group_timer_base));
    base.follow(layout!(base_timers))
        .read(layout!(timers_realtime_offset))
}

#[inline(always)]
fn stream_reclaim(has_begun: bool) -> i32 {
    with_current!(|task| {
        if let Some(pod) = steps::probed(task) {
            pods::send(pod, &steps::record(kind::RECLAIM, task, has_begun.into()));
        }
    });
    0
}

/// These two fire only in a cgroup that is at its memory limit.
#[tracepoint]
pub fn reclaim_begin(_: Arguments) -> i32 {
    stream_reclaim(true)
}

#[tracepoint]
pub fn reclaim_end(_: Arguments) -> i32 {
    stream_reclaim(false)
}
