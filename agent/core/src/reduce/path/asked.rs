//! Places a wait on the server of the pod that was asked, and has not answered.

use std::net::SocketAddr;

use super::{piece::Piece, walk::Walk};
use crate::{
    event::{State, Wait, Work},
    thresholds::{MOST_PERCENT, POLLS},
    units::{CgroupId, Span, Tid},
};

/// All of `span`, on the threads of `cgroup` that serve requests. The process `asker` is left out.
pub fn server(
    walk: &mut Walk,
    cgroup: CgroupId,
    peer: SocketAddr,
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
        let mut stretches = threads.history(*tid, span).into_iter();
        threads.polls(*tid, span) >= POLLS.get()
            || stretches.any(|(it, doing)| {
                !doing.is_awake() && it.len_ns() > MOST_PERCENT.of(span.len_ns())
            })
    };
    let work = match workers.is_empty() || workers.iter().any(may_have_it) {
        true => Work::Shared,
        false => Work::Ahead,
    };
    let pieces = walk.group(if workers.is_empty() { all } else { workers }, span);
    let place = |piece: Piece| match piece.state {
        State::Blocked => Piece {
            wait: Some(Wait::Socket),
            peer: Some(peer),
            ..piece
        },
        _ => Piece { work, ..piece },
    };
    pieces.into_iter().map(place).collect()
}
