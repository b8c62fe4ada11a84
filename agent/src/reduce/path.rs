//! Walks back from a probe's reply through the threads that it waited for.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
};

use super::{
    Surroundings,
    connection::{Origin, Touch},
    sharing,
    threads::{Activity, Threads},
    windows::Windows,
};
use crate::{
    event::{Anchor, Holder, Probe, Rival, Route, Segment, Split, State, Upstream, Wait},
    spans::SpanSet,
    units::{CgroupId, MS, Span, Tid, Time},
};

const MAX_SEGMENTS: usize = 64;
const MAX_NAMED: usize = 3;
const MAX_HAND_OFFS: usize = 8;
/// A path shorter than this is kept only as its totals.
const DETAIL_FROM_NS: u64 = 100 * MS;
/// A wake-up this soon after a packet is taken to come from it.
const ECHO_NS: u64 = 20 * MS;
/// Less than this, outside throttling, is a formality and no handler's work.
const FORMALITY_NS: u64 = 20 * MS;
/// Work that may lie between a handler's own wait and each end of the handling.
const AROUND_A_WAIT_NS: u64 = 100 * MS;

/// A stretch of the path within one server.
#[derive(Clone, Copy, Debug)]
pub struct Leg {
    pub from: Time,
    pub origin: Origin,
    pub reader: Option<Touch>,
    pub given_up: Option<Time>,
    /// How far past its end the threads are known, if its server closed after a timeout.
    pub watched_until: Time,
}

/// A traced process waited this long for a peer.
pub struct Answer {
    pub wait: Span,
    pub process: Tid,
    pub peer: SocketAddr,
    /// The peer may be in the pod, and throttled with it.
    pub from_traced: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub span: Span,
    pub state: State,
    pub thread: Option<Tid>,
    wait: Option<Wait>,
    rival: CgroupId,
    behind_lock: bool,
}

impl Piece {
    fn new(span: Span, state: State, thread: Option<Tid>) -> Self {
        Self {
            span,
            state,
            thread,
            wait: None,
            rival: CgroupId(0),
            behind_lock: false,
        }
    }
}

pub fn split_within(pieces: &[Piece], span: Span) -> Split {
    let mut split = Split::default();
    for piece in pieces {
        split.add(piece.state, piece.span.within(span).map_or(0, Span::len_ns));
    }
    split
}

/// The segments that a capture keeps, in order.
pub fn longest(mut segments: Vec<Segment>) -> Vec<Segment> {
    segments.sort_by_key(|segment| Reverse(segment.len_ns));
    segments.truncate(MAX_SEGMENTS);
    segments.sort_by_key(|segment| segment.at_ns);
    segments
}

fn largest(sums: impl Iterator<Item = (CgroupId, u64)>) -> Vec<(CgroupId, u64)> {
    let mut totals: BTreeMap<CgroupId, u64> = BTreeMap::new();
    sums.for_each(|(cgroup, ns)| *totals.entry(cgroup).or_default() += ns);
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(_, ns)| Reverse(*ns));
    totals.truncate(MAX_NAMED);
    totals
}

/// All that is remembered of the time that probes are still being decided for.
pub struct History<'a> {
    pub threads: &'a Threads,
    pub windows: &'a Windows,
    pub answers: &'a [Answer],
    pub lossy: &'a SpanSet,
}

impl History<'_> {
    pub fn lost_any(&self, span: Span) -> bool {
        self.lossy.overlap_ns(span) > 0
    }

    /// Fills in the probe's route. The legs are in order; what lies between them is unknown.
    pub fn trace(&self, probe: &mut Probe, legs: &[Leg], node: &mut dyn Surroundings) {
        let legs: Vec<Leg> = legs
            .iter()
            .map(|leg| self.resumed(leg).unwrap_or(*leg))
            .collect();
        let end = legs
            .iter()
            .fold(probe.start, |end, leg| end.max(leg.origin.at));
        let whole = probe.start.to(end);
        probe.lossy = self.lost_any(probe.start.to(end.max(probe.start.plus(probe.end_ns))));

        let (cgroup, home) = (probe.cgroup, node.home(probe.cgroup));
        let same_pod =
            |other: CgroupId| other == cgroup || (home.is_some() && node.home(other) == home);
        let mut walk = Walk {
            history: self,
            same_pod: &same_pod,
            whole,
            pieces: Vec::new(),
        };
        let mut route = Route {
            anchor: Anchor::Reply,
            ..Route::default()
        };
        let mut reached = probe.start;
        for leg in &legs {
            let span = leg.from.max(reached).to(leg.origin.at);
            walk.add(Piece::new(reached.to(span.start), State::Unknown, None));
            let anchor = walk.leg(leg, span);
            if anchor != Anchor::Reply && (span.len_ns() > 0 || legs.len() == 1) {
                route.anchor = anchor;
            }
            reached = span.end;
        }
        let mut pieces = walk.pieces;
        pieces.sort_by_key(|piece| piece.span.start);
        route.time = split_within(&pieces, whole);

        if whole.len_ns() >= DETAIL_FROM_NS {
            let read = probe.read_ns.map_or(end, |ns| probe.start.plus(ns));
            route.before_read = split_within(&pieces, probe.start.to(read));
            legs.iter()
                .for_each(|leg| self.examine(leg, &pieces, whole, &mut route));
            route.segments = self.segments(&pieces, probe.start);
            let queued = pieces
                .iter()
                .filter(|piece| piece.state == State::Queued && piece.rival != CgroupId(0));
            let rivals =
                largest(queued.map(|piece| (piece.rival, piece.span.len_ns()))).into_iter();
            route.rivals = rivals
                .filter_map(|(id, len_ns)| {
                    Some(Rival {
                        path: node.path(id)?,
                        len_ns,
                    })
                })
                .collect();
            let held = pieces.iter().filter_map(|piece| {
                Some((self.threads.cgroup(piece.thread?)?, piece.span.len_ns()))
            });
            route.holders = largest(held)
                .into_iter()
                .map(|(cgroup, len_ns)| Holder { cgroup, len_ns })
                .collect();
        }
        probe.route = route;
    }

    /// An event loop closes the socket when the prober does, and never replies. If it slept from the
    /// read until then, and sleeps on afterwards, the end of that sleep is the end of the handler's wait.
    fn resumed(&self, leg: &Leg) -> Option<Leg> {
        let (reader, given_up, closer) = (leg.reader?, leg.given_up?, leg.origin.thread?);
        if leg.origin.anchor != Anchor::Close {
            return None;
        }
        let long_sleeps = |span| {
            let history = self
                .threads
                .history(closer, reader.at.to(leg.watched_until))
                .into_iter();
            history.filter_map(move |(stretch, doing)| match doing {
                Activity::Asleep(sleep)
                    if stretch
                        .within(span)
                        .is_some_and(|part| part.len_ns() > ECHO_NS) =>
                {
                    Some((stretch, sleep))
                }
                _ => None,
            })
        };
        let [(_, broken)] = long_sleeps(reader.at.to(given_up)).collect::<Vec<_>>()[..] else {
            return None;
        };
        let (rest, sleep) = long_sleeps(leg.origin.at.to(leg.watched_until)).next()?;
        let answered = self.answers.iter().any(|answer| {
            answer.process == reader.process
                && answer.wait.start < given_up
                && rest.end.0.abs_diff(answer.wait.end.0) < ECHO_NS
        });
        let came_to_an_end =
            rest.end < leg.watched_until && (sleep.wait == Some(Wait::Timer) || answered);
        (came_to_an_end && sleep.waker.is_none() && broken.waker.is_none()).then_some(Leg {
            origin: Origin {
                anchor: Anchor::Resumed,
                at: rest.end,
                ..leg.origin
            },
            ..*leg
        })
    }

    /// Looks for reasons not to take a leg at face value.
    fn examine(&self, leg: &Leg, pieces: &[Piece], whole: Span, route: &mut Route) {
        let unthrottled_ns = |from: Time, to| split_within(pieces, from.to(to)).unthrottled_ns();
        if leg
            .origin
            .least_work
            .is_some_and(|read| unthrottled_ns(read, leg.origin.at) < FORMALITY_NS)
        {
            route.anchor = Anchor::Close;
        }
        // A handler that sleeps on after the close was not cut short by it.
        route.interrupted |= leg.given_up.is_some_and(|close| {
            let echo = close..close.plus(ECHO_NS).min(leg.origin.at);
            pieces
                .iter()
                .any(|piece| piece.wait == Some(Wait::Socket) && echo.contains(&piece.span.end))
                && split_within(pieces, echo.end.to(leg.origin.at)).blocked_ns < ECHO_NS
        });
        let Some(reader) = leg.reader else { return };
        let handling = reader.at.max(leg.from).to(leg.origin.at);
        if sharing::may_hide_a_wait(self.threads, pieces, &reader, handling, whole) {
            route.shared = route.shared.plus(split_within(pieces, handling));
        }
        let own_waits = self.answers.iter().filter(|answer| {
            answer.process == reader.process
                && !answer.from_traced
                && answer.wait.within(handling) == Some(answer.wait)
                && unthrottled_ns(handling.start, answer.wait.start) < AROUND_A_WAIT_NS
                && unthrottled_ns(answer.wait.end, handling.end) < AROUND_A_WAIT_NS
        });
        let longest = own_waits.map(|answer| Upstream {
            peer: answer.peer,
            wait_ns: answer.wait.len_ns(),
        });
        route.upstream = longest
            .chain(route.upstream)
            .max_by_key(|upstream| upstream.wait_ns);
    }

    fn peer(&self, piece: &Piece) -> Option<SocketAddr> {
        let woke_it = |answer: &&Answer| {
            answer.wait.end <= piece.span.end && piece.span.end.since(answer.wait.end) < ECHO_NS
        };
        let answers = self
            .answers
            .iter()
            .filter(|_| piece.wait == Some(Wait::Socket));
        answers
            .filter(woke_it)
            .max_by_key(|answer| answer.wait.end)
            .map(|answer| answer.peer)
    }

    fn segments(&self, pieces: &[Piece], start: Time) -> Vec<Segment> {
        let mut segments: Vec<Segment> = Vec::new();
        for piece @ &Piece {
            span,
            state,
            thread,
            wait,
            behind_lock,
            ..
        } in pieces
        {
            match segments.last_mut() {
                Some(last) if (last.state, last.thread, last.wait) == (state, thread, wait) => {
                    last.len_ns += span.len_ns()
                }
                _ => {
                    let peer = (span.len_ns() > ECHO_NS)
                        .then(|| self.peer(piece))
                        .flatten();
                    let (at_ns, len_ns) = (span.start.since(start), span.len_ns());
                    segments.push(Segment {
                        at_ns,
                        len_ns,
                        state,
                        thread,
                        wait,
                        peer,
                        behind_lock,
                    });
                }
            }
        }
        longest(segments)
    }
}

struct Walk<'a> {
    history: &'a History<'a>,
    same_pod: &'a dyn Fn(CgroupId) -> bool,
    whole: Span,
    pieces: Vec<Piece>,
}

impl Walk<'_> {
    fn add(&mut self, piece: Piece) {
        if piece.span.len_ns() > 0 {
            self.pieces.push(piece);
        }
    }

    fn in_pod(&self, tid: Tid) -> bool {
        self.history.threads.cgroup(tid).is_some_and(self.same_pod)
    }

    /// Places all of `span`, and says from where.
    fn leg(&mut self, leg: &Leg, span: Span) -> Anchor {
        let Origin { anchor, thread, .. } = leg.origin;
        let worker = leg
            .reader
            .filter(|_| !matches!(anchor, Anchor::Reply | Anchor::Resumed))
            .and_then(|reader| self.handed_to(&reader, leg));
        match (worker.or(thread), anchor) {
            (Some(thread), _) => self.follow(thread, span),
            (None, Anchor::Nobody) => match self.listening_thread(span) {
                Some(thread) => self.follow(thread, span),
                None => self.place_idle_time(span),
            },
            (None, _) => self.add(Piece::new(span, State::Unknown, None)),
        }
        anchor
    }

    /// The thread that takes up the pod's other connections, and so would have taken up this one.
    fn listening_thread(&self, span: Span) -> Option<Tid> {
        let threads = self.history.threads;
        let members = threads.all().filter(|(_, cgroup)| (self.same_pod)(*cgroup));
        let calls = members.map(|(tid, _)| (threads.socket_calls(tid, span), tid));
        calls
            .filter(|((accepts, _), _)| *accepts > 0)
            .max()
            .map(|(_, tid)| tid)
    }

    /// With no reply to walk back from: the thread that still has the work, if it is not the closer.
    fn handed_to(&self, reader: &Touch, leg: &Leg) -> Option<Tid> {
        let threads = self.history.threads;
        let until = self.whole.start.to(leg.given_up.unwrap_or(leg.origin.at));
        let last_state = |tid, span| {
            threads
                .history(tid, span)
                .last()
                .map_or(Activity::Unknown, |(_, doing)| *doing)
        };
        let wakings = threads.first_wakings(until);
        let (mut holder, mut since) = (reader.tid, reader.at);
        for _ in 0..MAX_HAND_OFFS {
            if last_state(holder, until).is_awake() {
                break;
            }
            let woken = wakings
                .iter()
                .filter(|(at, waker, tid)| *waker == holder && *at >= since && self.in_pod(*tid));
            let alive = woken
                .map(|(at, _, tid)| (last_state(*tid, until), *at, *tid))
                .filter(|(state, ..)| *state != Activity::Dead);
            let Some((_, at, next)) = alive.max_by_key(|(state, at, _)| (state.is_awake(), *at))
            else {
                break;
            };
            (holder, since) = (next, at);
        }
        if last_state(holder, until).is_awake() {
            return Some(holder);
        }
        // A goroutine moves between threads with no wake-up to show for it.
        let running_ns = |tid| -> u64 {
            let running = threads
                .history(tid, until)
                .into_iter()
                .filter(|(_, doing)| *doing == Activity::Running);
            running.map(|(span, _)| span.len_ns()).sum()
        };
        let awake = threads
            .of_process(reader.process)
            .filter(|tid| reader.schedules_itself && last_state(*tid, until).is_awake());
        let busiest = awake
            .map(|tid| (running_ns(tid), tid))
            .max()
            .filter(|(ns, _)| *ns > FORMALITY_NS);
        busiest
            .map(|(_, tid)| tid)
            .or((holder != reader.tid && !reader.schedules_itself).then_some(holder))
    }

    /// Places `waited` on `last`, and each of its sleeps on the thread of the pod that ended it.
    fn follow(&mut self, last: Tid, waited: Span) {
        let mut histories: HashMap<Tid, Vec<(Span, Activity)>> = HashMap::new();
        let mut visits = vec![(last, waited, false)];
        let mut is_first = true;
        while let Some((tid, span, behind_lock)) = visits.pop() {
            let history = histories
                .entry(tid)
                .or_insert_with(|| self.history.threads.history(tid, self.whole));
            let first = history.partition_point(|(stretch, _)| stretch.end <= span.start);
            for (stretch, activity) in history.iter().skip(first) {
                let Some(part) = stretch.within(span) else {
                    break;
                };
                let (waker, on_lock) = match activity {
                    Activity::Asleep(sleep) => (sleep.waker, sleep.on_lock),
                    Activity::Unborn { parent } => (*parent, false),
                    _ => (None, false),
                };
                // Each visit must end sooner than the last, or two threads could hand it back for ever.
                match waker.filter(|waker| *waker != tid && self.in_pod(*waker)) {
                    Some(waker) if stretch.end < span.end || is_first => {
                        visits.push((waker, part, behind_lock || on_lock))
                    }
                    _ => self.place(
                        Piece {
                            behind_lock,
                            ..Piece::new(part, State::Unknown, Some(tid))
                        },
                        *activity,
                    ),
                }
            }
            is_first = false;
        }
    }

    fn place(&mut self, piece: Piece, activity: Activity) {
        match activity {
            Activity::Running => self.add(Piece {
                state: State::Running,
                ..piece
            }),
            Activity::Runnable { cgroup, cpu, rival } => {
                for (span, held) in self.history.windows.split(cgroup, cpu, piece.span) {
                    self.add(Piece {
                        span,
                        state: if held {
                            State::Throttled
                        } else {
                            State::Queued
                        },
                        rival,
                        ..piece
                    });
                }
            }
            Activity::Asleep(sleep) => self.add(Piece {
                state: State::Blocked,
                wait: sleep.wait,
                ..piece
            }),
            Activity::Unborn { .. } | Activity::Dead | Activity::Unknown => self.add(piece),
        }
    }

    /// With no thread to follow, only time in which the whole pod slept can be placed.
    fn place_idle_time(&mut self, waited: Span) {
        let threads = self.history.threads;
        let members = threads.all().filter(|(_, cgroup)| (self.same_pod)(*cgroup));
        let stretches = members.flat_map(|(tid, _)| threads.history(tid, self.whole));
        let mut awake: Vec<Span> = stretches
            .filter(|(_, doing)| doing.is_awake())
            .map(|(span, _)| span)
            .collect();
        awake.sort_by_key(|stretch| stretch.start);
        let mut busy = SpanSet::default();
        awake.into_iter().for_each(|stretch| busy.add(stretch));
        for (part, is_busy) in busy.split(waited) {
            let slept = !is_busy && busy.remembers(part.start);
            self.add(Piece::new(
                part,
                if slept {
                    State::Blocked
                } else {
                    State::Unknown
                },
                None,
            ));
        }
    }
}
