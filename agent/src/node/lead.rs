//! Finds the process that a container's start has got to, and how hard that is working.
//!
//! A container can be throttled by some other work while its start only sleeps.

use std::collections::BTreeSet;

use super::procfs::{self, Status, Used};
use throttletrace_core::{
    event::Lead,
    reduce::schedules_itself,
    units::{SECOND, Time},
};

/// A process from outside that is younger than the first by more than this is an exec.
const TOGETHER_NS: u64 = 2 * SECOND;
/// A parent that uses less than one part in so many of the container's CPU only waits.
const IDLE_PARTS: u64 = 20;

struct Member {
    pid: u32,
    parent: u32,
    started: Time,
}

/// Where a container has several first processes, that of the idlest.
pub fn of(used: &Used) -> Option<Lead> {
    let pids = BTreeSet::from_iter(used.keys().map(|(pid, _)| *pid));
    let members = Vec::from_iter(pids.iter().filter_map(|&pid| {
        Some(Member {
            pid,
            parent: Status::of(pid).number("PPid")?.try_into().ok()?,
            started: procfs::started(pid)?,
        })
    }));
    let begun = members.iter().map(|it| it.started).min()?;
    let firsts = (members.iter())
        .filter(|it| !pids.contains(&it.parent) && it.started.since(begun) < TOGETHER_NS);
    let idle_ns = used.values().sum::<u64>() / IDLE_PARTS;
    // A script waits for the command that it began last.
    let awaited = |parent: &&Member| {
        let children = members.iter().filter(|it| it.parent == parent.pid);
        let is_idle = threads(used, parent.pid).map(|it| it.1).sum::<u64>() <= idle_ns;
        children
            .filter(|_| is_idle)
            .max_by_key(|it| it.pid.wrapping_sub(parent.pid))
    };
    let last = |first| {
        std::iter::successors(Some(first), awaited)
            .take(members.len())
            .last()
    };
    firsts.filter_map(last).map(|it| work(used, it.pid)).min()
}

/// Each with its CPU time.
fn threads(used: &Used, pid: u32) -> impl Iterator<Item = (u32, u64)> {
    (used.range((pid, 0)..=(pid, u32::MAX))).map(|(&(_, tid), &ns)| (tid, ns))
}

fn work(used: &Used, pid: u32) -> Lead {
    let is_go = Status::of(pid).is_go();
    // Java's launcher runs the program on its second thread.
    let place = usize::from(procfs::name(pid).is_some_and(|name| name == "java"));
    let mut oldest_first = Vec::from_iter(threads(used, pid));
    oldest_first.sort_by_key(|(tid, _)| tid.wrapping_sub(pid));
    let main_ns = oldest_first.get(place).map_or(0, |it| it.1);
    let has_tasks = |(tid, ns): (u32, u64)| {
        ns > 0 && procfs::name(tid).is_some_and(|name| schedules_itself(name.as_bytes()))
    };
    let may_wait_for_the_others = is_go
        || procfs::sleeps_in(pid).map_or(true, |call| {
            call.is_some_and(|it| it.number == libc::SYS_futex)
        })
        || threads(used, pid).any(has_tasks);
    Lead {
        // Go runs any goroutine on its first thread.
        thread_ns: if is_go { 0 } else { main_ns },
        process_ns: match may_wait_for_the_others {
            true => oldest_first.iter().map(|it| it.1).sum(),
            false => main_ns,
        },
    }
}
