//! A probe's path: its legs joined, summed, and given their evidence.

mod handler;
mod sharing;
mod walk;

use std::{cmp::Reverse, collections::BTreeMap, net::SocketAddr};

use self::walk::Walk;
use super::{
    NodeFacts,
    goroutines::{self, Goroutines},
    runtimes,
    threads::Threads,
    upstreams::Upstreams,
    window::Windows,
};
use crate::record::abi::{SocketRecord, flag};
use crate::{
    event::{Anchor, CriticalPath, Holder, Probe, Rival, Segment, Split, State, Upstream, Wait},
    spans::SpanSet,
    units::{CgroupId, MS, Span, Tid, Time},
};

const MAX_SEGMENTS: usize = 64;
const MAX_NAMED: usize = 3;
/// A path shorter than this is kept only as its totals.
const DETAIL_FROM_NS: u64 = 100 * MS;
/// A wake-up this soon after a packet is taken to come from it.
pub const WAKE_UP_NS: u64 = 20 * MS;
/// Less than this, outside throttling, is a formality and no handler's work.
pub const LEAST_WORK_NS: u64 = 20 * MS;
/// Work that may lie between a handler's own wait and each end of the handling.
const AROUND_A_WAIT_NS: u64 = 100 * MS;

/// Something that a thread did to the socket.
#[derive(Clone, Copy, Debug)]
pub struct SocketCall {
    pub at: Time,
    pub tid: Tid,
    pub process: Tid,
    pub cgroup: CgroupId,
    pub traced: bool,
    pub schedules_itself: bool,
}

impl SocketCall {
    pub fn of(record: &SocketRecord) -> Self {
        Self {
            at: Time(record.at),
            tid: Tid(record.tid),
            process: Tid(record.process),
            cgroup: CgroupId(record.cgroup),
            traced: record.flags & flag::TRACED != 0,
            schedules_itself: record.flags & flag::SCHEDULES_ITSELF != 0
                || runtimes::schedules_itself(&record.thread_name),
        }
    }
}

/// The end of a path, from which it is walked.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub anchor: Anchor,
    pub thread: Option<Tid>,
    pub at: Time,
    /// The write counts as the reply only if real work was done since this time.
    pub least_work: Option<Time>,
}

/// A stretch of the path within one server.
#[derive(Clone, Copy, Debug)]
pub struct Leg {
    pub from: Time,
    pub origin: Origin,
    pub reader: Option<SocketCall>,
    pub given_up: Option<Time>,
    /// How far past its end the threads are known, if its server closed after a timeout.
    pub watched_until: Time,
}

#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub span: Span,
    pub state: State,
    pub thread: Option<Tid>,
    pub wait: Option<Wait>,
    pub peer: Option<SocketAddr>,
    pub rival: CgroupId,
    pub behind_lock: bool,
}

impl Piece {
    pub fn new(span: Span, state: State, thread: Option<Tid>) -> Self {
        Self {
            span,
            state,
            thread,
            wait: None,
            peer: None,
            rival: CgroupId(0),
            behind_lock: false,
        }
    }
}

pub fn split_within(pieces: &[Piece], span: Span) -> Split {
    let mut split = Split::default();
    for piece in pieces {
        split.add(piece.state, piece.span.within(span).map_or(0, Span::len_ns));
    }
    split
}

/// The segments that a capture keeps, in order.
pub fn longest(mut segments: Vec<Segment>) -> Vec<Segment> {
    segments.sort_by_key(|segment| Reverse(segment.len_ns));
    segments.truncate(MAX_SEGMENTS);
    segments.sort_by_key(|segment| segment.at_ns);
    segments
}

fn largest(sums: impl Iterator<Item = (CgroupId, u64)>) -> Vec<(CgroupId, u64)> {
    let mut totals: BTreeMap<CgroupId, u64> = BTreeMap::new();
    sums.for_each(|(cgroup, ns)| *totals.entry(cgroup).or_default() += ns);
    let mut totals = Vec::from_iter(totals);
    totals.sort_by_key(|(_, ns)| Reverse(*ns));
    totals.truncate(MAX_NAMED);
    totals
}

/// All that is remembered of the time that probes are still being decided for.
pub struct History<'a> {
    pub threads: &'a Threads,
    pub goroutines: &'a Goroutines,
    pub windows: &'a Windows,
    pub upstreams: &'a Upstreams,
    pub lossy: &'a SpanSet,
}

impl History<'_> {
    pub fn lost_any(&self, span: Span) -> bool {
        self.lossy.overlap_ns(span) > 0
    }

    /// Fills in the probe's path. The legs are in order; what lies between them is unknown.
    pub fn trace(&self, probe: &mut Probe, legs: &[Leg], node: &mut dyn NodeFacts) {
        let legs: Vec<Leg> = legs
            .iter()
            .map(|leg| handler::resumed(self, leg).unwrap_or(*leg))
            .collect();
        let end = legs
            .iter()
            .fold(probe.start, |end, leg| end.max(leg.origin.at));
        let whole = probe.start.to(end);
        probe.lossy = self.lost_any(probe.start.to(end.max(probe.start.plus(probe.end_ns))));

        let (cgroup, home) = (probe.cgroup, node.home(probe.cgroup));
        let same_pod =
            |other: CgroupId| other == cgroup || (home.is_some() && node.home(other) == home);
        let mut walk = Walk {
            history: self,
            same_pod: &same_pod,
            whole,
            pieces: Vec::new(),
        };
        let mut critical_path = CriticalPath {
            anchor: Anchor::Reply,
            ..CriticalPath::default()
        };
        let mut reached = probe.start;
        for leg in &legs {
            let span = leg.from.max(reached).to(leg.origin.at);
            walk.add(Piece::new(reached.to(span.start), State::Unknown, None));
            let anchor = walk.leg(leg, span);
            if anchor != Anchor::Reply && (span.len_ns() > 0 || legs.len() == 1) {
                critical_path.anchor = anchor;
            }
            reached = span.end;
        }
        let mut pieces = walk.pieces;
        pieces.sort_by_key(|piece| piece.span.start);
        critical_path.time = split_within(&pieces, whole);

        if whole.len_ns() >= DETAIL_FROM_NS {
            let read = probe.read_ns.map_or(end, |ns| probe.start.plus(ns));
            critical_path.before_read = split_within(&pieces, probe.start.to(read));
            legs.iter()
                .for_each(|leg| self.examine(leg, &pieces, whole, &mut critical_path));
            critical_path.segments = self.segments(&pieces, probe.start);
            let queued = pieces
                .iter()
                .filter(|piece| piece.state == State::Queued && piece.rival != CgroupId(0));
            let rivals =
                largest(queued.map(|piece| (piece.rival, piece.span.len_ns()))).into_iter();
            critical_path.rivals = rivals
                .filter_map(|(id, len_ns)| {
                    Some(Rival {
                        path: node.path(id)?,
                        len_ns,
                    })
                })
                .collect();
            let held = pieces.iter().filter_map(|piece| {
                Some((self.threads.cgroup(piece.thread?)?, piece.span.len_ns()))
            });
            critical_path.holders = largest(held)
                .into_iter()
                .map(|(cgroup, len_ns)| Holder { cgroup, len_ns })
                .collect();
        }
        probe.critical_path = critical_path;
    }

    /// Looks for reasons not to take a leg at face value.
    fn examine(&self, leg: &Leg, pieces: &[Piece], whole: Span, critical_path: &mut CriticalPath) {
        let unthrottled_ns = |from: Time, to| split_within(pieces, from.to(to)).unthrottled_ns();
        if leg
            .origin
            .least_work
            .is_some_and(|read| unthrottled_ns(read, leg.origin.at) < LEAST_WORK_NS)
        {
            critical_path.anchor = Anchor::Close;
        }
        // A handler that sleeps on after the close was not cut short by it.
        critical_path.interrupted |= leg.given_up.is_some_and(|close| {
            let echo = close..close.plus(WAKE_UP_NS).min(leg.origin.at);
            pieces
                .iter()
                .any(|piece| piece.wait == Some(Wait::Socket) && echo.contains(&piece.span.end))
                && split_within(pieces, echo.end.to(leg.origin.at)).blocked_ns < WAKE_UP_NS
        });
        let Some(reader) = leg.reader else { return };
        let handling = reader.at.max(leg.from).to(leg.origin.at);
        if let Some(history) = self.goroutines.history(reader.process, reader.at, handling) {
            goroutines::add_up(&history, critical_path.goroutine.get_or_insert_default());
        }
        if sharing::may_hide_a_wait(self.threads, pieces, &reader, handling, whole) {
            critical_path.shared = critical_path.shared.plus(split_within(pieces, handling));
        }
        let own_waits = self
            .upstreams
            .asked_within(reader.process, handling, handling.end)
            .filter(|answer| {
                answer.answered
                    && !answer.from_traced
                    && answer.wait.within(handling) == Some(answer.wait)
                    && unthrottled_ns(handling.start, answer.wait.start) < AROUND_A_WAIT_NS
                    && unthrottled_ns(answer.wait.end, handling.end) < AROUND_A_WAIT_NS
            });
        let longest = own_waits.map(|answer| Upstream {
            peer: answer.peer,
            wait_ns: answer.wait.len_ns(),
        });
        critical_path.upstream = longest
            .chain(critical_path.upstream)
            .max_by_key(|upstream| upstream.wait_ns);
    }

    fn peer(&self, piece: &Piece) -> Option<SocketAddr> {
        let echo = piece.span.end.minus(WAKE_UP_NS).to(piece.span.end);
        self.upstreams
            .answered_within(echo)
            .filter(|_| matches!(piece.wait, Some(Wait::Socket | Wait::Dns)))
            .max_by_key(|answer| answer.wait.end)
            .map(|answer| answer.peer)
    }

    fn segments(&self, pieces: &[Piece], start: Time) -> Vec<Segment> {
        let mut segments: Vec<Segment> = Vec::new();
        for piece @ &Piece {
            span,
            state,
            thread,
            wait,
            behind_lock,
            ..
        } in pieces
        {
            match segments.last_mut() {
                Some(last) if (last.state, last.thread, last.wait) == (state, thread, wait) => {
                    last.len_ns += span.len_ns()
                }
                _ => {
                    let peer = (span.len_ns() > WAKE_UP_NS)
                        .then(|| piece.peer.or_else(|| self.peer(piece)))
                        .flatten();
                    let (at_ns, len_ns) = (span.start.since(start), span.len_ns());
                    segments.push(Segment {
                        at_ns,
                        len_ns,
                        state,
                        thread,
                        wait,
                        peer,
                        behind_lock,
                    });
                }
            }
        }
        longest(segments)
    }
}
