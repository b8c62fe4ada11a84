//! Follows the request, not the thread: tells its own time from that of other work.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use super::{
    Leg, SocketCall, asked, handler, hang_up, marks,
    piece::{Piece, split_within, within},
    sharing,
    walk::Walk,
};
use crate::{
    event::{self, Anchor, CriticalPath, State, Wait, Work},
    record::abi::turn,
    reduce::{
        goroutines::{self, Goroutine},
        upstreams::Upstream,
    },
    thresholds::{
        AROUND_A_WAIT_NS, FORMALITY_NS, HOUSEKEEPING_NS, MOST_PERCENT, OVERTAKEN,
        SERVING_NOBODY_NS, SLOW_QUESTIONS, WAKE_UP_NS,
    },
    units::{Span, Tid, Time},
};

/// Places all of `span`, and adds to `path` what else it learns.
pub fn follow(walk: &mut Walk, leg: &Leg, span: Span, path: &mut CriticalPath) -> Vec<Piece> {
    let (history, by_thread) = (walk.history, walk.leg(leg, span));
    let Some(reader) = leg.reader else {
        if leg.origin.anchor == Anchor::Nobody {
            path.turns = handler::turns_with_no_accept(history.threads, span, walk.same_pod);
        }
        return as_work(leg.early, &by_thread, span).collect();
    };
    let members = Vec::from_iter(history.threads.of_process(reader.process, walk.whole));
    let stalls = walk.stalls(&members);
    let process = walk.group(members, span);
    let read = leg.last_read.map_or(span.end, |_| reader.at);
    let handling = read.clamp(span.start, span.end).to(span.end);
    let unread = span.start.to(handling.start);
    let mut pieces = match reader.schedules_itself() {
        true => unread_by_a_runtime(walk, &reader, &process, unread),
        false => as_work(leg.early, &by_thread, unread).collect(),
    };

    let request = Request {
        leg,
        reader,
        handling,
        process: &process,
    };
    let on_threads = request.on_threads(walk, &by_thread, path);
    // Any of the lost records may have been a change of its state.
    let goroutine = (history.goroutines)
        .history(reader.process, reader.at, handling)
        .filter(|_| walk.lossy.overlap_ns(handling) == 0);
    let waits = match &goroutine {
        Some(states) => {
            goroutines::add_up(states, path.goroutine.get_or_insert_default());
            for (span, state) in states {
                pieces.extend(request.of_goroutine(walk, *span, *state, &on_threads));
            }
            let is_waiting = |state| matches!(state, Goroutine::Network | Goroutine::Waiting);
            Vec::from_iter(states.iter().filter(|it| is_waiting(it.1)).map(|it| it.0))
        }
        None => {
            pieces.extend(on_threads);
            vec![handling]
        }
    };

    let has_worked = |read: Time| {
        split_within(&pieces, read.to(span.end)).unthrottled_ns() >= FORMALITY_NS.get()
    };
    if !leg.origin.least_work.is_none_or(has_worked) {
        path.anchor = Anchor::Close;
    }
    hang_up::note(history.threads, leg, &pieces, path);
    for wait in waits
        .into_iter()
        .filter(|it| it.len_ns() > WAKE_UP_NS.get())
    {
        let is_waiting = goroutine.is_some() || u64::from(path.overtaken) >= OVERTAKEN.get();
        if let Some(peer) = request.follow_into_the_pod(walk, wait, &mut pieces) {
            // A proxy answers whatever its server does, in any order.
            (path.asked, path.overtaken) = (Some(peer), 0);
        }
        request.name_the_upstream(walk, wait, is_waiting, &mut pieces, path);
    }
    marks::beside_stalls(pieces, &stalls)
}

/// Whether so little happened in `gap` that what lies on its two sides belongs together.
fn is_near(pieces: &[Piece], gap: Span) -> bool {
    let time = split_within(pieces, gap);
    time.unthrottled_ns() - time.queued_ns < AROUND_A_WAIT_NS.get()
}

fn replace(pieces: &mut Vec<Piece>, span: Span, new: Vec<Piece>) {
    let [before, after] = [Time(0).to(span.start), span.end.to(Time(u64::MAX))];
    *pieces = (within(pieces, before)
        .chain(new)
        .chain(within(pieces, after)))
    .collect();
}

fn as_work(work: Work, pieces: &[Piece], span: Span) -> impl Iterator<Item = Piece> {
    within(pieces, span).map(move |piece| Piece { work, ..piece })
}

/// A task moves between threads with no wake-up to show for it, so the whole process stands in.
/// While that serves nobody, its work may be in the background, and hide a wait for a free slot.
fn unread_by_a_runtime(
    walk: &Walk,
    reader: &SocketCall,
    process: &[Piece],
    span: Span,
) -> Vec<Piece> {
    let threads = walk.history.threads;
    let members = threads.of_process(reader.process, span);
    let turns = members.flat_map(|tid| threads.turns(tid, span, (reader.tid, reader.at)));
    let served = turns.filter(|it| matches!(it.how, turn::OTHER_READ | turn::OTHER_REPLY));
    let mut edges = Vec::from_iter(served.map(|it| it.at).chain([span.start, span.end]));
    edges.sort_unstable();
    let gaps = edges
        .iter()
        .zip(edges.iter().skip(1))
        .map(|(from, to)| from.to(*to));
    let pieces = gaps.flat_map(|gap| {
        within(process, gap).map(move |piece| match piece.state {
            State::Throttled if gap.len_ns() > SERVING_NOBODY_NS.get() => Piece {
                work: Work::Shared,
                ..piece
            },
            _ => Piece {
                work: Work::Ahead,
                ..piece
            },
        })
    });
    pieces.collect()
}

struct Request<'a> {
    leg: &'a Leg,
    reader: SocketCall,
    /// From the read to the end of the leg.
    handling: Span,
    /// All the threads of the reader's process, as one.
    process: &'a [Piece],
}

impl Request<'_> {
    /// The handling, as far as the threads alone show it.
    fn on_threads(&self, walk: &mut Walk, pieces: &[Piece], path: &mut CriticalPath) -> Vec<Piece> {
        let (threads, reader, handling) = (walk.history.threads, &self.reader, self.handling);
        if self.leg.early == Work::Start {
            return self.of_an_exec(walk, pieces);
        }
        if !sharing::may_hide_a_wait(threads, pieces, reader, handling, walk.whole) {
            return self.behind_others(walk, within(pieces, handling).collect());
        }
        if !self.leg.is_complete()
            && !reader.schedules_itself()
            && let Some(in_line) = asked::pool(walk, reader.tid, reader.process, handling)
        {
            return in_line;
        }
        (path.turns, path.overtaken) = sharing::turns(threads, reader, handling);
        // Where many wait for the same peer at once, those waits are other requests'.
        let questions = Vec::from_iter(self.questions(walk, handling));
        let is_crowded = |piece: &Piece| {
            let at_once = (questions.iter())
                .filter(|it| Some(it.peer) == piece.peer && it.wait.within(piece.span).is_some());
            piece.behind_lock && at_once.count() as u64 > SLOW_QUESTIONS.get()
        };
        let shared = within(pieces, handling).flat_map(|piece| {
            // While another thread of the process is awake, a sleeping one may be waiting for that.
            let all_slept = || split_within(self.process, piece.span).blocked_ns > 0;
            match piece.state {
                State::Blocked if !all_slept() => within(self.process, piece.span).collect(),
                _ => vec![piece],
            }
        });
        Vec::from_iter(shared.map(|piece| Piece {
            work: if is_crowded(&piece) {
                Work::Ahead
            } else {
                Work::Shared
            },
            ..piece
        }))
    }

    /// Its processes do all of its work, and only that.
    fn of_an_exec(&self, walk: &mut Walk, pieces: &[Piece]) -> Vec<Piece> {
        let (threads, reader, handling) = (walk.history.threads, &self.reader, self.handling);
        let family = threads.family(reader.process, walk.whole);
        let stalls = walk.stalls(&Vec::from_iter(family.iter().copied()));
        // A runtime's idle threads sleep on timers while those with the work are held back.
        let is_idle = |it: &Piece| {
            (it.state, it.wait, it.behind_lock) == (State::Blocked, Some(Wait::Timer), true)
                && stalls.overlap_ns(it.span) > MOST_PERCENT.of(it.len_ns())
        };
        let mark = |piece: Piece| match piece.thread {
            _ if is_idle(&piece) => Piece {
                work: Work::Shared,
                ..Piece::new(piece.span, State::Throttled, piece.thread)
            },
            Some(tid) if !family.contains(&tid) && piece.work == Work::Own => Piece {
                work: Work::Shared,
                ..piece
            },
            _ => piece,
        };
        let mut pieces = Vec::from_iter(within(pieces, handling).map(mark));
        let given_up = self
            .leg
            .given_up
            .map(|at| handling.start.to(at.min(handling.end)));
        if let Some((span, there)) =
            given_up.and_then(|it| asked::by_unix_socket(walk, &family, it))
        {
            replace(&mut pieces, span, there);
        }
        pieces
    }

    /// A worker that has yet to answer another request is ahead of this one. So is a crowd at a
    /// lock, and a holder that was at work before the request was read.
    fn behind_others(&self, walk: &Walk, mut pieces: Vec<Piece>) -> Vec<Piece> {
        let own = (self.reader.tid, self.reader.at);
        let is_handler = |tid| tid == self.reader.tid || Some(tid) == self.leg.origin.thread;
        let last_reply = |tid| {
            let turns = walk.history.threads.turns(tid, self.handling, own);
            let replies = turns.filter(|turn| turn.how == turn::OTHER_REPLY);
            replies.last().map(|turn| turn.at)
        };
        let holds_a_lock =
            |piece: &Piece| piece.behind_lock && !piece.thread.is_none_or(is_handler);
        let holders = (pieces.iter())
            .filter(|piece| holds_a_lock(piece) && piece.state == State::Running)
            .filter(|piece| piece.len_ns() > HOUSEKEEPING_NS.get());
        let is_crowded = BTreeSet::from_iter(holders.map(|piece| piece.thread)).len() > 1;
        let was_at_work = |tid| {
            let stretches = walk.history.threads.history(tid, walk.whole);
            let at_the_read = stretches
                .iter()
                .find(|(span, _)| span.end > self.handling.start);
            at_the_read.is_some_and(|(_, doing)| doing.is_awake())
        };
        let mut known: BTreeMap<Tid, _> = BTreeMap::new();
        for piece in &mut pieces {
            let Some(tid) = piece.thread else { continue };
            let (replied, was_at_work) = *known
                .entry(tid)
                .or_insert_with(|| (last_reply(tid), was_at_work(tid)));
            if ((is_crowded || was_at_work) && holds_a_lock(piece))
                || replied > Some(piece.span.start)
            {
                piece.work = Work::Ahead;
            }
        }
        pieces
    }

    fn of_goroutine(
        &self,
        walk: &mut Walk,
        span: Span,
        state: Goroutine,
        on_threads: &[Piece],
    ) -> Vec<Piece> {
        let in_line = |span| as_work(Work::Ahead, self.process, span);
        match state {
            Goroutine::Running(Some(tid)) | Goroutine::Syscall(Some(tid)) => walk.follow(tid, span),
            Goroutine::Runnable => in_line(span).collect(),
            Goroutine::Sleep { until } => {
                let asleep = span.start.to(until.min(span.end));
                let sleep = Piece::own_wait(asleep, Wait::Timer, until);
                let overdue = in_line(asleep.end.to(span.end));
                [sleep].into_iter().chain(overdue).collect()
            }
            _ => within(on_threads, span).collect(),
        }
    }

    fn was_at_work(&self, span: Span) -> bool {
        split_within(self.process, span).blocked_ns < MOST_PERCENT.of(span.len_ns())
    }

    /// What the process asked of others from the read until the end of `wait`.
    fn questions(&self, walk: &Walk, wait: Span) -> impl Iterator<Item = Upstream> + use<> {
        let asked = self.handling.start.to(wait.end);
        (walk.history.upstreams).asked_within(self.reader.process, asked, self.leg.watched_until)
    }

    /// A proxy that gives up on a server of its own pod is never woken by that, so no thread leads
    /// there. What it asked first does.
    fn follow_into_the_pod(
        &self,
        walk: &mut Walk,
        wait: Span,
        pieces: &mut Vec<Piece>,
    ) -> Option<SocketAddr> {
        let first = self
            .questions(walk, wait)
            .next()
            .filter(|it| !it.answered)?;
        let (server, span) = (first.server?, first.wait.within(wait)?);
        let lasted =
            is_near(pieces, wait.start.to(span.start)) && is_near(pieces, span.end.to(wait.end));
        lasted.then(|| {
            let there = asked::server(walk, server, Some(first.peer), self.reader.process, span);
            // Within one container it may have asked itself, and then its own work may be the answer.
            let there = there.into_iter().flat_map(|piece| match piece.state {
                State::Blocked if server == self.reader.cgroup && self.was_at_work(piece.span) => {
                    as_work(Work::Shared, self.process, piece.span).collect()
                }
                _ => vec![piece],
            });
            replace(pieces, span, there.collect());
            first.peer
        })
    }

    /// Looks for a question that spans `wait`. The kernel stamps its answer, throttled or not, so
    /// if it is the request's own then that much of the time was a wait, whatever the threads did.
    fn name_the_upstream(
        &self,
        walk: &Walk,
        wait: Span,
        is_waiting: bool,
        pieces: &mut Vec<Piece>,
        path: &mut CriticalPath,
    ) {
        let leg = self.leg;
        let is_finished = leg.origin.anchor == Anchor::Reply && !path.interrupted;
        let fits = |it: &&Upstream| {
            let (start, end) = (it.wait.start, it.wait.end);
            let outlasted = |close| !is_finished && end.plus(WAKE_UP_NS.get()) >= close;
            is_near(pieces, start.min(wait.start).to(start.max(wait.start)))
                && ((it.answered && end <= wait.end && is_near(pieces, end.to(wait.end)))
                    || leg.given_up.is_some_and(outlasted))
        };
        let questions = Vec::from_iter(self.questions(walk, wait).filter(|it| it.server.is_none()));
        let found = questions.iter().filter(fits);
        let Some(found) = found.max_by_key(|it| it.wait.len_ns()) else {
            return;
        };
        let Some(span) = found.wait.within(wait) else {
            return;
        };
        let time = split_within(pieces, span);
        let is_waiting = is_waiting || time.blocked_ns > MOST_PERCENT.of(time.unthrottled_ns());
        // One that never ends may expect no answer, as a line sent to a log collector does not.
        let has_ended = found.wait.end < leg.watched_until || found.answered;
        let is_alike = |it: &&Upstream| it.wait.len_ns() > MOST_PERCENT.of(found.wait.len_ns());
        if questions.iter().filter(is_alike).count() as u64 > SLOW_QUESTIONS.get() {
            return;
        }
        if is_waiting && has_ended {
            let kind = if found.dns { Wait::Dns } else { Wait::Socket };
            let own = Piece {
                peer: Some(found.peer),
                thread: Some(found.thread),
                ..Piece::own_wait(span, kind, found.wait.end)
            };
            replace(pieces, span, vec![own]);
        }
        if (is_waiting || has_ended) && path.upstream.is_none_or(|it| it.wait_ns < span.len_ns()) {
            path.upstream = Some(event::Upstream {
                peer: found.peer,
                wait_ns: found.wait.len_ns(),
            });
        }
    }
}
