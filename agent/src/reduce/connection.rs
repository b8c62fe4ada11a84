//! One prober's connection, seen from both ends, and how it ended.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytes::Bytes;

use super::{
    Destination,
    http::{self, Request},
    path::Leg,
    reply::{self, EARLIEST_TIMEOUT_NS, Reply},
};
use crate::{
    event::{Anchor, Ending, Kind, Probe},
    kernel::abi::{SocketRecord, flag, kind, tcp},
    units::{CgroupId, MS, SECOND, Tid, Time},
};

/// How long a late reply is waited for, after the prober has given up.
const WATCH_NS: u64 = 10 * SECOND;
/// How long a handler is watched after its server has closed the socket unanswered.
pub const AFTERMATH_NS: u64 = 1500 * MS;
/// How long a prober that neither gets a reply nor gives up is followed.
const MAX_AGE_NS: u64 = 120 * SECOND;
/// The same if no request has been seen.
const MAX_SILENCE_NS: u64 = 31 * SECOND;
/// A local handshake takes microseconds.
const SLOW_HANDSHAKE_NS: u64 = 50 * MS;
/// A client that closes this soon has only finished sending.
const HALF_CLOSE_NS: u64 = 20 * MS;
/// A TLS alert and a FIN.
const GOODBYE_BYTES: u32 = 32;
const ECONNREFUSED: u32 = 111;

pub fn address_of(record: &SocketRecord) -> SocketAddr {
    SocketAddr::new(
        IpAddr::from(Ipv6Addr::from(record.address)).to_canonical(),
        record.port as u16,
    )
}

/// Something that a thread did to the socket.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub at: Time,
    pub tid: Tid,
    pub process: Tid,
    pub cgroup: CgroupId,
    pub traced: bool,
    pub schedules_itself: bool,
}

impl Touch {
    fn of(record: &SocketRecord) -> Self {
        Self {
            at: Time(record.at),
            tid: Tid(record.tid),
            process: Tid(record.process),
            cgroup: CgroupId(record.cgroup),
            traced: record.flags & flag::TRACED != 0,
            schedules_itself: record.flags & flag::SCHEDULES_ITSELF != 0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Write {
    pub by: Touch,
    pub len: u64,
    pub unread: u32,
    pub head: Bytes,
}

/// The kernel reports at most 64 reads and 64 writes for each end.
#[derive(Debug, Default)]
pub struct End {
    established: Option<Time>,
    pub reads: Vec<Touch>,
    pub writes: Vec<Write>,
    pub peer_closed: Option<Time>,
    /// With the socket's error, which is 0 if this end chose to close.
    closed: Option<(Touch, u32)>,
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

#[derive(Debug)]
pub struct Connection {
    pub start: Time,
    /// Who connected; `None` if it is known only from the server's end.
    pub client: Option<Touch>,
    pub from_a_pod: Option<bool>,
    pub destination: Destination,
    /// The longest accept queue seen while it was trying to connect.
    pub waiting: Option<u32>,
    prober: End,
    server: End,
    accept: Option<Touch>,
}

impl Connection {
    pub fn new(connect: &SocketRecord) -> Self {
        let (start, address) = (Time(connect.at), address_of(connect));
        let client = (connect.flags & flag::SERVER == 0).then(|| Touch::of(connect));
        Self {
            start,
            client,
            from_a_pod: None,
            destination: Destination {
                address,
                client_netns: connect.netns,
                server: None,
            },
            waiting: None,
            prober: End {
                established: client.is_none().then_some(start),
                ..End::default()
            },
            server: End::default(),
            accept: None,
        }
    }

    pub fn push(&mut self, record: &SocketRecord, head: Bytes) {
        let (touch, is_server) = (Touch::of(record), record.flags & flag::SERVER != 0);
        if self.client.is_none() {
            self.infer_client(record, touch, &head);
        }
        let end = if is_server {
            &mut self.server
        } else {
            &mut self.prober
        };
        match (record.kind, record.state) {
            (kind::ACCEPT, _) => self.accept = Some(touch),
            (kind::READ, _) => end.reads.push(touch),
            (kind::WRITE, _) => {
                end.established.get_or_insert(touch.at);
                end.writes.push(Write {
                    by: touch,
                    len: record.len,
                    unread: record.unread,
                    head,
                });
            }
            (_, tcp::ESTABLISHED) => {
                end.established = Some(touch.at);
                if is_server {
                    self.destination.server = Some((record.netns, address_of(record)));
                }
            }
            (_, tcp::CLOSE_WAIT) => end.peer_closed = Some(touch.at),
            _ => end.closed = end.closed.or(Some((touch, record.error))),
        }
    }

    /// Fills in the client's end from what the server's shows of it.
    fn infer_client(&mut self, record: &SocketRecord, touch: Touch, head: &Bytes) {
        let (client, at) = (&mut self.prober, |at| Touch { at, ..touch });
        match (record.kind, record.state) {
            (kind::READ, _) if client.writes.is_empty() => {
                client.writes.push(Write {
                    by: at(self.start),
                    len: record.len,
                    unread: 0,
                    head: head.clone(),
                });
            }
            _ if client.closed.is_some() => {}
            (kind::WRITE, _) if !matches!(http::status(head), Some(100..200)) => {
                client.reads.push(touch);
                (client.peer_closed, client.closed) =
                    (Some(touch.at), Some((at(touch.at.plus(1)), 0)));
            }
            (kind::STATE, tcp::ESTABLISHED) => {}
            (kind::STATE, tcp::CLOSE_WAIT) if touch.at.since(self.start) < HALF_CLOSE_NS => {}
            (kind::STATE, state) => {
                let by_server = state != tcp::CLOSE_WAIT && record.error == 0;
                (client.peer_closed, client.closed) =
                    (by_server.then_some(touch.at), Some((touch, 0)));
            }
            _ => {}
        }
    }

    pub fn served_by(&self) -> Option<CgroupId> {
        let writer = self.server.writes.first().map(|write| write.by);
        let taker = self
            .server
            .reads
            .first()
            .copied()
            .or(writer)
            .or(self.accept);
        taker.filter(|taker| taker.traced).map(|taker| taker.cgroup)
    }

    /// Whether a server that is not traced has it. Accepting is not enough: systemd passes on.
    fn is_foreign(&self) -> bool {
        let tcp_only = self.prober.writes.is_empty() && self.prober.closed.is_some();
        let taker = self
            .server
            .reads
            .first()
            .or(self.accept.as_ref().filter(|_| tcp_only));
        taker.is_some_and(|touch| !touch.traced)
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
            .map(|touch| touch.tid)
    }

    /// Whether its server connected `other` between reading the request and replying.
    pub fn may_have_made(&self, other: &Self) -> bool {
        let (Some(read), Some(dial)) = (self.server.reads.first(), other.client) else {
            return false;
        };
        let done = self
            .server
            .writes
            .first()
            .map(|write| write.by.at)
            .or(self.server.closed.map(|(close, _)| close.at));
        dial.traced
            && dial.cgroup == read.cgroup
            && read.at <= dial.at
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

    /// `Some(None)` if the client sent something that no probe does.
    fn request(&self) -> Option<Option<Request>> {
        self.prober.writes.first()?;
        let (bytes, whole) = reply::stream(&self.prober.writes);
        Some(match bytes.is_empty() {
            true => Some(Request::opaque(Kind::Http)),
            false => http::request(&bytes, whole && bytes.ends_with(b"\r\n\r\n")),
        })
    }

    pub fn path(&self) -> Option<String> {
        self.request()??.path
    }

    pub fn location(&self) -> Option<String> {
        http::location(&reply::stream(&self.server.writes).0)
    }

    /// `Some(true)` for another client's request of a chosen path; `None` if it is no probe.
    fn is_other_client(&self, probe_paths: &[String]) -> Option<bool> {
        let request = match self.request() {
            _ if self.is_foreign() => return None,
            None => return Some(self.client.is_none()),
            Some(request) => request?,
        };
        let like_kubelets = request.like_kubelets && self.client.is_some();
        let chosen = request.path.is_some_and(|path| probe_paths.contains(&path));
        let from_a_workload = self.from_a_pod == Some(true) || self.is_from_target();
        (like_kubelets || chosen).then_some(chosen && (!like_kubelets || from_a_workload))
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

    fn reply(&self) -> Reply<'_> {
        Reply::of(
            self.request().flatten().map(|request| request.kind),
            &self.server.writes,
        )
    }

    /// Whether nothing more that matters can be learnt after `now`.
    pub fn is_due(&self, now: Time, probe_paths: &[String]) -> bool {
        if self.is_other_client(probe_paths).is_none() {
            return true;
        }
        let silent = self.prober.writes.is_empty();
        let Some((close, _)) = self.prober.closed else {
            let patience_ns = match self.prober.established {
                None => SECOND + WATCH_NS,
                Some(_) if silent => MAX_SILENCE_NS,
                Some(_) => MAX_AGE_NS,
            };
            return now.since(self.start) > patience_ns;
        };
        let quick = close.at.since(self.start) < EARLIEST_TIMEOUT_NS;
        let answered =
            !self.prober.reads.is_empty() && (quick || self.prober.peer_closed.is_some());
        let last = if answered || (silent && self.client.is_some()) {
            close.at
        } else {
            let late_reply = self.reply().late(close.at).map(|write| write.by.at);
            let server_closed = self.server.closed.map(|(server, _)| {
                let gave_up_first = !quick && close.at <= server.at;
                server
                    .at
                    .max(close.at)
                    .plus(if gave_up_first { AFTERMATH_NS } else { 0 })
            });
            late_reply
                .or(server_closed)
                .unwrap_or(close.at.plus(WATCH_NS))
        };
        last <= now
    }

    /// (ending, its time, the write that completed the reply).
    fn result<'a>(&self, reply: &Reply<'a>, now: Time) -> (Ending, Time, Option<&'a Write>) {
        let last_read = self.prober.reads.last().map(|read| read.at);
        let Some((close, error)) = self.prober.closed else {
            return match reply
                .writes
                .last()
                .filter(|_| reply.status.is_some() && self.prober.peer_closed.is_some())
            {
                Some(last) if last_read.is_some() => (Ending::Answered, last.by.at, Some(last)),
                _ => (Ending::Open, now, None),
            };
        };
        match (self.prober.established, error) {
            (Some(established), _) if self.prober.writes.is_empty() => {
                return (Ending::Connected, established, None);
            }
            (None, 0) => return (Ending::GaveUp, close.at, None),
            (None, ECONNREFUSED) => return (Ending::Refused, close.at, None),
            (None, _) => return (Ending::NetworkError, close.at, None),
            (Some(_), _) => {}
        }
        let server_seen = self.server.established.is_some();
        if reply.was_taken(
            &self.prober,
            close.at,
            close.at.since(self.start),
            server_seen,
        ) {
            let read = last_read.unwrap_or(close.at);
            let last = reply.writes.iter().rfind(|write| write.by.at <= read);
            let ending = if reply.is_nonsense() {
                Ending::Dropped
            } else {
                Ending::Answered
            };
            return (ending, last.map_or(read, |write| write.by.at), last);
        }
        let is_unread =
            |write: &&Write| !reply.is_opaque() && last_read.is_none_or(|read| read < write.by.at);
        let unread = reply.writes.last().filter(is_unread);
        if error != 0 || (self.prober.peer_closed.is_some() && unread.is_none()) {
            return (
                Ending::Dropped,
                self.prober.peer_closed.unwrap_or(close.at),
                None,
            );
        }
        (Ending::GaveUp, close.at, reply.late(close.at).or(unread))
    }

    fn origin(
        &self,
        ending: Ending,
        end: Time,
        reply: Option<&Write>,
        opaque: bool,
        now: Time,
    ) -> Origin {
        let from = |anchor, touch: Touch, at| Origin {
            anchor,
            thread: touch.traced.then_some(touch.tid),
            at,
            least_work: None,
        };
        if let Some(write) = reply {
            if !opaque || ending == Ending::Answered {
                return from(Anchor::Reply, write.by, write.by.at);
            }
            // A late TLS write may be the handshake's, or a session ticket.
            let asked = reply::tls_request(&self.prober).filter(|_| write.unread <= GOODBYE_BYTES);
            let read =
                asked.and_then(|asked| self.server.reads.iter().find(|read| read.at > asked));
            let anchor = if read.is_some() {
                Anchor::Reply
            } else {
                Anchor::Close
            };
            return Origin {
                least_work: read.map(|read| read.at),
                ..from(anchor, write.by, write.by.at)
            };
        }
        let nowhere = |anchor, at| Origin {
            anchor,
            thread: None,
            at,
            least_work: None,
        };
        if ending != Ending::Refused
            && self.stalled_in_handshake(now)
            && self.server.reads.is_empty()
        {
            return nowhere(Anchor::Nobody, end);
        }
        if self.server.established.is_none()
            || self.prober.writes.is_empty()
            || ending == Ending::Answered
        {
            return nowhere(Anchor::None, end);
        }
        let watched = self
            .server
            .closed
            .map_or(end.plus(WATCH_NS).min(now), |(close, _)| close.at);
        let reader = self
            .server
            .reads
            .iter()
            .rfind(|read| read.at <= end)
            .or(self.server.reads.first());
        match (self.server.closed, reader.copied().or(self.accept)) {
            // After a reset the task that happens to be running is not the closer.
            (Some((close, 0)), Some(_)) if close.traced => from(Anchor::Close, close, close.at),
            (_, Some(reader)) => from(Anchor::Reader, reader, watched),
            (_, None) => nowhere(Anchor::Nobody, watched),
        }
    }

    /// Until the request is sent, the pod is not what the prober waits for.
    pub fn leg(&self, origin: &Origin, now: Time) -> Leg {
        let sent = self
            .prober
            .writes
            .first()
            .map_or(origin.at, |write| write.by.at);
        Leg {
            from: if origin.anchor == Anchor::Nobody && self.server.established.is_none() {
                self.start
            } else {
                sent.min(origin.at)
            },
            watched_until: now.min(origin.at.plus(AFTERMATH_NS)),
            origin: *origin,
            reader: self
                .server
                .reads
                .first()
                .copied()
                .or(self.accept)
                .filter(|reader| reader.traced),
            given_up: self
                .prober
                .closed
                .map(|(close, _)| close.at)
                .filter(|close| *close < origin.at),
        }
    }

    /// The facts of the probe as of `now`; `None` if it is not one.
    pub fn conclude(&self, now: Time, probe_paths: &[String]) -> Option<(Probe, Origin)> {
        let other_client = self.is_other_client(probe_paths)?;
        let request = self.request().flatten();
        if other_client && request.is_none() {
            return None;
        }
        let reply = self.reply();
        let (ending, end, replied) = self.result(&reply, now);
        let since = |at: Time| at.since(self.start);
        let (kind, method, path) =
            request.map_or((None, None, None), |r| (Some(r.kind), r.method, r.path));
        let probe = Probe {
            start: self.start,
            other_client,
            address: Some(self.destination.address),
            kind,
            method,
            path,
            status: reply.status,
            serving: reply.serving,
            connected_ns: self.prober.established.map(since),
            request_ns: self.prober.writes.first().map(|write| since(write.by.at)),
            accept_ns: self.accept.map(|accept| since(accept.at)),
            read_ns: self.server.reads.first().map(|read| since(read.at)),
            reply_ns: replied.map(|write| since(write.by.at)),
            taken_ns: self.prober.reads.last().map(|read| since(read.at)),
            ending,
            end_ns: since(end),
            ..Probe::default()
        };
        Some((
            probe,
            self.origin(ending, end, replied, reply.is_opaque(), now),
        ))
    }
}
