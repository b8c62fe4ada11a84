//! Finds the thread to walk back from when there is no reply to show it.

use super::{History, Leg, Origin, SocketCall};
use crate::{
    event::{Anchor, Wait, Work},
    record::abi::turn,
    reduce::threads::{Activity, Sleep, Threads},
    thresholds::{FORMALITY_NS, WAKE_UP_NS},
    units::{CgroupId, Span, Tid, Time},
};

const MAX_HAND_OFFS: usize = 8;

/// The thread that takes up the pod's other connections, and so would have taken up this one.
pub fn acceptor(threads: &Threads, span: Span, same_pod: &dyn Fn(CgroupId) -> bool) -> Option<Tid> {
    server(threads, span, same_pod).filter(|tid| threads.socket_calls(*tid, span).0 > 0)
}

/// The thread of the pod that accepts most, or else serves most.
pub fn server(threads: &Threads, span: Span, same_pod: &dyn Fn(CgroupId) -> bool) -> Option<Tid> {
    let members = threads.active(span).filter(|(_, cgroup)| same_pod(*cgroup));
    let calls = members.map(|(tid, _)| (threads.socket_calls(tid, span), tid));
    let (_, tid) = calls.filter(|((_, served), _)| *served > 0).max()?;
    Some(tid)
}

/// How often the pod's server went round its loop in `span`, if it accepted nothing in all that time.
pub fn turns_with_no_accept(
    threads: &Threads,
    span: Span,
    same_pod: &dyn Fn(CgroupId) -> bool,
) -> Option<u32> {
    let server =
        server(threads, span, same_pod).filter(|it| threads.socket_calls(*it, span).0 == 0)?;
    let turns = [turn::EPOLL, turn::POLL].map(|how| threads.count(server, span, how));
    turns.iter().sum::<usize>().try_into().ok()
}

/// The thread that still had the work at the end: the reader, or an idle or new one that it woke.
/// `None` where tasks move between threads and none has work.
pub fn holder(
    threads: &Threads,
    reader: &SocketCall,
    leg: &Leg,
    start: Time,
    same_pod: &dyn Fn(CgroupId) -> bool,
) -> Option<Tid> {
    // A prober's goodbye, or a kill, wakes a thread a moment before it is reported.
    let until = start.to(leg
        .given_up
        .map_or(leg.origin.at, |at| at.minus(WAKE_UP_NS.get())));
    let state = |tid| {
        threads
            .history(tid, until)
            .last()
            .map_or(Activity::Unknown, |(_, doing)| *doing)
    };
    if reader.schedules_itself() {
        // A goroutine moves between threads with no wake-up to show for it.
        let awake = threads
            .of_process(reader.process, until)
            .filter(|tid| state(*tid).is_awake());
        let busiest = awake.map(|tid| (threads.running_ns(tid, until), tid)).max();
        let work_ns: u64 = threads
            .of_process(reader.process, until)
            .map(|tid| threads.running_ns(tid, until))
            .sum();
        return busiest
            .filter(|_| work_ns > FORMALITY_NS.get())
            .map(|(_, tid)| tid);
    }
    let wakings = threads.first_wakings(until);
    let (mut holder, mut since) = (reader.tid, reader.at);
    for _ in 0..MAX_HAND_OFFS {
        // One that waits for a peer has passed nothing on, though it woke that peer.
        if state(holder).is_awake()
            || matches!(state(holder), Activity::Asleep(Sleep { peer: Some(_), .. }))
        {
            return Some(holder);
        }
        let woken = wakings.iter().filter(|(at, waker, tid)| {
            *waker == holder && *at >= since && threads.cgroup(*tid).is_some_and(same_pod)
        });
        let alive = woken
            .map(|(at, _, tid)| (state(*tid), *at, *tid))
            .filter(|(state, ..)| *state != Activity::Dead);
        let Some((_, at, next)) = alive.max_by_key(|(state, at, _)| (state.is_awake(), *at)) else {
            break;
        };
        (holder, since) = (next, at);
    }
    // In a pipeline, the last to be started may only wait for another.
    let family = (leg.early == Work::Start).then(|| threads.family(reader.process, until));
    let awake = family
        .into_iter()
        .flatten()
        .filter(|tid| state(*tid).is_awake());
    let busiest = awake.map(|tid| (threads.running_ns(tid, until), tid)).max();
    let at_work = busiest.filter(|(ns, _)| *ns > FORMALITY_NS.get());
    Some(at_work.map_or(holder, |(_, tid)| tid))
}

/// An event loop drops the connection when the prober does, and never replies. If its whole process
/// slept from the read until then, the next timer or awaited answer is the end of the handler's wait.
pub fn resumed(history: &History, leg: &Leg) -> Option<Leg> {
    let (threads, reader, given_up) = (history.threads, leg.reader?, leg.given_up?);
    if !matches!(leg.origin.anchor, Anchor::Close | Anchor::Reader) {
        return None;
    }
    let sleeps = |tid, span: Span| {
        threads
            .history(tid, reader.at.to(leg.watched_until))
            .into_iter()
            .filter_map(move |(stretch, doing)| match doing {
                Activity::Asleep(sleep)
                    if stretch
                        .within(span)
                        .is_some_and(|part| part.len_ns() > WAKE_UP_NS.get()) =>
                {
                    Some((stretch, sleep))
                }
                _ => None,
            })
    };
    let waited = reader.at.to(given_up);
    let candidates: Vec<Tid> = if reader.schedules_itself() {
        let work_ns: u64 = threads
            .of_process(reader.process, waited)
            .map(|tid| threads.running_ns(tid, waited))
            .sum();
        threads
            .of_process(reader.process, reader.at.to(leg.watched_until))
            .filter(|_| work_ns < FORMALITY_NS.get())
            .collect()
    } else {
        // A loop that woke in between has timers of its own, and one woken by a worker has passed the work on.
        let closer = leg.origin.thread?;
        let one_sleep = matches!(
            sleeps(closer, waited).collect::<Vec<_>>()[..],
            [(_, Sleep { waker: None, .. })]
        );
        let passed_on = holder(threads, &reader, leg, leg.from, &|_| true).is_some_and(|tid| {
            threads.running_ns(tid, waited) > FORMALITY_NS.get() && tid != reader.tid
        });
        Vec::from_iter((one_sleep && !passed_on).then_some(closer))
    };

    let after = leg.origin.at.to(leg.watched_until);
    let ended = candidates
        .into_iter()
        .flat_map(|tid| sleeps(tid, after).map(move |(stretch, sleep)| (stretch.end, tid, sleep)));
    let ended: Vec<_> = ended
        .filter(|(at, _, sleep)| *at < leg.watched_until && sleep.waker.is_none())
        .collect();
    let is_answer = |at: Time| {
        let mut asked = history.upstreams.asked_within(reader.process, waited, at);
        asked.any(|answer| {
            answer.answered
                && answer.server.is_none()
                && at.0.abs_diff(answer.wait.end.0) < WAKE_UP_NS.get()
        })
    };
    let first = |fits: &dyn Fn(Time, &Sleep) -> bool| {
        ended
            .iter()
            .filter(|(at, _, sleep)| fits(*at, sleep))
            .map(|(at, tid, _)| (*at, *tid))
            .min()
    };
    let (at, tid) = first(&|at, _| is_answer(at))
        .or_else(|| first(&|_, sleep| sleep.wait == Some(Wait::Timer)))?;
    Some(Leg {
        origin: Origin::new(Anchor::Resumed, Some(tid), at),
        ..*leg
    })
}
