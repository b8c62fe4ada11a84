//! Whether the threads on a path may have been doing other work.
//!
//! An event loop or a Go runtime runs something else while a handler waits, and the kernel cannot
//! see which. Its time is trusted only if there was nothing else to run.

use std::collections::BTreeSet;

use super::{
    Scheduling, SocketCall,
    piece::{Piece, split_within},
};
use crate::{
    event::State,
    record::abi::turn,
    reduce::threads::{Threads, Turn},
    units::{MS, Span, Tid},
};

/// Waiting once or twice for something is not yet a loop.
const LOOP_TURNS: usize = 3;
/// Housekeeping takes less than this.
const REAL_WORK_NS: u64 = 3 * MS;

struct Handling<'a> {
    threads: &'a Threads,
    pieces: &'a [Piece],
    reader: &'a SocketCall,
    /// From the read to the reply.
    handling: Span,
    whole: Span,
}

pub fn may_hide_a_wait(
    threads: &Threads,
    pieces: &[Piece],
    reader: &SocketCall,
    handling: Span,
    whole: Span,
) -> bool {
    let seen = Handling {
        threads,
        pieces,
        reader,
        handling,
        whole,
    };
    if reader.schedules_itself() {
        let had_other_work = |tid| seen.was_busy(tid) || seen.read_something_else(tid);
        return threads
            .of_process(reader.process, whole)
            .any(had_other_work)
            || !seen.is_unbroken();
    }
    let on_path: BTreeSet<Tid> = seen
        .handling_pieces()
        .filter_map(|(piece, _)| piece.thread)
        .collect();
    on_path
        .into_iter()
        .any(|tid| seen.is_a_loop_with_other_work(tid))
}

/// How often an event loop went round while it had the request, and how often that was overtaken.
pub fn turns(threads: &Threads, reader: &SocketCall, handling: Span) -> (Option<u32>, u32) {
    let of = |tid| threads.turns(tid, handling, (reader.tid, reader.at));
    let rounds = |tid| {
        let calls = of(tid).filter(|it| matches!(it.how, turn::OTHER_READ | turn::OTHER_REPLY));
        let calls = Vec::from_iter(calls.map(|it| it.how));
        let pairs = calls.windows(2);
        pairs
            .filter(|it| *it == [turn::OTHER_READ, turn::OTHER_REPLY])
            .count() as u32
    };
    match reader.runtime {
        Scheduling::Plain => {
            let turns = of(reader.tid).filter(|it| matches!(it.how, turn::EPOLL | turn::POLL));
            let turns = turns.count() as u32;
            (Some(turns), rounds(reader.tid).min(turns))
        }
        // Its own thread, as the others go on with their tasks while this one runs.
        Scheduling::Cooperative => (None, rounds(reader.tid)),
        // A goroutine that has work to do is overtaken too.
        Scheduling::Preemptive => (None, 0),
    }
}

impl Handling<'_> {
    fn turns(&self, tid: Tid, span: Span) -> impl Iterator<Item = Turn> {
        self.threads
            .turns(tid, span, (self.reader.tid, self.reader.at))
    }

    fn handling_pieces(&self) -> impl Iterator<Item = (&Piece, Span)> {
        self.pieces
            .iter()
            .filter_map(|piece| Some((piece, piece.span.within(self.handling)?)))
    }

    /// Whether it was at work before the probe came.
    fn was_busy(&self, tid: Tid) -> bool {
        let history = self.threads.history(tid, self.whole).into_iter();
        history
            .take_while(|(_, doing)| doing.is_awake())
            .map(|(span, _)| span.len_ns())
            .sum::<u64>()
            > REAL_WORK_NS
    }

    fn read_something_else(&self, tid: Tid) -> bool {
        self.turns(tid, self.whole)
            .any(|turn| turn.how == turn::OTHER_READ)
    }

    /// Work that runs on from the read to the reply is the handler's, if nothing else was going on.
    fn is_unbroken(&self) -> bool {
        split_within(self.pieces, self.handling).blocked_ns <= self.handling.len_ns() / 50
    }

    fn is_a_loop_with_other_work(&self, tid: Tid) -> bool {
        let running = self
            .handling_pieces()
            .filter(|(piece, _)| piece.thread == Some(tid) && piece.state == State::Running);
        let running: Vec<Span> = running.map(|(_, span)| span).collect();
        let turns: Vec<Turn> = running
            .iter()
            .flat_map(|span| self.turns(tid, *span))
            .filter(|turn| matches!(turn.how, turn::EPOLL | turn::POLL))
            .collect();
        let uses_epoll = (self.turns(tid, self.whole)).any(|turn| turn.how == turn::EPOLL);
        // It may have gone round unseen. To read a second request with one in hand takes a loop.
        let is_unseen = self.threads.unarmed_ns(self.handling) > 0;
        let takes_more =
            || (self.turns(tid, self.handling)).any(|turn| turn.how == turn::OTHER_READ);
        if !uses_epoll && turns.len() < LOOP_TURNS && !(is_unseen && takes_more()) {
            return false;
        }
        // A loop that answers in the turn in which it read has done nothing else.
        let mut others = self.turns(tid, self.handling);
        if tid == self.reader.tid && others.next().is_none() && !is_unseen {
            return false;
        }
        // A loop that only passes the request on hides nothing.
        let own_ns: u64 = self
            .handling_pieces()
            .filter(|(piece, _)| piece.thread == Some(tid))
            .map(|(_, span)| span.len_ns())
            .sum();
        let since_turn = turns.first().map(|first| first.at.to(self.handling.end));
        let work_since_turn_ns: u64 = running
            .iter()
            .filter_map(|span| span.within(since_turn?))
            .map(Span::len_ns)
            .sum();
        let went_round = turns.len() >= LOOP_TURNS || work_since_turn_ns > REAL_WORK_NS;
        let worked = running.iter().map(|span| span.len_ns()).sum::<u64>() > REAL_WORK_NS;

        let had_other_work = self.was_busy(tid) || self.read_something_else(tid);
        let alone_and_unbroken = self.is_unbroken() && own_ns > self.handling.len_ns() / 20 * 19;
        (had_other_work && (worked || went_round)) || (went_round && !alone_and_unbroken)
    }
}
