//! Walks back from a reply through the threads that it waited for.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    rc::Rc,
};

use super::{History, Leg, handler, hang_up, piece::Piece};
use crate::{
    event::{Anchor, Seen, State, Wait, Work},
    reduce::threads::{Activity, MAX_STEPS_OF_A_PATH, Sleep},
    spans::SpanSet,
    thresholds::WAKE_UP_NS,
    units::{CgroupId, Span, Tid, Time},
};

type Stretches = Rc<[(Span, Activity)]>;

pub struct Walk<'a> {
    pub history: &'a History<'a>,
    pub same_pod: &'a dyn Fn(CgroupId) -> bool,
    /// When the pod's records were lost.
    pub lossy: &'a SpanSet,
    pub whole: Span,
    pub given_up: Option<Time>,
    own_peer: Option<SocketAddr>,
    /// Of the leg that is being walked.
    is_complete: bool,
    stretches: HashMap<Tid, Stretches>,
    /// How many more of those may be kept.
    room: usize,
}

impl<'a> Walk<'a> {
    pub fn new(
        history: &'a History<'a>,
        same_pod: &'a dyn Fn(CgroupId) -> bool,
        lossy: &'a SpanSet,
        whole: Span,
        given_up: Option<Time>,
        own_peer: Option<SocketAddr>,
    ) -> Self {
        Self {
            history,
            same_pod,
            lossy,
            whole,
            given_up,
            own_peer,
            is_complete: false,
            stretches: HashMap::new(),
            room: MAX_STEPS_OF_A_PATH,
        }
    }

    fn in_pod(&self, tid: Tid) -> bool {
        self.history.threads.cgroup(tid).is_some_and(self.same_pod)
    }

    fn stretches(&mut self, tid: Tid) -> Stretches {
        let (history, whole, given_up) = (self.history, self.whole, self.given_up);
        let known = self.stretches.entry(tid).or_insert_with(|| {
            let mut stretches = history.threads.history(tid, whole);
            match self.room.checked_sub(stretches.len()) {
                Some(room) => self.room = room,
                None => stretches = vec![(whole, Activity::Unknown)],
            }
            if let Some(close) = given_up {
                hang_up::join_sleeps(&mut stretches, close);
            }
            without_losses(stretches, self.lossy, whole).into()
        });
        Rc::clone(known)
    }

    /// Places all of `span`.
    pub fn leg(&mut self, leg: &Leg, span: Span) -> Vec<Piece> {
        let (threads, origin) = (self.history.threads, leg.origin);
        self.is_complete = leg.is_complete();
        if leg.early == Work::Shared {
            return self.whole_pod(span);
        }
        let holder = (leg.reader.filter(|_| !self.is_complete))
            .and_then(|it| handler::holder(threads, &it, leg, self.whole.start, self.same_pod));
        let is_untaken = origin.anchor == Anchor::Nobody;
        let acceptor = || handler::acceptor(threads, span, self.same_pod).filter(|_| is_untaken);
        match holder.or(origin.thread).or_else(acceptor) {
            Some(thread) => self.follow(thread, span),
            None if is_untaken => self.untaken(span),
            None => vec![Piece::new(span, State::Unknown, None)],
        }
    }

    fn whole_pod(&mut self, span: Span) -> Vec<Piece> {
        let active = self.history.threads.active(self.whole).map(|(tid, _)| tid);
        let members = active.filter(|tid| self.in_pod(*tid)).collect();
        self.group(members, span)
    }

    /// No thread accepted anything. The process that serves others stands in, if there is one;
    /// otherwise only time in which the whole pod slept can be placed.
    fn untaken(&mut self, span: Span) -> Vec<Piece> {
        let (threads, same_pod) = (self.history.threads, self.same_pod);
        let server =
            handler::server(threads, span, self.same_pod).and_then(|it| threads.process(it));
        let is_member =
            |tid: &Tid| self.in_pod(*tid) && (server.is_none() || threads.process(*tid) == server);
        let members = threads
            .active(self.whole)
            .map(|(tid, _)| tid)
            .filter(is_member)
            .collect();
        let placed = |piece: Piece| match piece.state {
            // A frozen thread makes no steps, so only its cgroup shows why.
            State::Blocked if threads.was_frozen(piece.span, same_pod) => Piece {
                wait: Some(Wait::Frozen),
                ..piece
            },
            State::Blocked => piece,
            // Nothing shows where one of its jobs ends and the next begins.
            State::Running if server.is_some() => Piece {
                seen: Seen::Pile,
                ..piece
            },
            _ if server.is_some() => piece,
            _ => Piece::new(piece.span, State::Unknown, None),
        };
        self.group(members, span).into_iter().map(placed).collect()
    }

    /// Places `waited` on `last`, and each of its sleeps on the thread of the pod that ended it.
    pub fn follow(&mut self, last: Tid, waited: Span) -> Vec<Piece> {
        let mut pieces = Vec::new();
        let mut visits = vec![Piece::new(waited, State::Unknown, Some(last))];
        let mut is_first = true;
        while let Some(
            visit @ Piece {
                span,
                thread: Some(tid),
                ..
            },
        ) = visits.pop()
        {
            let stretches = self.stretches(tid);
            let first = stretches.partition_point(|(stretch, _)| stretch.end <= span.start);
            for (stretch, activity) in stretches.iter().skip(first) {
                let Some(part) = stretch.within(span) else {
                    break;
                };
                let piece = Piece {
                    span: part,
                    ..visit
                };
                // Each visit must end sooner than the last, or two threads could hand it back for ever.
                let next = self.awaited(piece, *activity);
                match next.filter(|_| stretch.end < span.end || is_first) {
                    Some(next) => visits.push(next),
                    None => self.place(piece, *activity, &mut pieces),
                }
            }
            is_first = false;
        }
        pieces.sort_by_key(|piece| piece.span.start);
        pieces
    }

    /// `piece`, moved to the thread of the pod that its own was waiting for.
    fn awaited(&mut self, piece: Piece, activity: Activity) -> Option<Piece> {
        let (thread, on_lock, work) = match activity {
            Activity::Asleep(sleep) if sleep.waker.is_none() && self.asks_the_pod(&sleep) => {
                (self.busy_server(piece.span), false, Work::Ahead)
            }
            Activity::Asleep(sleep) => (sleep.waker, sleep.on_lock, piece.work),
            Activity::Unborn { parent } => (parent, false, piece.work),
            _ => return None,
        };
        (thread != piece.thread && self.in_pod(thread?)).then_some(Piece {
            thread,
            work,
            behind_lock: piece.behind_lock || on_lock,
            ..piece
        })
    }

    fn asks_the_pod(&self, sleep: &Sleep) -> bool {
        let is_in_pod =
            |peer| Some(peer) == self.own_peer || self.history.upstreams.is_in_pod(peer);
        sleep.peer.is_some_and(is_in_pod)
    }

    /// The pod's server, if it had no rest in `span`. One that slept could have answered.
    fn busy_server(&mut self, span: Span) -> Option<Tid> {
        let server = handler::server(self.history.threads, span, self.same_pod)?;
        let stretches = self.stretches(server);
        let rests = stretches.iter().filter(|(_, doing)| !doing.is_awake());
        let rested = rests.filter_map(|(stretch, _)| stretch.within(span));
        (rested.map(Span::len_ns).sum::<u64>() < WAKE_UP_NS.get()).then_some(server)
    }

    fn place(&self, piece: Piece, activity: Activity, pieces: &mut Vec<Piece>) {
        match activity {
            Activity::Running => pieces.push(Piece {
                state: State::Running,
                ..piece
            }),
            Activity::Stolen => pieces.push(Piece {
                state: State::Queued,
                seen: Seen::Stolen,
                ..piece
            }),
            Activity::Runnable { cgroup, cpu, rival } => {
                let parts = self.history.windows.split(cgroup, cpu, piece.span);
                pieces.extend(parts.into_iter().map(|(span, held)| Piece {
                    span,
                    state: if held {
                        State::Throttled
                    } else {
                        State::Queued
                    },
                    seen: outside_if(!held && !(self.same_pod)(rival)),
                    rival,
                    ..piece
                }));
            }
            Activity::Asleep(sleep) => pieces.push(Piece {
                state: State::Blocked,
                seen: outside_if(self.is_beyond_the_pod(&sleep)),
                wait: sleep.wait,
                peer: sleep.peer.or_else(|| self.answerer(&sleep, piece.span)),
                until: sleep.until,
                ..piece
            }),
            Activity::Unborn { .. } | Activity::Dead | Activity::Unknown => pieces.push(piece),
        }
    }

    /// Whether a sleep was seen to be for something outside the pod.
    fn is_beyond_the_pod(&self, sleep: &Sleep) -> bool {
        match sleep.wait {
            _ if sleep.waker.is_some_and(|waker| self.in_pod(waker)) => false,
            _ if sleep.peer.is_some() => !self.asks_the_pod(sleep),
            Some(Wait::Timer | Wait::Disk | Wait::Memory | Wait::Frozen) => true,
            // Only the end of any other shows whom it was for, and a kill is no such end.
            _ => self.is_complete || sleep.on_log,
        }
    }

    /// The peer whose answer ended a sleep on several sockets.
    fn answerer(&self, sleep: &Sleep, span: Span) -> Option<SocketAddr> {
        if sleep.wait != Some(Wait::Socket) || span.len_ns() <= WAKE_UP_NS.get() {
            return None;
        }
        let echo = span.end.minus(WAKE_UP_NS.get()).to(span.end);
        let answers = self.history.upstreams.answered_within(echo);
        Some(answers.max_by_key(|answer| answer.wait.end)?.peer)
    }

    /// When any of these threads was throttled.
    pub fn stalls(&mut self, members: &[Tid]) -> SpanSet {
        let mut pieces = Vec::new();
        for tid in members {
            for (span, doing) in self.stretches(*tid).iter() {
                if matches!(doing, Activity::Runnable { .. }) {
                    self.place(Piece::new(*span, State::Unknown, None), *doing, &mut pieces);
                }
            }
        }
        pieces.retain(|piece| piece.state == State::Throttled);
        pieces.sort_by_key(|piece| piece.span.start);
        let mut stalls = SpanSet::default();
        pieces.iter().for_each(|piece| stalls.add(piece.span));
        stalls
    }

    /// Places `span` on several threads as if they were one: at each moment, on the one that is
    /// nearest to running.
    pub fn group(&mut self, mut members: Vec<Tid>, span: Span) -> Vec<Piece> {
        // The first of equals is taken, and a replay must take the same.
        members.sort_unstable();
        let mut all = vec![Piece {
            seen: Seen::Outside,
            ..Piece::new(span, State::Blocked, None)
        }];
        for tid in members {
            for (stretch, doing) in self.stretches(tid).iter() {
                let is_held = matches!(doing, Activity::Asleep(it)
                    if it.wait == Some(Wait::Frozen) || (it.peer.is_some() && !self.asks_the_pod(it)));
                if let Some(part) = stretch.within(span).filter(|_| doing.is_awake() || is_held) {
                    self.place(
                        Piece::new(part, State::Unknown, Some(tid)),
                        *doing,
                        &mut all,
                    );
                }
            }
        }
        let rank = |piece: &Piece| match piece.state {
            State::Running => 0,
            State::Unknown => 1,
            State::Queued => 2,
            State::Throttled => 3,
            State::Blocked => 4 + u8::from(piece.thread.is_none()),
        };
        let edges = all.iter().enumerate().flat_map(|(index, piece)| {
            [piece.span.start, piece.span.end].map(|at| (at, (rank(piece), index)))
        });
        let mut edges = Vec::from_iter(edges);
        edges.sort_unstable();
        let (mut pieces, mut open, mut from) = (Vec::new(), BTreeSet::new(), span.start);
        for (at, entry) in edges {
            let nearest = open.first().and_then(|(_, index)| all.get(*index));
            pieces.extend(nearest.filter(|_| at > from).map(|piece: &Piece| Piece {
                span: from.to(at),
                ..*piece
            }));
            if !open.remove(&entry) {
                open.insert(entry);
            }
            from = at;
        }
        pieces
    }
}

fn outside_if(is_outside: bool) -> Seen {
    match is_outside {
        true => Seen::Outside,
        false => Seen::Nothing,
    }
}

/// A thread may have done anything from the first loss within a stretch to the last. With no step
/// at one end of the stretch, nothing shows what it did on that side either.
fn without_losses(
    stretches: Vec<(Span, Activity)>,
    lossy: &SpanSet,
    whole: Span,
) -> Vec<(Span, Activity)> {
    let parts = stretches.into_iter().flat_map(|(stretch, doing)| {
        let mut losses = lossy.covered(stretch);
        let mut lost = match (losses.next(), losses.last()) {
            (Some(first), last) => first.start.to(last.unwrap_or(first).end),
            (None, _) => return vec![(stretch, doing)],
        };
        if stretch.start == whole.start {
            lost.start = stretch.start;
        }
        if stretch.end == whole.end {
            lost.end = stretch.end;
        }
        vec![
            (stretch.start.to(lost.start), doing),
            (lost, Activity::Unknown),
            (lost.end.to(stretch.end), doing),
        ]
    });
    parts.filter(|(part, _)| part.len_ns() > 0).collect()
}
