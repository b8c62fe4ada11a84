//! One prober's connection, seen from both ends, and how it ended.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytes::Bytes;

use super::{Destination, http, path::Origin};
use crate::{
    event::{Anchor, Ending, Kind, Probe},
    kernel::abi::{SocketRecord, kind, tcp},
    units::{CgroupId, MS, SECOND, Tid, Time},
};

/// How long a late reply is waited for, after the prober has given up.
const WATCH_NS: u64 = 10 * SECOND;
/// How long a prober that neither gets a reply nor gives up is followed.
const MAX_AGE_NS: u64 = 120 * SECOND;
/// kubelet's shortest timeout is 1 s and starts a little before the connect.
const EARLIEST_TIMEOUT_NS: u64 = 900 * MS;
/// A prober closes as soon as it has its reply, so one that idles this long was still waiting.
const STILL_WAITING_NS: u64 = 250 * MS;
/// More than a TLS alert or an HTTP/2 GOAWAY.
const GOODBYE_BYTES: u64 = 64;
const ECONNREFUSED: u32 = 111;

pub fn address_of(record: &SocketRecord) -> SocketAddr {
    SocketAddr::new(
        IpAddr::from(Ipv6Addr::from(record.address)).to_canonical(),
        record.port as u16,
    )
}

/// Something that a thread did to the socket.
#[derive(Clone, Copy, Debug)]
struct Touch {
    at: Time,
    tid: Tid,
    /// `None` if the thread is not traced.
    cgroup: Option<CgroupId>,
}

#[derive(Clone, Debug)]
struct Write {
    by: Touch,
    len: u64,
    head: Bytes,
}

/// The kernel reports at most 64 reads and 64 writes for each end.
#[derive(Debug, Default)]
struct End {
    established: Option<Time>,
    reads: Vec<Touch>,
    writes: Vec<Write>,
    peer_closed: Option<Time>,
    /// With the socket's error, which is 0 if this end chose to close.
    closed: Option<(Touch, u32)>,
}

#[derive(Debug)]
pub struct Connection {
    pub start: Time,
    pub client: CgroupId,
    pub destination: Destination,
    prober: End,
    server: End,
    accept: Option<Touch>,
}

impl Connection {
    pub fn new(connect: &SocketRecord) -> Self {
        let address = address_of(connect);
        Self {
            start: Time(connect.at),
            client: CgroupId(connect.cgroup),
            destination: Destination {
                address,
                client_netns: connect.netns,
                server: None,
            },
            prober: End::default(),
            server: End::default(),
            accept: None,
        }
    }

    pub fn push(&mut self, record: &SocketRecord, head: Bytes) {
        let cgroup = (record.traced != 0).then_some(CgroupId(record.cgroup));
        let touch = Touch {
            at: Time(record.at),
            tid: Tid(record.tid),
            cgroup,
        };
        let end = if record.server != 0 {
            &mut self.server
        } else {
            &mut self.prober
        };
        match (record.kind, record.new_state) {
            (kind::ACCEPT, _) => self.accept = Some(touch),
            (kind::READ, _) => end.reads.push(touch),
            (kind::WRITE, _) => {
                end.established.get_or_insert(touch.at);
                end.writes.push(Write {
                    by: touch,
                    len: record.len,
                    head,
                });
            }
            (_, tcp::ESTABLISHED) => {
                end.established = Some(touch.at);
                if record.server != 0 {
                    self.destination.server = Some((record.netns, address_of(record)));
                }
            }
            (_, tcp::CLOSE_WAIT) => end.peer_closed = Some(touch.at),
            _ => end.closed = end.closed.or(Some((touch, record.error))),
        }
    }

    fn taken_up_by(&self) -> Option<Touch> {
        let writer = self.server.writes.first().map(|write| write.by);
        self.server
            .reads
            .first()
            .copied()
            .or(writer)
            .or(self.accept)
    }

    pub fn served_by(&self) -> Option<CgroupId> {
        self.taken_up_by()?.cgroup
    }

    /// Whether a server that is not traced has it. Accepting is not enough: systemd passes on.
    fn is_foreign(&self) -> bool {
        let tcp_only = self.prober.writes.is_empty() && self.prober.closed.is_some();
        let taker = self
            .server
            .reads
            .first()
            .or(self.accept.as_ref().filter(|_| tcp_only));
        taker.is_some_and(|touch| touch.cgroup.is_none())
    }

    /// `Err` if what the client sent shows that it is no prober.
    fn request(&self) -> Result<Option<http::Request>, ()> {
        let Some(first) = self.prober.writes.first() else {
            return Ok(None);
        };
        if first.head.is_empty() {
            return Ok(Some(http::Request {
                kind: Kind::Http,
                method: None,
                path: None,
            }));
        }
        let whole = first.head.len() as u64 == first.len && first.head.ends_with(b"\r\n\r\n");
        http::request(&first.head, whole).map(Some).ok_or(())
    }

    pub fn stalled_in_handshake(&self, now: Time) -> bool {
        let refused_at_once = self.prober.closed.map_or(now, |(close, _)| close.at);
        self.server
            .established
            .unwrap_or(refused_at_once)
            .since(self.start)
            > STILL_WAITING_NS
    }

    /// Whether nothing more that matters can be learnt after `now`.
    pub fn is_due(&self, now: Time) -> bool {
        if self.is_foreign() || self.request().is_err() {
            return true;
        }
        let Some((close, _)) = self.prober.closed else {
            let connecting = self.prober.established.is_none();
            return now.since(self.start)
                > if connecting {
                    SECOND + WATCH_NS
                } else {
                    MAX_AGE_NS
                };
        };
        let quick = close.at.since(self.start) < EARLIEST_TIMEOUT_NS;
        let last = if self.prober.writes.is_empty() || (quick && !self.prober.reads.is_empty()) {
            close.at
        } else {
            let late_reply = self
                .server
                .writes
                .last()
                .map(|write| write.by.at)
                .filter(|at| *at > close.at);
            let server_closed = self
                .server
                .closed
                .map(|(server, _)| server.at.max(close.at));
            late_reply
                .or(server_closed)
                .unwrap_or(close.at.plus(WATCH_NS))
        };
        last <= now
    }

    /// The writes from the final status line on, which leaves out any 1xx.
    fn http_reply(&self) -> (&[Write], Option<u16>) {
        let mut writes = self.server.writes.as_slice();
        loop {
            let line: Vec<u8> = writes
                .iter()
                .flat_map(|write| write.head.iter().copied())
                .take(16)
                .collect();
            match (http::status(&line), writes) {
                (Some(100..200), [_, rest @ ..]) => writes = rest,
                (status, _) => return (writes, status),
            }
        }
    }

    /// Whether a prober that closed at `close` had been answered, rather than tired of waiting.
    fn got_reply(&self, kind: Kind, reply: &[Write], close: Time) -> bool {
        let age_ns = close.since(self.start);
        let hung_up_on = self.prober.peer_closed.is_some();
        let Some(last_read) = self.prober.reads.last() else {
            let sent_in_time = reply.first().is_some_and(|write| write.by.at < close);
            return sent_in_time && kind == Kind::Http && age_ns < EARLIEST_TIMEOUT_NS;
        };
        if age_ns < EARLIEST_TIMEOUT_NS || hung_up_on {
            return true;
        }
        let idle_ns = close.since(last_read.at);
        let more_came = |bytes| {
            reply
                .iter()
                .any(|write| write.by.at > close && write.len > bytes)
        };
        if kind == Kind::Http {
            return idle_ns < STILL_WAITING_NS && !more_came(0);
        }
        // A handshake is read too, so the sign is a close on the second that no read set off.
        let on_the_second = (age_ns + 50 * MS) % SECOND < 200 * MS;
        idle_ns < STILL_WAITING_NS
            && !(on_the_second && (idle_ns > 10 * MS || more_came(GOODBYE_BYTES)))
    }

    /// (ending, its time, the write that completed the reply).
    fn result(
        &self,
        kind: Option<Kind>,
        reply: &[Write],
        now: Time,
    ) -> (Ending, Time, Option<Touch>) {
        let Some((close, error)) = self.prober.closed else {
            return match (reply.last(), kind, self.prober.reads.last()) {
                (Some(last), Some(Kind::Http), Some(_)) if self.prober.peer_closed.is_some() => {
                    (Ending::Answered, last.by.at, Some(last.by))
                }
                _ => (Ending::Open, now, None),
            };
        };
        let (Some(established), Some(kind)) = (self.prober.established, kind) else {
            return match (self.prober.established, error) {
                (Some(established), _) => (Ending::Connected, established, None),
                (None, 0) => (Ending::GaveUp, close.at, None),
                (None, ECONNREFUSED) => (Ending::Refused, close.at, None),
                (None, _) => (Ending::NetworkError, close.at, None),
            };
        };
        if self.got_reply(kind, reply, close.at) {
            let read = self.prober.reads.last().map_or(close.at, |read| read.at);
            let last = reply.iter().map(|write| write.by).rfind(|by| by.at <= read);
            return (Ending::Answered, last.map_or(read, |by| by.at), last);
        }
        if error != 0 || self.prober.peer_closed.is_some() {
            return (
                Ending::Dropped,
                self.prober.peer_closed.unwrap_or(close.at).max(established),
                None,
            );
        }
        let late = reply.iter().find(|write| write.by.at > close.at);
        let unread = reply
            .last()
            .filter(|_| kind == Kind::Http && self.prober.reads.is_empty());
        (
            Ending::GaveUp,
            close.at,
            late.or(unread).map(|write| write.by),
        )
    }

    fn origin(&self, ending: Ending, end: Time, reply: Option<Touch>, now: Time) -> Origin {
        let from = |anchor, touch: Touch, at| Origin {
            anchor,
            thread: touch.cgroup.map(|_| touch.tid),
            at,
        };
        if let Some(write) = reply {
            return from(Anchor::Reply, write, write.at);
        }
        let reached = self.server.established.is_some() && !self.prober.writes.is_empty();
        if !reached || ending == Ending::Answered {
            return Origin {
                anchor: Anchor::None,
                thread: None,
                at: end,
            };
        }
        let watched = self
            .server
            .closed
            .map_or(end.plus(WATCH_NS).min(now), |(close, _)| close.at);
        match (
            self.server.closed,
            self.server.reads.last().copied().or(self.accept),
        ) {
            // A thread that closes as its process dies says nothing about the handler.
            (Some((close, 0)), Some(_)) if close.cgroup.is_some() => {
                from(Anchor::Close, close, close.at)
            }
            (_, Some(reader)) => from(Anchor::Reader, reader, watched),
            (_, None) => Origin {
                anchor: Anchor::Nobody,
                thread: None,
                at: watched,
            },
        }
    }

    /// The facts of the probe as of `now`; `None` if it is not one of the target's.
    pub fn conclude(&self, now: Time) -> Option<(Probe, Origin)> {
        let request = self.request().ok().filter(|_| !self.is_foreign())?;
        let kind = request.as_ref().map(|request| request.kind);
        let (reply, status) = match kind {
            Some(Kind::Http) => self.http_reply(),
            _ => (self.server.writes.as_slice(), None),
        };
        let (ending, end, replied) = self.result(kind, reply, now);
        let since = |at: Time| at.since(self.start);
        let (method, path) = request.map_or((None, None), |request| (request.method, request.path));
        let probe = Probe {
            start: self.start,
            address: Some(self.destination.address),
            kind,
            method,
            path,
            status,
            connected_ns: self.prober.established.map(since),
            request_ns: self.prober.writes.first().map(|write| since(write.by.at)),
            accept_ns: self.accept.map(|accept| since(accept.at)),
            read_ns: self.server.reads.first().map(|read| since(read.at)),
            reply_ns: replied.map(|write| since(write.at)),
            ending,
            end_ns: since(end),
            ..Probe::default()
        };
        Some((probe, self.origin(ending, end, replied, now)))
    }
}
