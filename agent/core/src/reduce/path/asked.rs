//! Places a wait on the workers that a request was passed to, where none of them was seen to answer.

use std::{collections::HashSet, net::SocketAddr};

use super::{
    handler,
    piece::{Piece, split},
    walk::Walk,
};
use crate::{
    event::{Seen, State, Wait, Work},
    reduce::threads::{Activity, Threads},
    thresholds::{MOST_PERCENT, POLLS, WAKE_UP_NS},
    units::{CgroupId, Span, Tid},
};

/// A thread that ran for less than one part in so many of the busiest's time only keeps house.
const BUSY_PARTS: u64 = 8;

/// Whether it spent most of `span` in one sleep that is `wanted`.
fn slept(threads: &Threads, tid: Tid, span: Span, wanted: impl Fn(Activity) -> bool) -> bool {
    threads.history(tid, span).into_iter().any(|(it, doing)| {
        !doing.is_awake() && wanted(doing) && it.len_ns() > MOST_PERCENT.of(span.len_ns())
    })
}

/// All of `span`, on the threads of `cgroup` that serve requests. The process `asker` is left out.
/// With no `peer` it is only likely that they were asked, so their rest shows nothing.
pub fn server(
    walk: &mut Walk,
    cgroup: CgroupId,
    peer: Option<SocketAddr>,
    asker: Tid,
    span: Span,
) -> Vec<Piece> {
    let threads = walk.history.threads;
    let all = (threads.active(span))
        .filter(|(tid, its)| *its == cgroup && threads.process(*tid) != Some(asker));
    let all = Vec::from_iter(all.map(|(tid, _)| tid));
    let serves = |tid: &Tid| threads.socket_calls(*tid, span).1 > 0;
    let workers = Vec::from_iter(all.iter().copied().filter(serves));
    // A loop that went round, or a worker with time to sleep, may have it in hand.
    let may_have_it = |tid: &Tid| {
        threads.epolls(*tid, span) >= POLLS.get() || slept(threads, *tid, span, |_| true)
    };
    let work = match workers.is_empty() || workers.iter().any(may_have_it) {
        true => Work::Shared,
        false => Work::Ahead,
    };
    let pieces = walk.group(if workers.is_empty() { all } else { workers }, span);
    let place = |piece: Piece| match piece.state {
        State::Blocked => Piece {
            wait: Some(Wait::Socket),
            peer: piece.peer.or(peer),
            seen: if peer.is_some() {
                piece.seen
            } else {
                Seen::Nothing
            },
            ..piece
        },
        _ => Piece { work, ..piece },
    };
    pieces.into_iter().map(place).collect()
}

/// The same for an exec's `family` that waited on a Unix socket until the end of `life`. Nothing
/// shows who is at its other end, so the pod's busiest server stands in.
pub fn by_unix_socket(
    walk: &mut Walk,
    family: &HashSet<Tid>,
    life: Span,
) -> Option<(Span, Vec<Piece>)> {
    let threads = walk.history.threads;
    let last_waits = family.iter().filter_map(|tid| {
        let mut stretches = threads.history(*tid, life).into_iter();
        let (wait, _) = stretches.rfind(|(it, doing)| {
            matches!(doing, Activity::Asleep(sleep) if sleep.on_unix_socket)
                && life.end.since(it.end) < WAKE_UP_NS.get()
        })?;
        Some((wait.start, *tid))
    });
    let (asked, asker) = last_waits.max()?;
    let span = asked.to(life.end);
    let cgroup = threads.cgroup(handler::server(threads, span, walk.same_pod)?)?;
    Some((
        span,
        server(walk, cgroup, None, threads.process(asker)?, span),
    ))
}

/// The same for a loop that leaves the work to other threads of its process. `None` unless those
/// had no rest, so that the request waited for its turn among them.
pub fn pool(walk: &mut Walk, reader: Tid, process: Tid, span: Span) -> Option<Vec<Piece>> {
    let threads = walk.history.threads;
    let all = Vec::from_iter(threads.of_process(process, span));
    let is_a_loop = |tid: Tid| tid == reader || threads.epolls(tid, span) >= POLLS.get();
    let (loops, others): (Vec<_>, Vec<_>) =
        (all.iter().map(|tid| (*tid, threads.running_ns(*tid, span))))
            .partition(|it| is_a_loop(it.0));
    let busy_ns = others.iter().map(|it| it.1).max()? / BUSY_PARTS;
    let workers = Vec::from_iter(others.iter().filter(|it| it.1 > busy_ns).map(|it| it.0));
    let is_a_handlers =
        |doing| matches!(doing, Activity::Asleep(it) if it.until.is_some() || it.peer.is_some());
    let may_have_it = all
        .iter()
        .any(|tid| slept(threads, *tid, span, is_a_handlers))
        || workers
            .iter()
            .any(|tid| slept(threads, *tid, span, |_| true));
    let sum = |of: &[(Tid, u64)]| of.iter().map(|it| it.1).sum::<u64>();
    if may_have_it || workers.len() < 2 || sum(&others) < sum(&loops) {
        return None;
    }
    let pieces = walk.group(workers, span);
    let rested_ns = split(pieces.iter().copied()).blocked_ns;
    let ahead = pieces.into_iter().map(|piece| Piece {
        work: Work::Ahead,
        ..piece
    });
    (rested_ns < MOST_PERCENT.of(span.len_ns())).then(|| ahead.collect())
}
