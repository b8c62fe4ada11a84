//! Sums a path into parts, and decides how much of it would surely pass with no limit too.

use std::collections::HashMap;

use super::{
    hang_up,
    piece::{Piece, split},
    walk::Walk,
};
use crate::{
    event::{Part, State, Wait, Work},
    record::abi::turn,
    units::{Tid, Time},
};

pub fn parts(walk: &Walk, pieces: &[Piece], is_finished: bool) -> Vec<Part> {
    let mut pieces = pieces.to_vec();
    if !is_finished {
        finish_the_last_wait(&mut pieces);
    }
    doubt_polling(&mut pieces, walk.given_up);
    let (ahead, others): (Vec<Piece>, _) = pieces.iter().partition(|it| it.work == Work::Ahead);
    Part::sum((doubt_the_pile(walk, ahead).iter().chain(&others)).map(Piece::part))
}

/// A kill or a hang-up cut it short, but its timer or its answer shows when it would have ended.
fn finish_the_last_wait(pieces: &mut [Piece]) {
    let mut waits = pieces.iter_mut().rev();
    if let Some(last) = waits.find(|piece| piece.until.is_some()) {
        last.span.end = last.span.end.max(last.until.unwrap_or_default());
    }
}

/// Sleeps that repeat may be polling for work that is starved, so only the longest is sure.
fn doubt_polling(pieces: &mut [Piece], given_up: Option<Time>) {
    let mut sleeps = Vec::from_iter(pieces.iter_mut().filter(|it| it.wait == Some(Wait::Timer)));
    // The two halves of one that the prober's close broke into are one sleep.
    let is_one = |first: &&mut Piece, second: &&mut Piece| {
        first.span.end == second.span.start
            || given_up.is_some_and(|close| hang_up::woke(close, first.span.end))
    };
    let mut sleeps = Vec::from_iter(sleeps.chunk_by_mut(is_one));
    sleeps.sort_by_key(|halves| halves.iter().map(|it| it.len_ns()).sum::<u64>());
    sleeps.pop();
    sleeps.into_iter().flatten().for_each(|it| it.sure = false);
}

/// A throttled server falls behind, and with no limit that pile of requests might not be there.
/// Only its longest job is sure, as the request could have come just as that began.
fn doubt_the_pile(walk: &Walk, ahead: Vec<Piece>) -> Vec<Piece> {
    let time = split(ahead.iter().copied());
    if time.throttled_ns <= time.total_ns() / 33 {
        return ahead;
    }
    let mut ends: HashMap<Tid, Vec<Time>> = HashMap::new();
    let ends_of_jobs = |tid| {
        let turns = (walk.history.threads).turns(tid, walk.whole, (tid, Time(u64::MAX)));
        let ends = turns.filter(|it| !matches!(it.how, turn::POLL | turn::UPSTREAM_READ));
        Vec::from_iter(ends.map(|it| it.at))
    };
    // A job is known by its thread and by how many ended before it.
    let mut jobs: Vec<((Option<Tid>, usize), Piece)> = Vec::new();
    for mut piece in ahead {
        let Some(tid) = piece.thread else {
            jobs.push(((None, jobs.len()), piece));
            continue;
        };
        let ends = ends.entry(tid).or_insert_with(|| ends_of_jobs(tid));
        let mut job = ends.partition_point(|at| *at <= piece.span.start);
        while let Some(at) = ends.get(job).filter(|at| **at < piece.span.end) {
            let span = piece.span.start.to(*at);
            jobs.push(((Some(tid), job), Piece { span, ..piece }));
            (piece.span.start, job) = (*at, job + 1);
        }
        jobs.push(((Some(tid), job), piece));
    }
    let sure_ns = |job: &[(_, Piece)]| -> u64 {
        let sure = job
            .iter()
            .filter(|(_, it)| it.sure && it.state != State::Throttled);
        sure.map(|(_, piece)| piece.len_ns()).sum()
    };
    let runs = jobs.chunk_by(|a, b| a.0 == b.0);
    let longest = runs.max_by_key(|job| sure_ns(job)).and_then(<[_]>::first);
    let longest = longest.map(|(job, _)| *job);
    Vec::from_iter(jobs.into_iter().map(|(job, piece)| Piece {
        sure: piece.sure && Some(job) == longest,
        ..piece
    }))
}
