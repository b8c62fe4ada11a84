//! One prober's connection, seen from both ends.

mod ending;
mod packets;
mod question;
mod reply;

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytes::Bytes;

pub use self::question::Question;
use super::http::{self, Request};
use crate::reduce::path::SocketCall;
use crate::{
    event::Kind,
    record::abi::{Endpoint, Server, SocketRecord, flag, kind, tcp},
    reduce::{Destination, NodeFacts},
    units::{CgroupId, MS, SECOND, Tid, Time},
};

/// How long a late reply is waited for, after the prober has given up.
const WATCH_NS: u64 = 10 * SECOND;
/// How long a handler is watched after its server has closed the socket unanswered.
pub const AFTERMATH_NS: u64 = 1500 * MS;
/// A local handshake takes microseconds.
const SLOW_HANDSHAKE_NS: u64 = 50 * MS;
/// A client that closes this soon has only finished sending.
const HALF_CLOSE_NS: u64 = 20 * MS;

pub fn address_of(record: &SocketRecord) -> SocketAddr {
    SocketAddr::new(
        IpAddr::from(Ipv6Addr::from(record.address)).to_canonical(),
        record.port as u16,
    )
}

#[derive(Clone, Debug)]
pub struct Write {
    /// For one that only a packet has shown, just its time.
    pub by: SocketCall,
    /// Of its first byte.
    sequence: u32,
    pub len: u64,
    pub unread: u32,
    pub head: Bytes,
}

/// The kernel reports at most 64 reads and 64 writes for each end.
#[derive(Debug, Default)]
pub struct End {
    established: Option<Time>,
    pub reads: Vec<SocketCall>,
    pub writes: Vec<Write>,
    pub peer_closed: Option<Time>,
    /// With the socket's error, which is 0 if this end chose to close.
    closed: Option<(SocketCall, u32)>,
    /// Its sequence numbers at its first change of state, and at its latest.
    progress: Option<[u64; 2]>,
}

impl End {
    /// How many bytes it has written, and read, by the kernel's count. A FIN counts as read.
    fn bytes(&self) -> (u64, u64) {
        let [first, last] = self.progress.unwrap_or_default();
        let moved =
            |shift: u32| u64::from(((last >> shift) as u32).wrapping_sub((first >> shift) as u32));
        (moved(0), moved(32))
    }

    /// Whether it has written or read, and no hook saw any of that.
    fn was_missed(&self) -> bool {
        let (written, read) = self.bytes();
        (written > 1 && self.writes.is_empty()) || (read > 1 && self.reads.is_empty())
    }

    fn wrote_more(&self) -> bool {
        self.bytes().0 > 1 + self.writes.iter().map(|write| write.len).sum::<u64>()
    }
}

#[derive(Debug)]
pub struct Connection {
    pub start: Time,
    /// Who connected; `None` if it is known only from the server's end.
    pub client: Option<SocketCall>,
    pub from_a_pod: Option<bool>,
    pub destination: Destination,
    /// What the kernel knows its destination by, and the pod whose gate it opened for that.
    pub gate: (Server, u64),
    /// The longest accept queue seen while it was trying to connect.
    pub waiting: Option<u32>,
    /// Who connected, as the v2 hierarchy has it.
    pub prober_cgroup: CgroupId,
    /// The last moment of its life at which the recorder was idle.
    pub idle_until: Option<Time>,
    /// For such a one, the cgroup that listens at its destination.
    pub listener: Option<CgroupId>,
    has_packets: bool,
    prober: End,
    /// What the prober has written; `Some(None)` for something that no probe sends.
    request: Option<Option<Request>>,
    server: End,
    accept: Option<SocketCall>,
}

impl Connection {
    pub fn new(connect: &SocketRecord) -> Self {
        let (start, address) = (Time(connect.at), address_of(connect));
        let end = Endpoint {
            address: connect.address,
            port: connect.port,
        };
        let client = (connect.flags & flag::SERVER == 0).then(|| SocketCall::of(connect));
        Self {
            start,
            client,
            from_a_pod: None,
            destination: Destination {
                address,
                client_netns: connect.netns,
                server: None,
            },
            gate: (
                Server {
                    netns: connect.netns,
                    end,
                },
                connect.since,
            ),
            waiting: None,
            prober_cgroup: CgroupId(connect.len),
            idle_until: None,
            listener: None,
            has_packets: false,
            prober: End {
                established: client.is_none().then_some(start),
                ..End::default()
            },
            request: None,
            server: End::default(),
            accept: None,
        }
    }

    pub fn push(&mut self, record: &SocketRecord, head: Bytes) {
        let (writes, was_open) = (self.prober.writes.len(), self.prober.closed.is_none());
        match record.kind {
            kind::PACKET => self.take_packet(record, head),
            _ => self.take_in(record, head),
        }
        if was_open {
            self.infer_reads();
        }
        if self.prober.writes.len() > writes {
            let (bytes, whole) = reply::stream(&self.prober.writes);
            self.request = Some(match bytes.is_empty() {
                true => Some(Request::opaque(Kind::Http)),
                false => http::request(&bytes, whole && bytes.ends_with(b"\r\n\r\n")),
            });
        }
    }

    /// As `push`, for a connection whose bytes are of no interest.
    pub fn take_in(&mut self, record: &SocketRecord, head: Bytes) {
        let (call, is_server) = (SocketCall::of(record), record.flags & flag::SERVER != 0);
        if self.client.is_none() {
            self.infer_client(record, call, &head);
        }
        // A server that closes because the prober said goodbye has neither answered nor reset.
        if !is_server && record.state == tcp::CLOSE_WAIT && self.has_said_goodbye() {
            return;
        }
        let end = if is_server {
            &mut self.server
        } else {
            &mut self.prober
        };
        if record.kind == kind::STATE
            && (end.progress.is_some() || record.state == tcp::ESTABLISHED)
        {
            end.progress = Some([
                end.progress.map_or(record.len, |[first, _]| first),
                record.len,
            ]);
        }
        match (record.kind, record.state) {
            // A later one is of another socket at the same address, after skipped hooks.
            (kind::ACCEPT, _) if !end.reads.is_empty() || !end.writes.is_empty() => {}
            (kind::ACCEPT, _) => self.accept = self.accept.or(Some(call)),
            (kind::READ, _) => end.reads.push(call),
            (kind::WRITE, _) => {
                end.established.get_or_insert(call.at);
                end.writes.push(Write {
                    by: call,
                    sequence: end.place(record.since as u32),
                    len: record.len,
                    unread: record.unread,
                    head,
                });
            }
            (_, tcp::ESTABLISHED) => {
                end.established = Some(call.at);
                if is_server {
                    self.destination.server = Some((record.netns, address_of(record)));
                }
            }
            (_, tcp::CLOSE_WAIT) => end.peer_closed = Some(call.at),
            _ => end.closed = end.closed.or(Some((call, record.error))),
        }
    }

    fn has_said_goodbye(&self) -> bool {
        self.request()
            .is_some_and(|request| reply::is_goodbye(request.kind, &self.prober.writes))
    }

    /// Fills in the client's end from what the server's shows of it.
    fn infer_client(&mut self, record: &SocketRecord, call: SocketCall, head: &Bytes) {
        let (client, at) = (&mut self.prober, |at| SocketCall { at, ..call });
        match (record.kind, record.state) {
            (kind::READ, _) if client.writes.is_empty() => {
                client.writes.push(Write {
                    by: at(self.start),
                    sequence: 0,
                    len: record.len,
                    unread: 0,
                    head: head.clone(),
                });
            }
            _ if client.closed.is_some() => {}
            (kind::WRITE, _) if !matches!(http::status(head), Some(100..200)) => {
                client.reads.push(call);
                (client.peer_closed, client.closed) =
                    (Some(call.at), Some((at(call.at.plus(1)), 0)));
            }
            (kind::STATE, tcp::ESTABLISHED) => {}
            (kind::STATE, tcp::CLOSE_WAIT) if call.at.since(self.start) < HALF_CLOSE_NS => {}
            (kind::STATE, state) => {
                let by_server = state != tcp::CLOSE_WAIT && record.error == 0;
                (client.peer_closed, client.closed) =
                    (by_server.then_some(call.at), Some((call, 0)));
            }
            _ => {}
        }
    }

    /// The server's first write that a hook saw.
    fn writer(&self) -> Option<SocketCall> {
        let mut writers = self.server.writes.iter().map(|write| write.by);
        writers.find(|call| call.tid != Tid(0))
    }

    pub fn served_by(&self) -> Option<CgroupId> {
        let writer = self.writer();
        let taker = self
            .server
            .reads
            .first()
            .copied()
            .or(writer)
            .or(self.accept);
        taker.filter(|taker| taker.traced).map(|taker| taker.cgroup)
    }

    /// The cgroup that has served it, or else the one that owns its destination.
    pub fn owner(&self, node: &dyn NodeFacts) -> Option<CgroupId> {
        self.served_by().or_else(|| node.owner(&self.destination))
    }

    /// Whether a server that is not traced has it. Accepting is not enough: systemd passes on.
    pub fn is_foreign(&self) -> bool {
        let tcp_only = self.prober.writes.is_empty() && self.prober.closed.is_some();
        let taker = self
            .server
            .reads
            .first()
            .or(self.accept.as_ref().filter(|_| tcp_only));
        taker.is_some_and(|call| !call.traced)
    }

    pub fn is_open(&self) -> bool {
        self.prober.closed.is_none()
    }

    pub fn is_from_target(&self) -> bool {
        self.client.is_some_and(|client| client.traced)
    }

    /// The thread that sent the request, or else connected.
    pub fn sender(&self) -> Option<Tid> {
        self.prober
            .writes
            .first()
            .map(|write| write.by)
            .or(self.client)
            .map(|call| call.tid)
    }

    /// Whether its server connected `other` between reading the request and replying.
    pub fn may_have_made(&self, other: &Self) -> bool {
        let read = self.server.reads.first().map(|read| (read.cgroup, read.at));
        let read = read.or(self.listener.map(|cgroup| (cgroup, self.start)));
        let (Some((reader, read)), Some(dial)) = (read, other.client) else {
            return false;
        };
        let done = self
            .server
            .writes
            .first()
            .map(|write| write.by.at)
            .or(self.server.closed.map(|(close, _)| close.at));
        dial.traced
            && dial.cgroup == reader
            && read <= dial.at
            && done.is_none_or(|done| dial.at <= done)
    }

    /// Its second hop among `others`: the one that ended just before it replied.
    pub fn pick_hop<'a>(&self, others: impl Iterator<Item = &'a Self>) -> Option<usize> {
        let replied = self.server.writes.first().map(|write| write.by.at);
        let hops = others
            .enumerate()
            .filter(|(_, other)| self.may_have_made(other));
        let nearest = hops.min_by_key(|(_, hop)| {
            let ended = hop
                .prober
                .reads
                .last()
                .copied()
                .or(hop.prober.closed.map(|(close, _)| close));
            (
                replied
                    .zip(ended)
                    .map_or(u64::MAX, |(replied, ended)| replied.0.abs_diff(ended.at.0)),
                hop.start,
            )
        });
        nearest.map(|(index, _)| index)
    }

    fn request(&self) -> Option<&Request> {
        self.request.as_ref()?.as_ref()
    }

    pub fn path(&self) -> Option<String> {
        self.request()?.path.clone()
    }

    pub fn location(&self) -> Option<String> {
        http::location(&reply::stream(&self.server.writes).0)
    }

    /// `Some(true)` for another client's request of a chosen path; `None` if it is no probe.
    fn is_other_client(&self, probe_paths: &[String]) -> Option<bool> {
        let request = match &self.request {
            _ if self.is_foreign() => return None,
            None => return Some(self.client.is_none()),
            Some(request) => request.as_ref()?,
        };
        let like_kubelets = request.like_kubelets && self.client.is_some();
        let chosen = (request.path.as_ref()).is_some_and(|path| probe_paths.contains(path));
        let from_a_workload = self.from_a_pod == Some(true) || self.is_from_target();
        (like_kubelets || chosen).then_some(chosen && (!like_kubelets || from_a_workload))
    }

    /// Whether a hook has missed part of it. Some gaps have other causes, unless hooks `were_skipped`.
    pub fn is_incomplete(&self, were_skipped: bool) -> bool {
        let ends = [&self.prober, &self.server];
        let lacks_a_change = self.prober.closed.is_none()
            || self.prober.established.is_some() != self.server.established.is_some();
        if self.idle_until.is_some() {
            return were_skipped && lacks_a_change;
        }
        ends.iter().any(|end| end.was_missed())
            || (were_skipped && (lacks_a_change || ends.iter().any(|end| end.wrote_more())))
    }

    pub fn was_left_unread(&self) -> bool {
        self.client.is_none()
            && self.server.reads.is_empty()
            && self.prober.closed.is_some()
            && self.prober.peer_closed.is_none()
    }

    /// Whether it has yet to get into the accept queue.
    pub fn is_knocking(&self, now: Time) -> bool {
        self.server.established.is_none() && self.prober.closed.is_none() && now > self.start
    }

    pub fn stalled_in_handshake(&self, now: Time) -> bool {
        let ended = self.prober.closed.map_or(now, |(close, _)| close.at);
        self.server.established.unwrap_or(ended).since(self.start) > SLOW_HANDSHAKE_NS
    }
}
