//! What the prober's close does to a path. It wakes threads, and it can stop a handler.

use super::{
    Leg, Scheduling, SocketCall,
    piece::{Piece, split, split_within, within},
};
use crate::{
    event::{Anchor, CriticalPath, HangUp, Wait, Work},
    record::abi::turn,
    reduce::threads::{Activity, Threads},
    thresholds::{FORMALITY_NS, POLLS, WAKE_UP_NS},
    units::{Span, Time},
};

/// Whether a sleep that ended at `end` was ended by the close.
pub fn woke(close: Time, end: Time) -> bool {
    (close..close.plus(WAKE_UP_NS.get())).contains(&end)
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
                    && worked_ns < FORMALITY_NS.get() =>
            {
                *sleep = next
            }
            (Activity::Asleep(sleep), _) if span.len_ns() > WAKE_UP_NS.get() => {
                (next, worked_ns) = (Some(*sleep), 0)
            }
            (Activity::Running, _) => worked_ns += span.len_ns(),
            _ => {}
        }
    }
}

/// Adds to `path` what the server could know of the close before it replied, and what it did then.
pub fn note(threads: &Threads, leg: &Leg, pieces: &[Piece], path: &mut CriticalPath) {
    let (Some(close), origin) = (leg.given_up, leg.origin) else {
        return;
    };
    let waited_after = split_within(pieces, close.plus(WAKE_UP_NS.get()).to(origin.at)).blocked_ns;
    path.interrupted |= waited_after < WAKE_UP_NS.get()
        && (pieces.iter()).any(|it| it.wait == Some(Wait::Socket) && woke(close, it.span.end));
    let (Some(reader), Some(writer)) = (leg.reader, origin.thread) else {
        return;
    };
    // Until then, a look at the connection was for the rest of the request.
    let handling = leg.last_read.unwrap_or(reader.at).to(origin.at);
    let looks = Vec::from_iter(threads.looks(writer, handling));
    let (mut polls, mut asked, mut went_round) = (looks.len() as u64, false, false);
    for turn in threads.turns(writer, handling, (reader.tid, reader.at)) {
        polls += u64::from(turn.how == turn::POLL);
        asked |= turn.how == turn::UPSTREAM_READ;
        went_round |= turn.how == turn::EPOLL && turn.at > close;
    }
    let was_handling = reader.at < close;
    let has_looked = looks.last().is_some_and(|at| *at > close);
    let noticed =
        was_handling && (origin.saw_hang_up || went_round || has_looked || polls >= POLLS.get());
    let since = |wanted: fn(Work) -> bool| {
        split(within(pieces, close.to(origin.at)).filter(|piece| wanted(piece.work)))
    };
    let is_gos_default = origin.is_empty && reader.runtime == Scheduling::Preemptive;
    path.interrupted |= (origin.saw_hang_up && is_gos_default)
        || (noticed && since(|work| work != Work::Ahead).unthrottled_ns() < FORMALITY_NS.get());
    // A late read takes the FIN along with the request, and tells the server nothing of it.
    let is_plain = !reader.schedules_itself() && writer == reader.tid && !went_round;
    let was_blind = is_plain && polls == 0 && !may_have_looked_before(threads, leg, &reader);
    if origin.anchor == Anchor::Reply && (noticed || !(was_handling || was_blind)) {
        // With no loop to serve, one look after a late read can only be for that.
        let checked = polls >= POLLS.get() || (polls > 0 && is_plain && !was_handling);
        path.hang_up = Some(HangUp {
            watched: checked && !asked,
            ran_ns: since(|work| work == Work::Own).running_ns,
        });
    }
}

/// Between its last accept and the read, or at any time that its calls were not seen.
fn may_have_looked_before(threads: &Threads, leg: &Leg, reader: &SocketCall) -> bool {
    let turns = threads.turns(reader.tid, leg.from.to(reader.at), (reader.tid, reader.at));
    let (mut from, mut has_polled) = (leg.from, false);
    for turn in turns {
        match turn.how {
            turn::ACCEPT => (from, has_polled) = (turn.at, false),
            turn::POLL => has_polled = true,
            _ => {}
        }
    }
    has_polled
        || threads.looks(reader.tid, from.to(reader.at)).count() > 0
        || threads.unarmed_ns(reader.at.to(leg.origin.at)) > 0
}
