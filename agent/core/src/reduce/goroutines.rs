//! What the goroutine that read each probe did, while that probe was in flight.

use std::collections::HashMap;

use crate::{
    event::GoroutineTime,
    record::abi::{GoroutineRecord, goroutine},
    units::{Span, Tid, Time},
};

/// 24 MiB. Changes beyond it count as lost.
const MAX_CHANGES: usize = 1_000_000;

/// What Go's scheduler takes a goroutine to be doing. Its thread may be throttled all the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goroutine {
    /// With its thread, if that is known.
    Running(Option<Tid>),
    Runnable,
    /// In a system call or in C code.
    Syscall(Option<Tid>),
    /// In `time.Sleep`. The state outlasts `until` if no thread is running to end it.
    Sleep {
        until: Time,
    },
    /// It waits for a socket or a pipe, and likewise for a thread to notice that one is ready.
    Network,
    /// For a channel, a lock or the collector, and so perhaps for work that is starved.
    Waiting,
    Unknown,
}

pub fn add_up(history: &[(Span, Goroutine)], time: &mut GoroutineTime) {
    for (span, doing) in history {
        let len_ns = span.len_ns();
        match doing {
            Goroutine::Running(_) => time.running_ns += len_ns,
            Goroutine::Runnable => time.runnable_ns += len_ns,
            Goroutine::Syscall(_) => time.syscall_ns += len_ns,
            Goroutine::Sleep { until } => {
                let overdue_ns = span.end.since(span.start.max(*until));
                time.sleep_ns += len_ns - overdue_ns;
                time.overdue_ns += overdue_ns;
            }
            Goroutine::Network => time.network_ns += len_ns,
            Goroutine::Waiting => time.waiting_ns += len_ns,
            Goroutine::Unknown => {}
        }
    }
}

#[derive(Clone, Copy)]
struct Change {
    at: Time,
    until: u64,
    /// One of [`goroutine`].
    state: u32,
    /// As the process itself numbers it.
    thread: u32,
}

#[derive(Default)]
struct Reader {
    changes: Vec<Change>,
    /// Each thread tells its own number, so this may be learnt after a change that names it.
    tids: HashMap<u32, Tid>,
    is_disowned: bool,
}

#[derive(Default)]
pub struct Goroutines {
    /// By the process, and the time of its first read of the probe.
    readers: HashMap<(Tid, Time), Reader>,
    changes: usize,
}

impl Goroutines {
    /// False if there is no room.
    pub fn push(&mut self, record: &GoroutineRecord) -> bool {
        let (key, at) = ((Tid(record.process), Time(record.read)), Time(record.at));
        if self.changes >= MAX_CHANGES {
            return false;
        }
        let reader = self.readers.entry(key).or_default();
        reader.is_disowned |= record.state == goroutine::NOT_THE_HANDLER;
        if record.tid != 0 {
            reader.tids.insert(record.thread, Tid(record.tid));
        }
        self.changes += reader.add(Change {
            at,
            until: record.until,
            state: record.state,
            thread: record.thread,
        });
        true
    }

    /// No probe that is still wanted began before `time`.
    pub fn forget_before(&mut self, time: Time) {
        self.readers.retain(|(_, read), _| *read >= time);
        self.changes = self.readers.values().map(|it| it.changes.len()).sum();
    }

    /// All of `span` in order, for the goroutine with which `process` first read a probe at `read`.
    /// `None` if that was not followed, or has left the connection to another.
    pub fn history(&self, process: Tid, read: Time, span: Span) -> Option<Vec<(Span, Goroutine)>> {
        let reader = self
            .readers
            .get(&(process, read))
            .filter(|it| !it.is_disowned)?;
        let (mut history, mut from, mut doing) = (Vec::new(), span.start, Goroutine::Unknown);
        for change in reader.changes.iter().take_while(|it| it.at < span.end) {
            let next = reader.state(change);
            if next != doing && change.at > from {
                history.push((from.to(change.at), doing));
                from = change.at;
            }
            doing = next;
        }
        history.extend((from < span.end).then(|| (from.to(span.end), doing)));
        Some(history)
    }
}

impl Reader {
    /// Returns how many changes it added, as the kernel also repeats a state.
    fn add(&mut self, mut change: Change) -> usize {
        let what = |it: &Change| (it.state, it.until, it.thread);
        match self.changes.last() {
            Some(last) if what(last) == what(&change) => return 0,
            // The stamps of two CPUs can cross by a little.
            Some(last) => change.at = change.at.max(last.at),
            None => {}
        }
        self.changes.push(change);
        1
    }

    fn state(&self, change: &Change) -> Goroutine {
        let thread = self.tids.get(&change.thread).copied();
        match change.state {
            goroutine::RUNNING => Goroutine::Running(thread),
            goroutine::RUNNABLE => Goroutine::Runnable,
            goroutine::SYSCALL => Goroutine::Syscall(thread),
            // Go sets the timer after the state, and its thread can be throttled in between.
            goroutine::SLEEP if Time(change.until) > change.at => Goroutine::Sleep {
                until: Time(change.until),
            },
            goroutine::NETWORK => Goroutine::Network,
            goroutine::WAITING => Goroutine::Waiting,
            _ => Goroutine::Unknown,
        }
    }
}

#[cfg(test)]
mod tests;
