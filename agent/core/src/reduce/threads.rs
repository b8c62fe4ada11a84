//! What each traced thread did while probes were in flight.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    net::SocketAddr,
};

use super::spells::Spells;
use crate::{
    event::{Samples, Wait},
    record::abi::{
        DNS_PORT, SchedRecord, SocketRecord, WAIT_UNIT_NS, call, flag, kind, left, turn, woken,
    },
    thresholds::{HOUSEKEEPING_NS, RETRY_NS},
    units::{CgroupId, Cpu, Span, Tid, Time},
};

/// 122 MiB. Steps beyond it count as lost for every pod.
const MAX_STEPS: usize = 4_000_000;
/// Beyond this, the pods that hold most are muted, until the others hold no more than the reserve.
const CROWDED_STEPS: usize = 3_300_000;
const RESERVE_STEPS: usize = 400_000;
/// A pod that holds no more than this is quiet, however many such pods there are.
const QUIET_STEPS: usize = 20_000;
/// To walk a path takes some 500 bytes for each of its steps. A thread beyond this is unknown.
pub const MAX_STEPS_OF_A_PATH: usize = 200_000;

#[derive(Clone, Copy, Debug)]
struct Step {
    at: Time,
    cgroup: CgroupId,
    /// For a switch, the other task's cgroup. For a wake-up, the waker if that is traced. For a
    /// turn, the probe whose connection was read or written, if any.
    other: u64,
    cpu: u16,
    /// The record's detail, or the CPU that a migration leaves.
    detail: u16,
    /// For a switch-out, how many [`WAIT_UNIT_NS`] of that turn on the CPU were stolen.
    stolen: u16,
    kind: u8,
    call: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sleep {
    /// The traced thread that ended it.
    pub waker: Option<Tid>,
    /// `None` for a sleep that has not ended, unless its system call shows what it is for.
    pub wait: Option<Wait>,
    pub on_lock: bool,
    /// A timer ended it.
    pub expired: bool,
    /// Whose other end may be a throttled process of the pod.
    pub on_unix_socket: bool,
    /// The full pipe is its standard output or error.
    pub on_log: bool,
    /// When a plain sleep of over a millisecond is due to end, whether or not it lasts that long.
    pub until: Option<Time>,
    /// The upstream or DNS server that it waits for.
    pub peer: Option<SocketAddr>,
}

/// What is known of only some sleeps, and so is kept apart from the steps.
#[derive(Clone, Copy)]
struct Awaited {
    /// The time of the switch-out's step.
    at: Time,
    until: Option<Time>,
    peer: Option<SocketAddr>,
}

/// Its size, in steps.
const AWAITED_STEPS: usize = size_of::<Awaited>().div_ceil(size_of::<Step>());

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    Running,
    /// On a virtual CPU that the hypervisor did not run.
    Stolen,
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
        !matches!(self, Self::Asleep(_) | Self::Unborn { .. } | Self::Dead)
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
    awaited: VecDeque<Awaited>,
    cgroup: CgroupId,
    process: Tid,
    seen: Time,
}

#[derive(Default)]
pub struct Threads {
    threads: HashMap<Tid, Thread>,
    steps: usize,
    /// When a cgroup was found frozen: once a tick at most, and only while a probe of it is slow.
    frozen: HashMap<CgroupId, VecDeque<Time>>,
    /// When only switches were seen, with no wake-ups or migrations.
    unarmed: Spells,
    /// When not even those were.
    pub idle: Spells,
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
            stolen: 0,
            kind: record.kind as u8,
            call: record.other_tid as u8,
        };
        self.add(Tid(record.tid), Tid(record.process), step)
    }

    /// Adds to the switch-out that was pushed last.
    pub fn note_awaited(
        &mut self,
        switch_out: &SchedRecord,
        until: Option<Time>,
        peer: Option<SocketAddr>,
    ) {
        if (until.is_some() || peer.is_some())
            && let Some(thread) = self.threads.get_mut(&Tid(switch_out.tid))
            && let Some(&Step { at, .. }) = thread.steps.back()
        {
            thread.awaited.push_back(Awaited { at, until, peer });
            self.steps += AWAITED_STEPS;
        }
    }

    /// The same.
    pub fn note_stolen(&mut self, switch_out: &SchedRecord, units: u16) {
        let thread = self.threads.get_mut(&Tid(switch_out.tid));
        if let Some(step) = thread.and_then(|it| it.steps.back_mut()) {
            step.stolen = units;
        }
    }

    /// A frozen thread makes no steps, so only its cgroup's state shows why.
    pub fn note_frozen(&mut self, cgroup: CgroupId, at: Time) {
        self.frozen.entry(cgroup).or_default().push_back(at);
    }

    /// Whether one of these cgroups was found frozen during `span`.
    pub fn was_frozen(&self, span: Span, is_of_interest: impl Fn(CgroupId) -> bool) -> bool {
        self.frozen.iter().any(|(cgroup, times)| {
            let next = times.get(times.partition_point(|at| *at < span.start));
            next.is_some_and(|at| *at < span.end) && is_of_interest(*cgroup)
        })
    }

    /// To one probe, the reading or answering of another is other work.
    pub fn note_socket(&mut self, record: &SocketRecord) {
        let how = match record.kind {
            kind::READ => turn::OTHER_READ,
            kind::WRITE => turn::OTHER_REPLY,
            _ => return,
        };
        if record.flags & flag::TRACED != 0 && record.flags & flag::SERVER != 0 {
            let (at, cgroup, detail) = (Time(record.at), CgroupId(record.cgroup), how as u16);
            let step = Step {
                at,
                cgroup,
                other: record.probe,
                cpu: 0,
                detail,
                stolen: 0,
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
        // To double a long one could take as much again as the bound allows.
        if thread.steps.len() == thread.steps.capacity() {
            thread.steps.reserve_exact(thread.steps.len() / 4 + 8);
        }
        thread.steps.push_back(step);
        true
    }

    pub fn steps_held(&self) -> usize {
        self.steps
    }

    pub fn is_crowded(&self) -> bool {
        self.steps > CROWDED_STEPS.midpoint(MAX_STEPS)
    }

    pub fn over_budget(&self, home: impl Fn(CgroupId) -> Option<CgroupId>) -> BTreeSet<CgroupId> {
        let mut held = HashMap::<CgroupId, usize>::new();
        if self.steps > CROWDED_STEPS {
            for thread in self.threads.values() {
                *held
                    .entry(home(thread.cgroup).unwrap_or(thread.cgroup))
                    .or_default() += thread.steps.len();
            }
        }
        let mut held = Vec::from_iter(held.into_iter().map(|(home, steps)| (steps, home)));
        held.sort_unstable();
        let mut total = 0;
        let largest = held.into_iter().skip_while(|(steps, _)| {
            total += steps;
            total <= RESERVE_STEPS || *steps <= QUIET_STEPS
        });
        largest.map(|(_, home)| home).collect()
    }

    pub fn note_tier(&mut self, at: Time, is_armed: bool) {
        self.unarmed.note(at, !is_armed);
    }

    pub fn unarmed_ns(&self, span: Span) -> u64 {
        self.unarmed.overlap_ns(span)
    }

    pub fn forget_before(&mut self, time: Time) {
        self.unarmed.forget_before(time);
        self.idle.forget_before(time);
        self.frozen.retain(|_, times| {
            times.retain(|at| *at >= time);
            !times.is_empty()
        });
        self.threads.retain(|_, thread| {
            let old = thread
                .steps
                .iter()
                .take_while(|step| step.at < time)
                .count();
            thread.steps.drain(..old);
            thread.steps.shrink_to(thread.steps.len() * 3 / 2);
            let over = thread.awaited.partition_point(|it| it.at < time);
            thread.awaited.drain(..over);
            thread.awaited.shrink_to(thread.awaited.len() * 4);
            self.steps -= old + over * AWAITED_STEPS;
            thread.seen >= time || !thread.steps.is_empty()
        });
    }

    pub fn cgroup(&self, tid: Tid) -> Option<CgroupId> {
        self.threads.get(&tid).map(|thread| thread.cgroup)
    }

    pub fn process(&self, tid: Tid) -> Option<Tid> {
        self.threads.get(&tid).map(|thread| thread.process)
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

    /// Without the reads and writes of the connection that the thread `reader` read from at `read`.
    pub fn turns(
        &self,
        tid: Tid,
        span: Span,
        (reader, read): (Tid, Time),
    ) -> impl Iterator<Item = Turn> {
        let own = self
            .steps(reader, read.to(span.end))
            .find(|step| step.is_turn(turn::OTHER_READ) && step.other != 0);
        let own = own.map(|step| step.other);
        let turns = self
            .steps(tid, span)
            .filter(move |step| step.is(kind::LOOP_TURN) && Some(step.other) != own)
            .filter(|step| u32::from(step.detail) < turn::WALL_CLOCK);
        turns.map(|step| Turn {
            at: step.at,
            how: step.detail.into(),
        })
    }

    /// When an interrupt caught it in the act of reading the time of day.
    pub fn clock_readings(&self, tid: Tid, span: Span) -> impl Iterator<Item = Time> {
        let is_one = |it: &&Step| {
            it.is_turn(turn::WALL_CLOCK)
                || (it.is(kind::SWITCH_OUT) && u32::from(it.call) == call::WALL_CLOCK)
        };
        self.steps(tid, span).filter(is_one).map(|step| step.at)
    }

    /// How often an interrupt found a Go thread of these cgroups collecting garbage.
    pub fn collecting(&self, span: Span, is_of_interest: &dyn Fn(CgroupId) -> bool) -> Samples {
        let members = self.threads.iter().filter(|it| is_of_interest(it.1.cgroup));
        let mut samples = Samples::default();
        for step in members.flat_map(|(tid, _)| self.steps(*tid, span)) {
            let is_one = step.is_turn(turn::GO_COLLECTOR);
            samples.some += u64::from(is_one);
            samples.all += u64::from(is_one || step.is_turn(turn::GO_CODE));
        }
        samples
    }

    /// When it looked at a probe's connection, in a way that shows whether the prober has gone.
    pub fn looks(&self, tid: Tid, span: Span) -> impl Iterator<Item = Time> {
        let looks = self.steps(tid, span).filter(|it| it.is_turn(turn::LOOK));
        looks.map(|step| step.at)
    }

    /// How often it accepted, and how often it accepted, read or answered.
    pub fn socket_calls(&self, tid: Tid, span: Span) -> (usize, usize) {
        let count = |how| self.count(tid, span, how);
        let accepts = count(turn::ACCEPT);
        (
            accepts,
            accepts + count(turn::OTHER_READ) + count(turn::OTHER_REPLY),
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

    /// The threads of a process, and of all that it started within `span`.
    pub fn family(&self, process: Tid, span: Span) -> HashSet<Tid> {
        let mut family: HashSet<Tid> = self.of_process(process, span).chain([process]).collect();
        for (_, parent, child) in self.first_wakings(span) {
            let is_born = || (self.steps(child, span).next()).is_some_and(|it| it.is(kind::BORN));
            if family.contains(&parent) && is_born() {
                family.insert(child);
            }
        }
        family
    }

    /// Of one that made a step in `span`.
    pub fn running_ns(&self, tid: Tid, span: Span) -> u64 {
        let stretches = self.history(tid, span).into_iter();
        let running = stretches.filter(|(_, doing)| *doing == Activity::Running);
        running.map(|(stretch, _)| stretch.len_ns()).sum()
    }

    /// How often it went round an event loop.
    pub fn epolls(&self, tid: Tid, span: Span) -> u64 {
        self.count(tid, span, turn::EPOLL) as u64
    }

    /// How often it made that kind of [`turn`].
    pub fn count(&self, tid: Tid, span: Span, how: u32) -> usize {
        self.steps(tid, span).filter(|it| it.is_turn(how)).count()
    }

    /// All of `span`, in order. The gate must have been open throughout it, and a thread with no
    /// step in it must be known to have run.
    pub fn history(&self, tid: Tid, span: Span) -> Vec<(Span, Activity)> {
        let Some(woke) = self.idle.last_within(span) else {
            return self.watched_history(tid, span);
        };
        // It may have run unseen, so only a later step shows what it has done since.
        let watched = woke.to(span.end);
        if watched.len_ns() == 0 || self.steps(tid, watched).all(|it| it.is(kind::LOOP_TURN)) {
            return vec![(span, Activity::Unknown)];
        }
        let unseen = vec![(span.start.to(woke), Activity::Unknown)];
        [unseen, self.watched_history(tid, watched)].concat()
    }

    fn watched_history(&self, tid: Tid, span: Span) -> Vec<(Span, Activity)> {
        let steps: Vec<&Step> = self
            .steps(tid, span)
            .filter(|step| !step.is(kind::LOOP_TURN) && !step.is(kind::RECLAIM))
            .take(MAX_STEPS_OF_A_PATH)
            .collect();
        if steps.len() == MAX_STEPS_OF_A_PATH {
            return vec![(span, Activity::Unknown)];
        }
        let first = match before(&steps) {
            // It may have been asleep, and woken unseen.
            Activity::Runnable { .. } if self.unarmed_ns(span.start.to(steps[0].at)) > 0 => {
                Activity::Unknown
            }
            doing => doing,
        };
        let mut history = Vec::new();
        let (mut from, mut doing, mut woken_early) = (span.start, first, false);
        for step in steps {
            let (was, next) = match (u32::from(step.kind), doing) {
                (kind::SWITCH_IN, Activity::Runnable { .. }) => {
                    (step.runnable(), Activity::Running)
                }
                // The wake-up overtook the thread on its way to sleep.
                (kind::SWITCH_IN, Activity::Asleep(_)) if woken_early => {
                    (step.runnable(), Activity::Running)
                }
                // The wake-up went unseen, but the scheduler has noted when it joined the queue.
                (kind::SWITCH_IN, Activity::Asleep(_) | Activity::Unknown) if step.detail != 0 => {
                    let queued = (step.at.minus(u64::from(step.detail) * WAIT_UNIT_NS)).max(from);
                    // Only a plain sleep is sure to have had no waker to follow.
                    let is_plain =
                        matches!(doing, Activity::Asleep(it) if it.wait == Some(Wait::Timer));
                    history.push((
                        from.to(queued),
                        if is_plain { doing } else { Activity::Unknown },
                    ));
                    from = queued;
                    (step.runnable(), Activity::Running)
                }
                (kind::SWITCH_IN, _) => (Activity::Unknown, Activity::Running),
                (kind::SWITCH_OUT, Activity::Running) => {
                    let stolen = step.at.minus(step.stolen_ns()).max(from);
                    history.push((from.to(stolen), doing));
                    from = stolen;
                    (Activity::Stolen, self.left(tid, step))
                }
                (kind::SWITCH_OUT, _) => (Activity::Unknown, self.left(tid, step)),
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
        let stolen = match doing {
            Activity::Running => span.end.minus(self.stolen_so_far(tid, from.to(span.end))),
            _ => span.end,
        };
        history.extend([
            (from.to(stolen), doing),
            (stolen.to(span.end), Activity::Stolen),
        ]);
        history.retain(|(stretch, _)| stretch.len_ns() > 0);
        join_retries(&mut history);
        for (stretch, doing) in &mut history {
            if let Activity::Asleep(sleep) = doing
                && self.was_frozen(*stretch, |cgroup| self.cgroup(tid) == Some(cgroup))
            {
                (sleep.wait, sleep.waker, sleep.peer) = (Some(Wait::Frozen), None, None);
            }
        }
        without_reclaim(history, &self.reclaims(tid, span))
    }

    /// Of a turn on the CPU that goes on after `running`: its share of what was stolen in all.
    fn stolen_so_far(&self, tid: Tid, running: Span) -> u64 {
        let mut later = self.steps(tid, running.end.plus(1).to(Time(u64::MAX)));
        let end = later.find(|step| step.is(kind::SWITCH_OUT) || step.is(kind::SWITCH_IN));
        end.map_or(0, |end| {
            let share = end.stolen_ns() as f64 / end.at.since(running.start) as f64;
            (running.len_ns() as f64 * share.min(1.0)) as u64
        })
    }

    /// What a thread does after this switch-out.
    fn left(&self, tid: Tid, step: &Step) -> Activity {
        match step.detail.into() {
            left::RUNNABLE => step.runnable(),
            left::DEAD => Activity::Dead,
            _ => Activity::Asleep(step.sleep(self.awaited(tid, step.at))),
        }
    }

    fn awaited(&self, tid: Tid, at: Time) -> Option<Awaited> {
        let all = &self.threads.get(&tid)?.awaited;
        let index = all.binary_search_by_key(&at, |it| it.at).ok()?;
        all.get(index).copied()
    }

    /// When it was reclaiming memory at its cgroup's limit, in order.
    fn reclaims(&self, tid: Tid, span: Span) -> Vec<Span> {
        let (mut reclaims, mut since) = (Vec::new(), None);
        for step in self.steps(tid, span) {
            match step.kind.into() {
                kind::RECLAIM if step.detail != 0 => since = Some(step.at),
                kind::RECLAIM => reclaims.extend(since.take().map(|since| since.to(step.at))),
                // Its end was lost.
                kind::SWITCH_OUT if u32::from(step.call) != call::RECLAIM => since = None,
                kind::LOOP_TURN => since = None,
                _ => {}
            }
        }
        reclaims.extend(since.map(|since| since.to(span.end)));
        reclaims
    }
}

/// CPU time in reclaim is no work of the thread's own, so it becomes a wait for memory.
fn without_reclaim(history: Vec<(Span, Activity)>, reclaims: &[Span]) -> Vec<(Span, Activity)> {
    if reclaims.is_empty() {
        return history;
    }
    let reclaiming = Activity::Asleep(Sleep {
        wait: Some(Wait::Memory),
        ..Sleep::default()
    });
    let mut parts = Vec::new();
    for (stretch, doing) in history {
        let mut from = stretch.start;
        if doing == Activity::Running {
            let first = reclaims.partition_point(|reclaim| reclaim.end <= from);
            let later = reclaims.iter().skip(first);
            let begun = later.take_while(|reclaim| reclaim.start < stretch.end);
            for part in begun.filter_map(|reclaim| reclaim.within(stretch)) {
                parts.extend([(from.to(part.start), doing), (part, reclaiming)]);
                from = part.end;
            }
        }
        parts.push((from.to(stretch.end), doing));
    }
    parts.retain(|(stretch, _)| stretch.len_ns() > 0);
    parts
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
                if sleep.on_lock
                    && sleep.wait == Some(Wait::Timer)
                    && span.len_ns() < RETRY_NS.get() =>
            {
                sleep.waker = holder;
            }
            Activity::Running if span.len_ns() < HOUSEKEEPING_NS.get() => {}
            Activity::Runnable { .. } | Activity::Stolen => {}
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

    fn is_turn(&self, how: u32) -> bool {
        self.is(kind::LOOP_TURN) && u32::from(self.detail) == how
    }

    fn stolen_ns(&self) -> u64 {
        u64::from(self.stolen) * WAIT_UNIT_NS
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

    /// The sleep that this switch-out begins.
    fn sleep(&self, awaited: Option<Awaited>) -> Sleep {
        let (call, peer) = (u32::from(self.call), awaited.and_then(|it| it.peer));
        let wait = match call {
            _ if peer.is_some_and(|peer| peer.port() == DNS_PORT) => Some(Wait::Dns),
            _ if peer.is_some() => Some(Wait::Socket),
            call::FUTEX | call::FILE_LOCK => Some(Wait::Lock),
            call::SLEEP => Some(Wait::Timer),
            call::PIPE | call::LOG => Some(Wait::Pipe),
            call::DISK => Some(Wait::Disk),
            call::MEMORY | call::RECLAIM => Some(Wait::Memory),
            call::FROZEN => Some(Wait::Frozen),
            _ => (u32::from(self.detail) == left::UNINTERRUPTIBLE).then_some(Wait::Other),
        };
        Sleep {
            waker: None,
            wait,
            on_lock: wait == Some(Wait::Lock),
            expired: false,
            on_unix_socket: call == call::UNIX,
            on_log: call == call::LOG,
            until: awaited.and_then(|it| it.until),
            peer,
        }
    }

    /// `sleep`, with what this wake-up adds.
    fn ending(&self, sleep: Sleep) -> Sleep {
        let wait = match (self.detail.into(), sleep.wait) {
            // A freezer may take over a sleep without waking the thread.
            (woken::BY_THAW, _) => Wait::Frozen,
            // A thread that gives up on its peer has still waited for that.
            (_, Some(wait)) if !matches!(wait, Wait::Lock | Wait::Timer) => wait,
            (woken::BY_TIMER, _) => Wait::Timer,
            (woken::BY_PACKET | woken::BY_LOCAL_PACKET, _) => Wait::Socket,
            (_, Some(wait)) => wait,
            (woken::BY_TASK, None) => Wait::Process,
            _ => Wait::Other,
        };
        Sleep {
            waker: self.waker(),
            wait: Some(wait),
            expired: u32::from(self.detail) == woken::BY_TIMER,
            ..sleep
        }
    }
}

#[cfg(test)]
mod tests;
