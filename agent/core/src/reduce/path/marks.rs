//! Marks what only the whole path shows of each stretch, and sums the stretches into parts.

use std::collections::{HashMap, HashSet};

use super::{hang_up, piece::Piece, walk::Walk};
use crate::{
    event::{Anchor, CriticalPath, Part, Seen, State, Wait, Work},
    record::abi::turn,
    spans::SpanSet,
    thresholds::WAKE_UP_NS,
    units::{Tid, Time},
};

pub fn add_up(walk: &Walk, mut pieces: Vec<Piece>, is_bad_reply: bool, path: &mut CriticalPath) {
    if path.anchor != Anchor::Reply || path.interrupted {
        finish_the_last_wait(&mut pieces);
    }
    if is_bad_reply {
        unmark_expired_waits(&mut pieces);
    }
    mark_polling(&mut pieces, walk.given_up);
    path.served_ahead = served_ahead(walk, &pieces);
    let mut jobs = jobs(walk, pieces);
    jobs.iter_mut().for_each(|job| mark_clock(walk, job));
    mark_the_pile(&mut jobs);
    path.parts = Part::sum(jobs.iter().flatten().map(Piece::part));
}

/// The request may have spun for the stalled thread, or a stalled worker may have been its way in.
pub fn beside_stalls(pieces: Vec<Piece>, stalls: &SpanSet) -> Vec<Piece> {
    let mark = |piece: Piece| match (piece.work, piece.state, piece.seen) {
        (Work::Own, State::Running, _) | (Work::Ahead, State::Blocked, Seen::Outside) => {
            let cut = |(span, is_stalled)| Piece {
                span,
                seen: if is_stalled {
                    Seen::BesideStall
                } else {
                    piece.seen
                },
                ..piece
            };
            Vec::from_iter(stalls.split(piece.span).into_iter().map(cut))
        }
        _ => vec![piece],
    };
    pieces.into_iter().flat_map(mark).collect()
}

/// A kill or a hang-up cut it short, but its timer or its answer shows when it would have ended.
fn finish_the_last_wait(pieces: &mut [Piece]) {
    let mut waits = pieces.iter_mut().rev();
    if let Some(last) = waits.find(|piece| piece.until.is_some()) {
        last.span.end = last.span.end.max(last.until.unwrap_or_default());
    }
}

/// Before an error, a timer that ends anything but a plain sleep is somebody's deadline. What the
/// thread was waiting for never showed itself, and may be in the pod.
fn unmark_expired_waits(pieces: &mut [Piece]) {
    let is_expired = |it: &&mut Piece| it.wait == Some(Wait::Timer) && it.until.is_none();
    (pieces.iter_mut().filter(is_expired)).for_each(|it| it.seen = Seen::Nothing);
}

/// Every sleep on a timer but the first of any length.
fn mark_polling(pieces: &mut [Piece], given_up: Option<Time>) {
    let mut sleeps = Vec::from_iter(pieces.iter_mut().filter(|it| it.wait == Some(Wait::Timer)));
    // The two halves of one that the prober's close broke into are one sleep.
    let is_one = |first: &&mut Piece, second: &&mut Piece| {
        first.span.end == second.span.start
            || given_up.is_some_and(|close| hang_up::woke(close, first.span.end))
    };
    let mut has_slept = false;
    for halves in sleeps.chunk_by_mut(is_one) {
        let is_long = halves.iter().map(|it| it.len_ns()).sum::<u64>() > WAKE_UP_NS.get();
        if has_slept || !is_long {
            halves.iter_mut().for_each(|it| it.seen = Seen::Polling);
        }
        has_slept |= is_long;
    }
}

/// How often the processes whose work was ahead of it wrote to other clients meanwhile.
fn served_ahead(walk: &Walk, pieces: &[Piece]) -> u32 {
    let threads = walk.history.threads;
    let ahead = || pieces.iter().filter(|it| it.work == Work::Ahead);
    let Some((first, last)) = ahead().next().zip(ahead().next_back()) else {
        return 0;
    };
    let span = first.span.start.to(last.span.end.minus(1));
    let processes = HashSet::<Tid>::from_iter(ahead().filter_map(|it| threads.process(it.thread?)));
    let members = (threads.active(span)).filter(|(tid, _)| {
        threads
            .process(*tid)
            .is_some_and(|it| processes.contains(&it))
    });
    members
        .map(|(tid, _)| threads.count(tid, span, turn::OTHER_REPLY) as u32)
        .sum()
}

/// Groups the pieces by job: a thread's work from one request or turn of its loop to the next.
fn jobs(walk: &Walk, pieces: Vec<Piece>) -> Vec<Vec<Piece>> {
    let ends_of_jobs = |tid| {
        let turns = (walk.history.threads).turns(tid, walk.whole, (tid, Time(u64::MAX)));
        Vec::from_iter(turns.filter(|it| !matches!(it.how, turn::POLL | turn::UPSTREAM_READ)))
    };
    let mut ends = HashMap::new();
    // A job is known by its thread and by how many ended before it.
    let mut places: HashMap<(Tid, usize), usize> = HashMap::new();
    let mut jobs: Vec<Vec<Piece>> = Vec::new();
    let mut add = |job: Option<(Tid, usize)>, piece| {
        let new = jobs.len();
        match jobs.get_mut(job.map_or(new, |job| *places.entry(job).or_insert(new))) {
            Some(known) => known.push(piece),
            None => jobs.push(vec![piece]),
        }
    };
    for mut piece in pieces {
        let Some(tid) = piece.thread else {
            add(None, piece);
            continue;
        };
        let ends = ends.entry(tid).or_insert_with(|| ends_of_jobs(tid));
        let mut job = ends.partition_point(|end| end.at <= piece.span.start);
        while let Some(end) = ends.get(job).filter(|end| end.at < piece.span.end) {
            let span = piece.span.start.to(end.at);
            add(Some((tid, job)), Piece { span, ..piece });
            (piece.span.start, job) = (end.at, job + 1);
        }
        add(Some((tid, job)), piece);
    }
    jobs
}

/// A job that watches the clock may go on until a set time, however little CPU it gets.
fn mark_clock(walk: &Walk, job: &mut [Piece]) {
    let was_caught = |piece: &Piece| {
        let readings = |tid| walk.history.threads.clock_readings(tid, piece.span).next();
        piece.is_on_a_cpu() && piece.thread.and_then(readings).is_some()
    };
    if job.iter().any(was_caught) {
        let stalls = job.iter_mut().filter(|it| it.state == State::Throttled);
        stalls.for_each(|it| it.seen = Seen::WallClock);
    }
}

/// The work ahead, but for the job that ran or waited longest.
fn mark_the_pile(jobs: &mut [Vec<Piece>]) {
    let counts = |it: &Piece| {
        let is_work = (it.state, it.seen) == (State::Running, Seen::Nothing);
        it.work == Work::Ahead && (is_work || it.seen == Seen::Outside)
    };
    let len_ns =
        |job: &Vec<Piece>| -> u64 { job.iter().filter(|it| counts(it)).map(Piece::len_ns).sum() };
    jobs.sort_by_cached_key(len_ns);
    let pile = jobs.iter_mut().rev().skip(1).flatten();
    pile.filter(|it| counts(it))
        .for_each(|it| it.seen = Seen::Pile);
}
