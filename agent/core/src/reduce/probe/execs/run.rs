//! One run of an exec: how it ended, and what it was waiting for then.

use std::collections::HashSet;

use super::command::Command;
use crate::{
    event::{Anchor, Ending, Exec, Kind, Probe, Work},
    reduce::{
        NodeFacts,
        exits::exit_code,
        path::{History, Leg, Origin, Scheduling, SocketCall},
        probe::connection::{Connection, Question},
        threads::{Activity, Threads},
    },
    thresholds::{FORMALITY_NS, MARGIN_PERCENT, OWN_DEADLINE_NS},
    units::{CgroupId, SECOND, Span, Tid, Time},
};

/// One that lasts longer is no probe, and must not hold the gate open.
const MAX_AGE_NS: u64 = 31 * SECOND;

pub struct Run {
    pub start: Time,
    pub cgroup: CgroupId,
    first_process: Tid,
    pub process: Tid,
    pub executed: Option<Command>,
    pub killed: Option<Time>,
    /// With the wait status.
    pub exited: Option<(Time, u32)>,
    /// It has ended, and the server that it asked has yet to answer.
    pub is_watched: bool,
    pub has_terminal: bool,
    /// By the kernel's own count, once it has exited.
    pub cpu_ns: u64,
}

/// How an exec came to stop waiting.
struct GivingUp<'a> {
    at: Time,
    /// What a server of its pod had yet to answer.
    question: Option<Question<'a>>,
}

/// Its threads, and those of all that it started.
struct Family<'a> {
    threads: &'a Threads,
    members: HashSet<Tid>,
    life: Span,
}

impl Family<'_> {
    fn stretches(&self, tid: Tid) -> impl Iterator<Item = (Span, Activity)> + use<> {
        self.threads.history(tid, self.life).into_iter()
    }

    fn cpu_ns(&self, span: Span) -> u64 {
        let all = self.members.iter().flat_map(|tid| self.stretches(*tid));
        let running = all.filter(|(_, doing)| *doing == Activity::Running);
        running
            .filter_map(|(it, _)| it.within(span))
            .map(Span::len_ns)
            .sum()
    }

    /// When a timer last ended a long wait for something else. A runtime's other threads have
    /// timers of their own, so only a process's first counts.
    fn last_expiry(&self) -> Option<Time> {
        let firsts = (self.members.iter()).filter(|it| self.threads.process(**it) == Some(**it));
        let expired = firsts
            .flat_map(|tid| self.stretches(*tid))
            .filter(|(span, doing)| {
                matches!(doing, Activity::Asleep(it) if it.expired && it.until.is_none())
                    && span.len_ns() >= OWN_DEADLINE_NS.get()
            });
        expired.map(|(span, _)| span.end).max()
    }

    /// A client may keep a question open in the background while it works.
    fn was_waiting(&self, span: Span) -> bool {
        self.cpu_ns(span) < FORMALITY_NS.get().max(MARGIN_PERCENT.of(span.len_ns()))
    }
}

impl Run {
    pub fn new(start: Time, cgroup: CgroupId, process: Tid) -> Self {
        Self {
            start,
            cgroup,
            first_process: process,
            process,
            executed: None,
            killed: None,
            exited: None,
            is_watched: false,
            has_terminal: false,
            cpu_ns: 0,
        }
    }

    pub fn end(&self) -> Option<Time> {
        self.killed.or(self.exited.map(|(at, _)| at))
    }

    fn family<'a>(&self, threads: &'a Threads, end: Time) -> Family<'a> {
        let life = self.start.to(end);
        let members = threads.family(self.first_process, life);
        Family {
            threads,
            members,
            life,
        }
    }

    /// `None` unless it was killed, or failed by a deadline of its own.
    fn giving_up<'a>(&self, asked: &[&'a Connection], family: &Family) -> Option<GivingUp<'a>> {
        let open_at = |at| asked.iter().filter_map(move |it| it.open_question(at));
        let abandoned = || {
            let closed = |it: Question| {
                (it.closed).filter(|at| at.since(it.asked.at) >= OWN_DEADLINE_NS.get())
            };
            (open_at(family.life.end).filter_map(closed))
                .max()
                .map(|at| at.min(family.life.end))
        };
        let at = match (self.killed, self.exited) {
            (Some(at), _) => at,
            (None, Some((_, 1..))) => family.last_expiry().or_else(abandoned)?,
            _ => return None,
        };
        let awaited = open_at(at).filter(|it| {
            it.closed.is_none_or(|closed| closed >= at) && family.was_waiting(it.asked.at.to(at))
        });
        let question = awaited.max_by_key(|it| it.asked.at);
        Some(GivingUp { at, question })
    }

    /// `asked` are its connections to its own pod.
    pub fn is_due(&mut self, now: Time, asked: &[&Connection], threads: &Threads) -> bool {
        let end = self.end().unwrap_or(self.start.plus(MAX_AGE_NS));
        if end > now || asked.is_empty() {
            return end <= now;
        }
        let giving_up = self.giving_up(asked, &self.family(threads, end));
        let due = giving_up.and_then(|it| Some(it.question?.due(it.at)));
        self.is_watched = due.is_some_and(|at| at > now);
        !self.is_watched
    }

    pub fn conclude(
        self,
        now: Time,
        asked: &[&Connection],
        history: &History,
        node: &mut dyn NodeFacts,
    ) -> Probe {
        let (ending, anchor, end) = match (self.killed, self.exited) {
            (Some(at), _) => (Ending::GaveUp, Anchor::Close, at),
            // What ran no program was the runtime, and the command's own end was not seen.
            (None, Some((at, _))) if self.executed.is_none() => (Ending::Open, Anchor::Reader, at),
            (None, Some((at, _))) => (Ending::Answered, Anchor::Reply, at),
            (None, None) => (Ending::Open, Anchor::Reader, now),
        };
        let family = self.family(history.threads, end);
        let giving_up = self.giving_up(asked, &family);
        let given_up = giving_up.as_ref().map(|it| it.at);
        let executed = self.executed.as_ref();
        let last_asked = asked.iter().max_by_key(|it| it.start);
        let own_peer = last_asked.map(|it| it.destination.address);
        let exited = self.exited.filter(|_| ending == Ending::Answered);
        // Switches can go unseen, and the kernel's count lacks the children that were not waited for.
        let cpu_ns = self.cpu_ns.max(family.cpu_ns(family.life));
        let mut probe = Probe {
            start: self.start,
            cgroup: self.cgroup,
            kind: Some(Kind::Exec),
            path: executed.map(|it| it.program.clone()),
            command: executed.and_then(|it| it.inner.clone()),
            read_ns: executed.map(|it| it.at.since(self.start)),
            ending,
            end_ns: end.since(self.start),
            exec: Some(Exec {
                command: executed.map_or(0, |it| it.number),
                digest: executed.map(|it| it.digest),
                exit_code: exited.map(|(_, status)| exit_code(status)),
                cpu_ns,
                port: own_peer.map(|it| it.port()),
                gave_up_ns: exited.and(given_up).map(|at| at.since(self.start)),
            }),
            ..Probe::default()
        };
        let reader = SocketCall {
            at: executed.map_or(self.start, |it| it.at),
            tid: self.process,
            process: self.process,
            cgroup: self.cgroup,
            traced: true,
            runtime: Scheduling::Plain,
        };
        let origin = match given_up {
            Some(at) => Origin::new(Anchor::Close, Some(self.process), at),
            None => Origin::new(anchor, Some(self.process), end),
        };
        let own = Leg {
            from: self.start,
            origin,
            reader: Some(reader),
            last_read: Some(reader.at),
            early: Work::Start,
            given_up,
            watched_until: origin.at,
            own_peer,
        };
        let Some((at, question)) = giving_up.and_then(|it| Some((it.at, it.question?))) else {
            history.trace(&mut probe, &[own], node);
            return probe;
        };
        let until_it_asks = Leg {
            origin: Origin::new(Anchor::Reply, Some(question.asked.tid), question.asked.at),
            given_up: None,
            ..own
        };
        history.trace(&mut probe, &[until_it_asks, question.leg(at, now)], node);
        probe.request_ns = Some(question.asked.at.since(self.start));
        probe.critical_path.asked = Some(question.peer());
        // The script may have had more to do.
        if probe.critical_path.anchor == Anchor::Reply {
            probe.critical_path.anchor = Anchor::Answer;
        }
        probe
    }
}
