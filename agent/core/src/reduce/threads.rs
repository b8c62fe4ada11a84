//! What each traced thread did while probes were in flight.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::{
    event::Wait,
    record::abi::{SchedRecord, SocketRecord, WAIT_UNIT_NS, call, flag, kind, left, turn, woken},
    units::{CgroupId, Cpu, MS, Span, Tid, Time},
};

/// A timed wait on a lock that is shorter than this is a retry, not a sleep.
const RETRY_NS: u64 = 8 * MS;
/// 128 MiB. Steps beyond it count as lost.
const MAX_STEPS: usize = 4_000_000;

#[derive(Clone, Copy, Debug)]
struct Step {
    at: Time,
    cgroup: CgroupId,
    /// For a switch, the other task's cgroup. For a wake-up, the waker if that is traced. For a
    /// turn, the probe whose request was read, if any.
    other: u64,
    cpu: u16,
    /// The record's detail, or the CPU that a migration leaves.
    detail: u16,
    kind: u8,
    call: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sleep {
    /// The traced thread that ended it.
    pub waker: Option<Tid>,
    pub wait: Option<Wait>,
    pub on_lock: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Running,
    /// `rival` had the CPU at one end of the wait; 0 for none.
    Runnable {
        cgroup: CgroupId,
        cpu: Cpu,
        rival: CgroupId,
    },
    Asleep(Sleep),
    Unborn {
        parent: Option<Tid>,
    },
    Dead,
    /// Its steps contradict each other, so one was lost.
    Unknown,
}

impl Activity {
    pub fn is_awake(self) -> bool {
        matches!(self, Self::Running | Self::Runnable { .. } | Self::Unknown)
    }
}

/// A sign that a thread serves more than one request.
pub struct Turn {
    pub at: Time,
    /// One of [`turn`].
    pub how: u32,
}

#[derive(Default)]
struct Thread {
    steps: VecDeque<Step>,
    cgroup: CgroupId,
    process: Tid,
    seen: Time,
}

#[derive(Default)]
pub struct Threads {
    threads: HashMap<Tid, Thread>,
    steps: usize,
}

impl Threads {
    /// False if there is no room.
    pub fn push(&mut self, record: &SchedRecord) -> bool {
        let mut other = record.other_cgroup;
        if matches!(record.kind, kind::WAKING | kind::BORN) && other != 0 && self.steps < MAX_STEPS
        {
            let waker = self.threads.entry(Tid(record.other_tid)).or_default();
            (waker.cgroup, waker.seen) = (CgroupId(other), Time(record.at));
            other = record.other_tid.into();
        }
        let step = Step {
            at: Time(record.at),
            cgroup: CgroupId(record.cgroup),
            other,
            cpu: record.cpu as u16,
            detail: record.detail as u16,
            kind: record.kind as u8,
            call: record.other_tid as u8,
        };
        self.add(Tid(record.tid), Tid(record.process), step)
    }

    /// To one probe, the reading of another is other work.
    pub fn note_socket(&mut self, record: &SocketRecord) {
        if record.kind == kind::READ
            && record.flags & flag::TRACED != 0
            && record.flags & flag::SERVER != 0
        {
            let (at, cgroup, detail) = (
                Time(record.at),
                CgroupId(record.cgroup),
                turn::OTHER_READ as u16,
            );
            let step = Step {
                at,
                cgroup,
                other: record.probe,
                cpu: 0,
                detail,
                kind: kind::LOOP_TURN as u8,
                call: 0,
            };
            self.add(Tid(record.tid), Tid(record.process), step);
        }
    }

    fn add(&mut self, tid: Tid, process: Tid, mut step: Step) -> bool {
        if self.steps >= MAX_STEPS {
            return false;
        }
        self.steps += 1;
        let thread = self.threads.entry(tid).or_default();
        // The ring's order is the true one; stamps from two CPUs can cross by a little.
        step.at = step
            .at
            .max(thread.steps.back().map_or(Time(0), |last| last.at));
        (thread.cgroup, thread.process, thread.seen) = (step.cgroup, process, step.at);
        thread.steps.push_back(step);
        true
    }

    pub fn steps_held(&self) -> usize {
        self.steps
    }

    pub fn is_crowded(&self) -> bool {
        self.steps > MAX_STEPS / 2
    }

    pub fn forget_before(&mut self, time: Time) {
        self.threads.retain(|_, thread| {
            let old = thread
                .steps
                .iter()
                .take_while(|step| step.at < time)
                .count();
            thread.steps.drain(..old);
            thread.steps.shrink_to(thread.steps.len() * 4);
            self.steps -= old;
            thread.seen >= time || !thread.steps.is_empty()
        });
    }

    pub fn cgroup(&self, tid: Tid) -> Option<CgroupId> {
        self.threads.get(&tid).map(|thread| thread.cgroup)
    }

    /// The threads that did something in `span`. Of any other, nothing is known.
    pub fn active(&self, span: Span) -> impl Iterator<Item = (Tid, CgroupId)> {
        let active = self
            .threads
            .iter()
            .filter(move |(tid, _)| self.steps(**tid, span).next().is_some());
        active.map(|(tid, thread)| (*tid, thread.cgroup))
    }

    /// Those of them in one process.
    pub fn of_process(&self, process: Tid, span: Span) -> impl Iterator<Item = Tid> {
        let is_its = move |tid: &Tid| {
            self.threads
                .get(tid)
                .is_some_and(|thread| thread.process == process)
        };
        self.active(span).map(|(tid, _)| tid).filter(is_its)
    }

    fn steps(&self, tid: Tid, span: Span) -> impl Iterator<Item = &Step> {
        self.threads.get(&tid).into_iter().flat_map(move |thread| {
            let first = thread.steps.partition_point(|step| step.at < span.start);
            thread
                .steps
                .range(first..)
                .take_while(move |step| step.at <= span.end)
        })
    }

    /// Without the reads of the connection that the thread `reader` read from at `read`.
    pub fn turns(
        &self,
        tid: Tid,
        span: Span,
        (reader, read): (Tid, Time),
    ) -> impl Iterator<Item = Turn> {
        let own = self
            .steps(reader, read.to(span.end))
            .find(|step| step.is(kind::LOOP_TURN) && step.other != 0);
        let own = own.map(|step| step.other);
        let turns = self
            .steps(tid, span)
            .filter(move |step| step.is(kind::LOOP_TURN) && Some(step.other) != own);
        turns.map(|step| Turn {
            at: step.at,
            how: step.detail.into(),
        })
    }

    /// How often it accepted, read or waited for sockets.
    pub fn socket_calls(&self, tid: Tid, span: Span) -> (usize, usize) {
        let turns = || {
            self.steps(tid, span)
                .filter(|step| step.is(kind::LOOP_TURN))
        };
        (
            turns()
                .filter(|step| u32::from(step.detail) == turn::ACCEPT)
                .count(),
            turns().count(),
        )
    }

    /// (time, waker, thread) of each thread that did nothing in `span` until a traced one woke it.
    pub fn first_wakings(&self, span: Span) -> Vec<(Time, Tid, Tid)> {
        let firsts = self
            .threads
            .keys()
            .filter_map(|tid| Some((*tid, self.steps(*tid, span).next()?)));
        let woken = firsts
            .filter(|(_, step)| (step.is(kind::WAKING) || step.is(kind::BORN)) && step.other != 0);
        let mut wakings: Vec<_> = woken
            .map(|(tid, step)| (step.at, Tid(step.other as u32), tid))
            .collect();
        wakings.sort_unstable();
        wakings
    }

    /// The CPU time of a process and all that it started within `span`.
    pub fn cpu_of_family(&self, process: Tid, span: Span) -> u64 {
        let mut family: HashSet<Tid> = self.of_process(process, span).chain([process]).collect();
        for (_, parent, child) in self.first_wakings(span) {
            if family.contains(&parent)
                && self
                    .steps(child, span)
                    .next()
                    .is_some_and(|step| step.is(kind::BORN))
            {
                family.insert(child);
            }
        }
        let stretches = family.into_iter().flat_map(|tid| self.history(tid, span));
        stretches
            .filter(|(_, doing)| *doing == Activity::Running)
            .map(|(stretch, _)| stretch.len_ns())
            .sum()
    }

    /// All of `span`, in order. The gate must have been open throughout it, and a thread with no
    /// step in it must be known to have run.
    pub fn history(&self, tid: Tid, span: Span) -> Vec<(Span, Activity)> {
        let steps: Vec<&Step> = self
            .steps(tid, span)
            .filter(|step| !step.is(kind::LOOP_TURN))
            .collect();
        let mut history = Vec::new();
        let (mut from, mut doing, mut woken_early) = (span.start, before(&steps), false);
        for step in steps {
            let (was, next) = match (u32::from(step.kind), doing) {
                (kind::SWITCH_IN, Activity::Runnable { .. }) => {
                    (step.runnable(), Activity::Running)
                }
                // The wake-up overtook the thread on its way to sleep.
                (kind::SWITCH_IN, Activity::Asleep(_)) if woken_early => {
                    (step.runnable(), Activity::Running)
                }
                // The wake-up went unseen. Only a plain sleep is sure to have had no waker to follow.
                (kind::SWITCH_IN, Activity::Asleep(sleep))
                    if sleep.wait == Some(Wait::Timer) && step.detail != 0 =>
                {
                    let queued = step.at.minus(u64::from(step.detail) * WAIT_UNIT_NS);
                    history.push((from.to(queued.max(from)), doing));
                    from = queued.max(from);
                    (step.runnable(), Activity::Running)
                }
                (kind::SWITCH_IN, _) => (Activity::Unknown, Activity::Running),
                (kind::SWITCH_OUT, Activity::Running) => (doing, step.left()),
                (kind::SWITCH_OUT, _) => (Activity::Unknown, step.left()),
                (kind::WAKING, Activity::Asleep(sleep)) => {
                    (Activity::Asleep(step.ending(sleep)), step.runnable())
                }
                (kind::BORN, _) => (
                    Activity::Unborn {
                        parent: step.waker(),
                    },
                    step.runnable(),
                ),
                (kind::MIGRATE, Activity::Runnable { .. }) => (doing, step.runnable()),
                (other, _) => {
                    woken_early |= other == kind::WAKING;
                    continue;
                }
            };
            woken_early &= matches!(next, Activity::Asleep(_));
            history.push((from.to(step.at), was));
            (from, doing) = (step.at, next);
        }
        history.push((from.to(span.end), doing));
        history.retain(|(stretch, _)| stretch.len_ns() > 0);
        join_retries(&mut history);
        history
    }
}

/// Python waits for its interpreter lock in spells of 5 ms, each ended by a timer and only the
/// last by the holder. Such a run is one wait for that thread.
fn join_retries(history: &mut [(Span, Activity)]) {
    let mut holder = None;
    for (span, doing) in history.iter_mut().rev() {
        match doing {
            Activity::Asleep(sleep) if sleep.on_lock && sleep.waker.is_some() => {
                holder = sleep.waker
            }
            Activity::Asleep(sleep)
                if sleep.on_lock && sleep.wait == Some(Wait::Timer) && span.len_ns() < RETRY_NS =>
            {
                sleep.waker = holder;
            }
            Activity::Running if span.len_ns() < MS => {}
            Activity::Runnable { .. } => {}
            _ => holder = None,
        }
    }
}

/// What a thread must have been doing for these to be its next steps.
fn before(steps: &[&Step]) -> Activity {
    let Some(first) = steps.first() else {
        return Activity::Running;
    };
    match first.kind.into() {
        kind::SWITCH_IN => first.runnable(),
        kind::MIGRATE => Step {
            cpu: first.detail,
            ..**first
        }
        .runnable(),
        kind::WAKING if !steps.get(1).is_some_and(|next| next.is(kind::SWITCH_OUT)) => {
            Activity::Asleep(Sleep::default())
        }
        _ => Activity::Running,
    }
}

impl Step {
    fn is(&self, kind: u32) -> bool {
        u32::from(self.kind) == kind
    }

    fn waker(&self) -> Option<Tid> {
        (self.other != 0).then_some(Tid(self.other as u32))
    }

    fn runnable(&self) -> Activity {
        let is_switch = self.is(kind::SWITCH_IN) || self.is(kind::SWITCH_OUT);
        let rival = CgroupId(if is_switch { self.other } else { 0 });
        Activity::Runnable {
            cgroup: self.cgroup,
            cpu: Cpu(self.cpu.into()),
            rival,
        }
    }

    /// What a thread does after this switch-out.
    fn left(&self) -> Activity {
        let wait = match (self.detail.into(), self.call.into()) {
            (left::RUNNABLE, _) => return self.runnable(),
            (left::DEAD, _) => return Activity::Dead,
            (left::UNINTERRUPTIBLE, _) => Some(Wait::Disk),
            (_, call::FUTEX | call::FILE_LOCK) => Some(Wait::Lock),
            (_, call::SLEEP) => Some(Wait::Timer),
            _ => None,
        };
        Activity::Asleep(Sleep {
            waker: None,
            wait,
            on_lock: wait == Some(Wait::Lock),
        })
    }

    /// `sleep`, with what this wake-up adds.
    fn ending(&self, sleep: Sleep) -> Sleep {
        let wait = match (self.detail.into(), sleep.wait) {
            (_, Some(Wait::Disk)) => Wait::Disk,
            (woken::BY_TIMER, _) => Wait::Timer,
            (woken::BY_PACKET | woken::BY_LOCAL_PACKET, _) => Wait::Socket,
            (_, Some(wait)) => wait,
            (woken::BY_TASK, None) => Wait::Process,
            _ => Wait::Other,
        };
        Sleep {
            waker: self.waker(),
            wait: Some(wait),
            ..sleep
        }
    }
}
