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
    record::abi::turn,
    reduce::threads::{Activity, Threads, Turn},
    thresholds::{FORMALITY_NS, HOUSEKEEPING_NS, MARGIN_PERCENT, POLLS},
    units::{Span, Tid},
};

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
    on_path.into_iter().any(|tid| seen.did_other_work(tid))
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
            > HOUSEKEEPING_NS.get()
    }

    fn read_something_else(&self, tid: Tid) -> bool {
        self.turns(tid, self.whole)
            .any(|turn| turn.how == turn::OTHER_READ)
    }

    /// Work that runs on from the read to the reply is the handler's, if nothing else was going on.
    fn is_unbroken(&self) -> bool {
        split_within(self.pieces, self.handling).blocked_ns
            <= MARGIN_PERCENT.of(self.handling.len_ns())
    }

    /// Whether the reader did other work while the probe waited, or turned to it straight from that.
    fn had_work_in_hand(&self) -> bool {
        // The history starts early, so that a wake-up by the probe itself is not taken for that.
        let span = (self.whole.start.minus(HOUSEKEEPING_NS.get())).to(self.reader.at);
        let history = self.threads.history(self.reader.tid, span);
        let is_at_work = |doing| matches!(doing, Activity::Running | Activity::Runnable { .. });
        let running = history.iter().filter(|it| it.1 == Activity::Running);
        running.map(|(span, _)| span.len_ns()).sum::<u64>() > FORMALITY_NS.get()
            || (history.first().is_some_and(|(_, doing)| is_at_work(*doing))
                && history.iter().all(|(_, doing)| doing.is_awake()))
    }

    fn did_other_work(&self, tid: Tid) -> bool {
        let running = (self.handling_pieces())
            .filter(|(piece, _)| piece.thread == Some(tid) && piece.is_on_a_cpu());
        let running = Vec::from_iter(running.map(|(_, span)| span));
        let has_worked = |span: Span| {
            let parts = running.iter().filter_map(|it| it.within(span));
            parts.map(Span::len_ns).sum::<u64>() > HOUSEKEEPING_NS.get()
        };
        let turns = running.iter().flat_map(|span| self.turns(tid, *span));
        let turns = Vec::from_iter(turns.filter(|it| matches!(it.how, turn::EPOLL | turn::POLL)));
        let did = |how, span| self.turns(tid, span).any(|turn| turn.how == how);
        let kept_polling = turns.len() as u64 >= POLLS.get();
        let is_a_loop = kept_polling || did(turn::EPOLL, self.whole);

        // Whatever its runtime, a thread that has two things in hand may turn from one to the
        // other with no system call. A plain worker answers one request before it reads the next.
        if tid == self.reader.tid && has_worked(self.handling) {
            let had_finished =
                !is_a_loop && did(turn::OTHER_REPLY, self.whole.start.to(self.reader.at));
            if did(turn::OTHER_READ, self.handling) || (self.had_work_in_hand() && !had_finished) {
                return true;
            }
        }
        let in_one_turn = tid == self.reader.tid
            && self.turns(tid, self.handling).next().is_none()
            && self.threads.unarmed_ns(self.handling) == 0;
        if !is_a_loop || in_one_turn {
            return false;
        }
        // A loop that only passes the request on hides nothing.
        let went_round = kept_polling
            || (turns.first()).is_some_and(|first| has_worked(first.at.to(self.handling.end)));
        let had_other_work = self.was_busy(tid) || self.read_something_else(tid);
        let elsewhere = self
            .handling_pieces()
            .filter(|(it, _)| it.thread != Some(tid));
        let elsewhere_ns: u64 = elsewhere.map(|(_, span)| span.len_ns()).sum();
        let is_alone = elsewhere_ns <= MARGIN_PERCENT.of(self.handling.len_ns());
        (had_other_work && (has_worked(self.handling) || went_round))
            || (went_round && !(is_alone && self.is_unbroken()))
    }
}
