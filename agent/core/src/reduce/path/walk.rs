//! Walks back from a reply through the threads that it waited for.

use std::collections::HashMap;

use super::{History, Leg, Origin, Piece, handler};
use crate::{
    event::{Anchor, State, Wait},
    reduce::threads::Activity,
    spans::SpanSet,
    units::{CgroupId, Span, Tid},
};

pub struct Walk<'a> {
    pub history: &'a History<'a>,
    pub same_pod: &'a dyn Fn(CgroupId) -> bool,
    pub whole: Span,
    pub pieces: Vec<Piece>,
}

impl Walk<'_> {
    pub fn add(&mut self, piece: Piece) {
        if piece.span.len_ns() > 0 {
            self.pieces.push(piece);
        }
    }

    fn in_pod(&self, tid: Tid) -> bool {
        self.history.threads.cgroup(tid).is_some_and(self.same_pod)
    }

    /// Places all of `span`, and says from where.
    pub fn leg(&mut self, leg: &Leg, span: Span) -> Anchor {
        let Origin { anchor, thread, .. } = leg.origin;
        let worker = leg
            .reader
            .filter(|_| !matches!(anchor, Anchor::Reply | Anchor::Resumed))
            .and_then(|reader| {
                handler::holder(
                    self.history.threads,
                    &reader,
                    leg,
                    self.whole.start,
                    self.same_pod,
                )
            });
        match (worker.or(thread), anchor) {
            (Some(thread), _) => self.follow(thread, span),
            (None, Anchor::Nobody) => {
                match handler::acceptor(self.history.threads, span, self.same_pod) {
                    Some(thread) => self.follow(thread, span),
                    None => self.place_idle_time(span),
                }
            }
            (None, _) => self.add(Piece::new(span, State::Unknown, None)),
        }
        anchor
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
                peer: sleep.peer,
                ..piece
            }),
            Activity::Unborn { .. } | Activity::Dead | Activity::Unknown => self.add(piece),
        }
    }

    /// With no thread to follow, only time in which the whole pod slept can be placed.
    fn place_idle_time(&mut self, waited: Span) {
        let threads = self.history.threads;
        let members = threads
            .active(self.whole)
            .filter(|(_, cgroup)| (self.same_pod)(*cgroup));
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
            let state = if slept {
                State::Blocked
            } else {
                State::Unknown
            };
            let is_frozen = slept && threads.was_frozen(part, self.same_pod);
            self.add(Piece {
                wait: is_frozen.then_some(Wait::Frozen),
                ..Piece::new(part, state, None)
            });
        }
    }
}
