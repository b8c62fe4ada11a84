//! Walks back from a probe's reply through the threads that it waited for.

use std::collections::HashMap;

use super::{
    threads::{Activity, Threads},
    windows::Windows,
};
use crate::{
    event::{Anchor, Ending, Probe, Route, Segment, State, Wait},
    kernel::abi::turn,
    spans::SpanSet,
    units::{CgroupId, MS, Span, Tid, Time},
};

const MAX_SEGMENTS: usize = 64;
/// A path shorter than this is kept only as its totals.
const DETAIL_FROM_NS: u64 = 100 * MS;
/// A wake-up this soon after the prober's close is taken to come from it.
const CLOSE_ECHO_NS: u64 = 20 * MS;
/// Waiting once or twice for something is not yet a loop, unless real work follows it.
const LOOP_TURNS: usize = 3;
const LOOP_WORK_NS: u64 = 3 * MS;

/// The end of a path, from which it is walked.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub anchor: Anchor,
    pub thread: Option<Tid>,
    pub at: Time,
}

#[derive(Clone, Copy, Debug)]
struct Piece {
    span: Span,
    state: State,
    thread: Option<Tid>,
    wait: Option<Wait>,
}

pub struct Walk<'a> {
    threads: &'a Threads,
    windows: &'a Windows,
    same_pod: &'a dyn Fn(CgroupId) -> bool,
    pieces: Vec<Piece>,
}

impl<'a> Walk<'a> {
    pub fn new(
        threads: &'a Threads,
        windows: &'a Windows,
        same_pod: &'a dyn Fn(CgroupId) -> bool,
    ) -> Self {
        Self {
            threads,
            windows,
            same_pod,
            pieces: Vec::new(),
        }
    }

    pub fn route(mut self, probe: &Probe, origin: &Origin) -> Route {
        let whole = probe.start.to(origin.at);
        // Until the request is sent, the pod is not what the prober waits for.
        let sent = probe
            .request_ns
            .map_or(whole.end, |ns| probe.start.plus(ns))
            .min(whole.end);
        self.add(whole.start.to(sent), State::Unknown, None, None);
        let waited = sent.to(whole.end);
        match (origin.thread, origin.anchor) {
            (Some(thread), _) => self.follow(thread, waited, whole),
            (None, Anchor::Nobody) => self.place_idle_time(waited, whole),
            (None, _) => self.add(waited, State::Unknown, None, None),
        }
        self.pieces.sort_by_key(|piece| piece.span.start);

        let read = probe.read_ns.map_or(whole.end, |ns| probe.start.plus(ns));
        let mut route = Route {
            anchor: origin.anchor,
            ..Route::default()
        };
        for piece in &self.pieces {
            route.time.add(piece.state, piece.span.len_ns());
        }
        if whole.len_ns() >= DETAIL_FROM_NS {
            for piece in &self.pieces {
                let early = piece.span.within(whole.start.to(read));
                route
                    .before_read
                    .add(piece.state, early.map_or(0, Span::len_ns));
            }
            route.shared_thread = self.ran_other_work(read.to(whole.end));
            route.interrupted = probe.ending == Ending::GaveUp
                && self.was_woken_by_close(probe.start.plus(probe.end_ns));
            route.segments = self.segments(probe.start);
        }
        route
    }

    fn add(&mut self, span: Span, state: State, thread: Option<Tid>, wait: Option<Wait>) {
        if span.len_ns() > 0 {
            self.pieces.push(Piece {
                span,
                state,
                thread,
                wait,
            });
        }
    }

    fn in_pod(&self, thread: Option<Tid>) -> Option<Tid> {
        thread.filter(|tid| self.threads.cgroup(*tid).is_some_and(self.same_pod))
    }

    /// Places `waited` on `last`, and each of its sleeps on the thread of the pod that ended it.
    fn follow(&mut self, last: Tid, waited: Span, whole: Span) {
        let mut histories: HashMap<Tid, Vec<(Span, Activity)>> = HashMap::new();
        let mut visits = vec![(last, waited)];
        while let Some((tid, span)) = visits.pop() {
            let history = histories
                .entry(tid)
                .or_insert_with(|| self.threads.history(tid, whole));
            let first = history.partition_point(|(stretch, _)| stretch.end <= span.start);
            for (stretch, activity) in history.iter().skip(first) {
                let Some(part) = stretch.within(span) else {
                    break;
                };
                let waker = match activity {
                    Activity::Asleep(waker) => waker.and_then(|waker| waker.thread),
                    Activity::Unborn { parent } => *parent,
                    _ => None,
                };
                // A waker runs at the end of its visit, so each visit ends sooner than the last.
                match self.in_pod(waker).filter(|waker| *waker != tid) {
                    Some(waker) if stretch.end < span.end || (tid, span) == (last, waited) => {
                        visits.push((waker, part));
                    }
                    Some(_) => self.add(part, State::Unknown, Some(tid), None),
                    None => self.place(tid, part, *activity),
                }
            }
        }
    }

    fn place(&mut self, tid: Tid, span: Span, activity: Activity) {
        match activity {
            Activity::Running => self.add(span, State::Running, Some(tid), None),
            Activity::Runnable(cgroup, cpu) => {
                for (part, held) in self.windows.split(cgroup, cpu, span) {
                    let state = if held {
                        State::Throttled
                    } else {
                        State::Queued
                    };
                    self.add(part, state, Some(tid), None);
                }
            }
            Activity::Asleep(waker) => {
                self.add(
                    span,
                    State::Blocked,
                    Some(tid),
                    waker.map(|waker| waker.wait),
                );
            }
            Activity::Unborn { .. } | Activity::Dead | Activity::Unknown => {
                self.add(span, State::Unknown, Some(tid), None);
            }
        }
    }

    /// With no thread to follow, only time in which the whole pod slept can be placed.
    fn place_idle_time(&mut self, waited: Span, whole: Span) {
        let mut busy = SpanSet::default();
        let members = self
            .threads
            .all()
            .filter(|(_, cgroup)| (self.same_pod)(*cgroup));
        let mut stretches: Vec<Span> = members
            .flat_map(|(tid, _)| self.threads.history(tid, whole))
            .filter(|(_, doing)| {
                matches!(
                    doing,
                    Activity::Running | Activity::Runnable(..) | Activity::Unknown
                )
            })
            .map(|(stretch, _)| stretch)
            .collect();
        stretches.sort_by_key(|stretch| stretch.start);
        stretches.into_iter().for_each(|stretch| busy.add(stretch));
        for (part, awake) in busy.split(waited) {
            let known = !awake && busy.remembers(part.start);
            self.add(
                part,
                if known {
                    State::Blocked
                } else {
                    State::Unknown
                },
                None,
                None,
            );
        }
    }

    /// Whether a thread went round an event loop while it was on the path, after the read.
    fn ran_other_work(&self, handling: Span) -> bool {
        let mut turns = 0;
        let mut work_since_epoll: HashMap<Tid, u64> = HashMap::new();
        for piece in self
            .pieces
            .iter()
            .filter(|piece| piece.state == State::Running)
        {
            let (Some(tid), Some(span)) = (piece.thread, piece.span.within(handling)) else {
                continue;
            };
            let mut working_from = work_since_epoll.contains_key(&tid).then_some(span.start);
            for (at, how) in self.threads.turns(tid, span) {
                turns += 1;
                if how == turn::EPOLL {
                    working_from.get_or_insert(at);
                }
            }
            if let Some(from) = working_from {
                *work_since_epoll.entry(tid).or_default() += span.end.since(from);
            }
        }
        // The signal may be sent while its thread is throttled or queued.
        let preempted =
            self.pieces
                .iter()
                .any(|piece| match (piece.thread, piece.span.within(handling)) {
                    (Some(tid), Some(span)) => self
                        .threads
                        .turns(tid, span)
                        .any(|(_, how)| how == turn::PREEMPTED),
                    _ => false,
                });
        preempted || turns >= LOOP_TURNS || work_since_epoll.values().any(|ns| *ns > LOOP_WORK_NS)
    }

    fn was_woken_by_close(&self, close: Time) -> bool {
        self.pieces.iter().any(|piece| {
            piece.wait == Some(Wait::Socket)
                && (close..close.plus(CLOSE_ECHO_NS)).contains(&piece.span.end)
        })
    }

    fn segments(&self, start: Time) -> Vec<Segment> {
        let mut segments: Vec<Segment> = Vec::new();
        for &Piece {
            span,
            state,
            thread,
            wait,
        } in &self.pieces
        {
            match segments.last_mut() {
                Some(last) if (last.state, last.thread, last.wait) == (state, thread, wait) => {
                    last.len_ns += span.len_ns();
                }
                _ => {
                    let (at_ns, len_ns) = (span.start.since(start), span.len_ns());
                    segments.push(Segment {
                        at_ns,
                        len_ns,
                        state,
                        thread,
                        wait,
                    });
                }
            }
        }
        segments.sort_by_key(|segment| std::cmp::Reverse(segment.len_ns));
        segments.truncate(MAX_SEGMENTS);
        segments.sort_by_key(|segment| segment.at_ns);
        segments
    }
}
