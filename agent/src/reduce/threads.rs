//! What each traced thread did while probes were in flight.

use std::collections::{HashMap, VecDeque};

use crate::{
    event::Wait,
    kernel::abi::{SchedRecord, kind, left, woken},
    units::{CgroupId, Cpu, Span, Tid, Time},
};

/// 64 MiB. Steps beyond it count as lost.
const MAX_STEPS: usize = 2_000_000;

#[derive(Clone, Copy, Debug)]
struct Step {
    at: Time,
    cpu: Cpu,
    /// For a wake-up, the waker's; 0 unless that is a traced thread.
    waker: Tid,
    cgroup: CgroupId,
    kind: u8,
    /// The record's detail, or the CPU that a migration leaves.
    detail: u16,
}

/// What ended a sleep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Waker {
    /// The thread, if it is a traced one.
    pub thread: Option<Tid>,
    pub wait: Wait,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Running,
    Runnable(CgroupId, Cpu),
    /// `None` if it is asleep still.
    Asleep(Option<Waker>),
    Unborn {
        parent: Option<Tid>,
    },
    Dead,
    /// Its steps contradict each other, so one was lost.
    Unknown,
}

#[derive(Default)]
struct Thread {
    steps: VecDeque<Step>,
    cgroup: CgroupId,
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
        if self.steps >= MAX_STEPS {
            return false;
        }
        self.steps += 1;
        let mut waker = Tid(0);
        if record.other_cgroup != 0 {
            waker = Tid(record.other_tid);
            let thread = self.threads.entry(waker).or_default();
            (thread.cgroup, thread.seen) = (CgroupId(record.other_cgroup), Time(record.at));
        }
        let thread = self.threads.entry(Tid(record.tid)).or_default();
        // The ring's order is the true one; stamps from two CPUs can cross by a little.
        let at = Time(record.at).max(thread.steps.back().map_or(Time(0), |last| last.at));
        (thread.cgroup, thread.seen) = (CgroupId(record.cgroup), at);
        thread.steps.push_back(Step {
            at,
            cpu: Cpu(record.cpu),
            waker,
            cgroup: thread.cgroup,
            kind: record.kind as u8,
            detail: record.detail as u16,
        });
        true
    }

    pub fn forget_before(&mut self, time: Time) {
        self.threads.retain(|_, thread| {
            let old = thread.steps.partition_point(|step| step.at < time);
            thread.steps.drain(..old);
            thread.steps.shrink_to(thread.steps.len() * 4);
            self.steps -= old;
            thread.seen >= time || !thread.steps.is_empty()
        });
    }

    pub fn cgroup(&self, tid: Tid) -> Option<CgroupId> {
        self.threads.get(&tid).map(|thread| thread.cgroup)
    }

    pub fn all(&self) -> impl Iterator<Item = (Tid, CgroupId)> {
        self.threads
            .iter()
            .map(|(tid, thread)| (*tid, thread.cgroup))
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

    /// The kind of each turn of an event loop that the thread made.
    pub fn turns(&self, tid: Tid, span: Span) -> impl Iterator<Item = (Time, u32)> {
        let turns = self
            .steps(tid, span)
            .filter(|step| u32::from(step.kind) == kind::LOOP_TURN);
        turns.map(|step| (step.at, step.detail.into()))
    }

    /// All of `span`, in order. The gate must have been open throughout it.
    pub fn history(&self, tid: Tid, span: Span) -> Vec<(Span, Activity)> {
        let steps = self
            .steps(tid, span)
            .filter(|step| u32::from(step.kind) != kind::LOOP_TURN);
        let steps: Vec<&Step> = steps.collect();
        let mut history = Vec::new();
        let (mut from, mut doing) = (span.start, before(&steps));
        let (mut on_disk, mut woken_early) = (false, false);
        for step in steps {
            let runnable = Activity::Runnable(step.cgroup, step.cpu);
            let (was, next) = match (u32::from(step.kind), doing) {
                (kind::SWITCH_IN, Activity::Runnable(..)) => (runnable, Activity::Running),
                // The wake-up overtook the thread on its way to sleep.
                (kind::SWITCH_IN, Activity::Asleep(_)) if woken_early => {
                    (runnable, Activity::Running)
                }
                (kind::SWITCH_IN, _) => (Activity::Unknown, Activity::Running),
                (kind::SWITCH_OUT, _) => {
                    on_disk = u32::from(step.detail) == left::UNINTERRUPTIBLE;
                    let was = if doing == Activity::Running {
                        doing
                    } else {
                        Activity::Unknown
                    };
                    match step.detail.into() {
                        left::RUNNABLE => (was, runnable),
                        left::DEAD => (was, Activity::Dead),
                        _ => (was, Activity::Asleep(None)),
                    }
                }
                (kind::WAKING, Activity::Asleep(_)) => {
                    (Activity::Asleep(Some(step.waker(on_disk))), runnable)
                }
                (kind::BORN, _) => (
                    Activity::Unborn {
                        parent: step.waker(false).thread,
                    },
                    runnable,
                ),
                (kind::MIGRATE, Activity::Runnable(..)) => (doing, runnable),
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
        history
    }
}

/// What a thread must have been doing for these to be its next steps.
fn before(steps: &[&Step]) -> Activity {
    let kind_of = |index: usize| steps.get(index).map(|step| u32::from(step.kind));
    let Some(first) = steps.first() else {
        return Activity::Running;
    };
    match first.kind.into() {
        kind::SWITCH_IN => Activity::Runnable(first.cgroup, first.cpu),
        kind::MIGRATE => Activity::Runnable(first.cgroup, Cpu(first.detail.into())),
        kind::WAKING if kind_of(1) != Some(kind::SWITCH_OUT) => Activity::Asleep(None),
        _ => Activity::Running,
    }
}

impl Step {
    fn waker(&self, uninterruptible: bool) -> Waker {
        let wait = match self.detail.into() {
            woken::BY_TIMER => Wait::Timer,
            woken::BY_PACKET | woken::BY_LOCAL_PACKET => Wait::Socket,
            _ if uninterruptible => Wait::Disk,
            woken::BY_TASK => Wait::Process,
            _ => Wait::Other,
        };
        Waker {
            thread: (self.waker != Tid(0)).then_some(self.waker),
            wait,
        }
    }
}
