//! A probe's path: its legs joined, summed, and given their evidence.

mod asked;
mod handler;
mod hang_up;
mod marks;
mod piece;
mod request;
mod sharing;
mod walk;

use std::{cmp::Reverse, collections::BTreeMap, net::SocketAddr};

pub use self::piece::longest;
use self::{
    piece::{Piece, split_within},
    walk::Walk,
};
use super::{
    NodeFacts, goroutines::Goroutines, losses::Losses, runtimes, threads::Threads,
    upstreams::Upstreams, window::Windows,
};
use crate::{
    event::{Anchor, CriticalPath, Holder, Probe, Rival, State, Work},
    record::abi::{SocketRecord, flag},
    units::{CgroupId, MS, Span, Tid, Time},
};

const MAX_NAMED: usize = 3;
/// A path shorter than this is kept only as its totals.
const DETAIL_FROM_NS: u64 = 100 * MS;

/// Something that a thread did to the socket.
#[derive(Clone, Copy, Debug)]
pub struct SocketCall {
    pub at: Time,
    pub tid: Tid,
    pub process: Tid,
    pub cgroup: CgroupId,
    pub traced: bool,
    pub runtime: Scheduling,
}

/// How a server shares its threads among requests, as far as the kernel cannot see it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheduling {
    /// A request stays on its thread, or is handed on with a wake-up.
    Plain,
    /// Tasks move between threads, and each runs until it waits.
    Cooperative,
    /// As in Go, which also takes the thread from a task that runs.
    Preemptive,
}

impl SocketCall {
    pub fn of(record: &SocketRecord) -> Self {
        Self {
            at: Time(record.at),
            tid: Tid(record.tid),
            process: Tid(record.process),
            cgroup: CgroupId(record.cgroup),
            traced: record.flags & flag::TRACED != 0,
            runtime: if record.flags & flag::SCHEDULES_ITSELF != 0 {
                Scheduling::Preemptive
            } else if runtimes::schedules_itself(&record.thread_name) {
                Scheduling::Cooperative
            } else {
                Scheduling::Plain
            },
        }
    }

    pub fn schedules_itself(&self) -> bool {
        self.runtime != Scheduling::Plain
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
    /// The server had read the prober's goodbye when it wrote this reply.
    pub saw_hang_up: bool,
    /// The reply has no body, as when a Go handler returns without writing one.
    pub is_empty: bool,
}

impl Origin {
    pub fn new(anchor: Anchor, thread: Option<Tid>, at: Time) -> Self {
        Self {
            anchor,
            thread,
            at,
            least_work: None,
            saw_hang_up: false,
            is_empty: false,
        }
    }
}

/// A stretch of the path within one server.
#[derive(Clone, Copy, Debug)]
pub struct Leg {
    pub from: Time,
    pub origin: Origin,
    /// The first read, or else the accept.
    pub reader: Option<SocketCall>,
    /// The last read before the prober left, or else the first. TLS and HTTP/2 take several.
    pub last_read: Option<Time>,
    /// Whose work the time until the read is. If `Shared`, any thread of the pod may have the request.
    pub early: Work,
    pub given_up: Option<Time>,
    /// How far past its end the threads are known, if its server closed after a timeout.
    pub watched_until: Time,
    /// A server of the pod that an exec has connected to.
    pub own_peer: Option<SocketAddr>,
}

impl Leg {
    /// Whether each wait on it was seen to end by itself.
    fn is_complete(&self) -> bool {
        matches!(self.origin.anchor, Anchor::Reply | Anchor::Resumed)
    }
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
    pub losses: &'a Losses,
}

impl History<'_> {
    pub fn lost_any(&self, home: Option<CgroupId>, span: Span) -> bool {
        self.losses.of(home).overlap_ns(span) > 0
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
        let (cgroup, home) = (probe.cgroup, node.home(probe.cgroup));
        probe.lossy = self.lost_any(
            home,
            probe.start.to(end.max(probe.start.plus(probe.end_ns))),
        );

        let same_pod =
            |other: CgroupId| other == cgroup || (home.is_some() && node.home(other) == home);
        let mut walk = Walk::new(
            self,
            &same_pod,
            self.losses.of(home),
            whole,
            legs.last().and_then(|leg| leg.given_up),
            legs.first().and_then(|leg| leg.own_peer),
        );
        let is_detailed = whole.len_ns() >= DETAIL_FROM_NS;
        let mut path = CriticalPath {
            anchor: Anchor::Reply,
            interrupted: walk.given_up.is_some() && probe.has_bad_reply(),
            ..CriticalPath::default()
        };
        let (mut pieces, mut reached) = (Vec::new(), probe.start);
        for leg in &legs {
            let span = leg.from.max(reached).to(leg.origin.at);
            if leg.origin.anchor != Anchor::Reply && (span.len_ns() > 0 || legs.len() == 1) {
                path.anchor = leg.origin.anchor;
            }
            pieces.push(Piece::new(reached.to(span.start), State::Unknown, None));
            pieces.extend(match is_detailed {
                true => request::follow(&mut walk, leg, span, &mut path),
                false => walk.leg(leg, span),
            });
            reached = span.end;
        }
        pieces.retain(|piece| piece.len_ns() > 0);
        path.time = split_within(&pieces, whole);
        probe.idle_ns = self.threads.idle.overlap_ns(whole);
        if is_detailed {
            probe.unarmed_ns = self.threads.unarmed_ns(whole);
            path.collecting = self.threads.collecting(whole, &same_pod);
            path.segments = piece::segments(&pieces, probe.start);
            let gave_up = probe.exec.is_some_and(|it| it.gave_up_ns.is_some());
            marks::add_up(
                &walk,
                pieces.clone(),
                probe.has_bad_reply() || gave_up,
                &mut path,
            );
            (path.rivals, path.holders) = (rivals(&pieces, node), self.holders(&pieces));
        }
        probe.critical_path = path;
    }

    fn holders(&self, pieces: &[Piece]) -> Vec<Holder> {
        let held = |piece: &Piece| Some((self.threads.cgroup(piece.thread?)?, piece.len_ns()));
        let holders = largest(pieces.iter().filter_map(held)).into_iter();
        Vec::from_iter(holders.map(|(cgroup, len_ns)| Holder { cgroup, len_ns }))
    }
}

fn rivals(pieces: &[Piece], node: &mut dyn NodeFacts) -> Vec<Rival> {
    let queued = (pieces.iter()).filter(|it| it.state == State::Queued && it.rival != CgroupId(0));
    let rivals = largest(queued.map(|piece| (piece.rival, piece.len_ns()))).into_iter();
    Vec::from_iter(
        rivals.filter_map(|(id, len_ns)| node.path(id).map(|path| Rival { path, len_ns })),
    )
}
