//! What the prober's close does to a path. It wakes threads, and it can stop a handler.

use super::{
    Leg, Scheduling, WAKE_UP_NS,
    piece::{Piece, split, split_within, within},
};
use crate::{
    event::{Wait, Work},
    record::abi::turn,
    reduce::threads::{Activity, Threads},
    units::{MS, Span, Time},
};

/// A handler that goes on for longer than this after the close has not been stopped by it.
const WINDING_UP_NS: u64 = 10 * MS;
/// A thread that polls this often while it works may be watching its client.
const WATCHING_POLLS: usize = 3;

/// Whether a sleep that ended at `end` was ended by the close. A goodbye comes just before that.
pub fn woke(close: Time, end: Time) -> bool {
    (close.minus(2 * MS)..close.plus(WAKE_UP_NS)).contains(&end)
}

/// A thread that the close woke, and that went back to sleep, was waiting for the same all along.
pub fn join_sleeps(stretches: &mut [(Span, Activity)], close: Time) {
    let (mut next, mut worked_ns) = (None, 0);
    for (span, doing) in stretches.iter_mut().rev() {
        match (doing, next) {
            (Activity::Asleep(sleep), Some(next))
                if woke(close, span.end)
                    && (sleep.wait, sleep.waker, sleep.peer)
                        == (Some(Wait::Socket), None, None)
                    && worked_ns < WINDING_UP_NS =>
            {
                *sleep = next
            }
            (Activity::Asleep(sleep), _) if span.len_ns() > WAKE_UP_NS => {
                (next, worked_ns) = (Some(*sleep), 0)
            }
            (Activity::Running, _) => worked_ns += span.len_ns(),
            _ => {}
        }
    }
}

/// Whether the leg's reply may have come only because the handler noticed the close and gave up.
pub fn may_have_stopped(threads: &Threads, leg: &Leg, pieces: &[Piece]) -> bool {
    let (Some(close), origin) = (leg.given_up, leg.origin) else {
        return false;
    };
    let ended_a_wait = (pieces.iter())
        .any(|piece| piece.wait == Some(Wait::Socket) && woke(close, piece.span.end))
        && split_within(pieces, close.plus(WAKE_UP_NS).to(origin.at)).blocked_ns < WAKE_UP_NS;
    let (Some(reader), Some(writer)) = (leg.reader, origin.thread) else {
        return ended_a_wait;
    };
    // A read that comes after the close takes the FIN along with the request, and learns nothing.
    let was_handling = reader.at < close;
    let is_gos_default = origin.is_empty && reader.runtime == Scheduling::Preemptive;
    let turns = threads.turns(writer, reader.at.to(origin.at), (reader.tid, reader.at));
    let (mut polls, mut went_round) = (0, false);
    for turn in turns {
        polls += usize::from(turn.how == turn::POLL);
        went_round |= turn.how == turn::EPOLL && turn.at > close;
    }
    let noticed = was_handling && (origin.saw_hang_up || went_round || polls >= WATCHING_POLLS);
    let since = within(pieces, close.to(origin.at)).filter(|piece| piece.work != Work::Ahead);
    ended_a_wait
        || (origin.saw_hang_up && is_gos_default)
        || (noticed && split(since).unthrottled_ns() < WINDING_UP_NS)
}
