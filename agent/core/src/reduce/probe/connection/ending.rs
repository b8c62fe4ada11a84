//! When a connection has ended, what happened last on it, and where its path starts. Whether the
//! prober left for its reply or for its timer is for the analysis to decide.

use super::reply::{self, Reply};
use super::{AFTERMATH_NS, Connection, WATCH_NS, Write};
use crate::{
    event::{Anchor, Ending, Kind, Probe, Work},
    prober::CLOSING_NS,
    record::abi::EARLIEST_TIMEOUT_NS,
    reduce::{
        path::{Leg, Origin, SocketCall},
        probe::http,
    },
    units::{SECOND, Time},
};

/// How long a prober that neither gets a reply nor gives up is followed.
const MAX_AGE_NS: u64 = 120 * SECOND;
/// The same if no request has been seen.
const MAX_SILENCE_NS: u64 = 31 * SECOND;
/// A TLS alert and a FIN.
const GOODBYE_BYTES: u32 = 32;
const ECONNREFUSED: u32 = 111;

impl Connection {
    pub(super) fn kind(&self) -> Option<Kind> {
        self.request().map(|request| request.kind)
    }

    fn reply(&self) -> Reply<'_> {
        Reply::of(self.kind(), &self.server.writes)
    }

    /// When the prober closed, or said that it would.
    pub(super) fn left(&self) -> Option<Time> {
        let (close, _) = self.prober.closed?;
        Some(reply::goodbye(self.kind(), &self.prober, close.at))
    }

    /// The prober's last read before it left, if that may have been of the reply.
    fn taken(&self, reply: &Reply) -> Option<Time> {
        let mut reads = self.prober.reads.iter().map(|read| read.at);
        let left = self.left();
        let read = reads.rfind(|at| left.is_none_or(|left| *at <= left))?;
        let is_in_handshake = self.kind() == Some(Kind::Https)
            && self.ended_slowly()
            && reply::tls_request(&self.prober).is_none_or(|asked| read < asked);
        // An HTTP prober reads nothing but the reply, even if the server's write went unseen.
        let may_be = self.kind() == Some(Kind::Http)
            || self.server.established.is_none()
            || reply.is_opaque()
            || reply.had_begun(read);
        (may_be && !is_in_handshake).then_some(read)
    }

    /// Whether the reply was the last thing to happen before the prober `left`.
    fn ended_with(&self, reply: &Reply, left: Time) -> bool {
        let Some(read) = self.taken(reply) else {
            // No hook saw the read.
            return !self.ended_slowly()
                && self.kind() == Some(Kind::Http)
                && reply.had_begun(left);
        };
        !self.ended_slowly()
            || self.prober.peer_closed.is_some_and(|at| at <= left)
            || (left.since(read) <= CLOSING_NS && !reply.went_on(left))
    }

    /// Whether the prober closed late enough to have timed out.
    pub fn ended_slowly(&self) -> bool {
        (self.prober.closed)
            .is_some_and(|(close, _)| close.at.since(self.start) >= EARLIEST_TIMEOUT_NS)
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
            // A TCP probe sends nothing and closes at once. Of any other, nothing was seen.
            // A starved kubelet's HTTP probe may use up part of its second before it connects.
            (Some(established), _) if self.prober.writes.is_empty() => {
                let is_tcp = self.prober.bytes().0 <= 1
                    && close.at.since(established) < EARLIEST_TIMEOUT_NS / 2;
                return match is_tcp {
                    true => (Ending::Connected, established, None),
                    false => (Ending::Open, close.at, None),
                };
            }
            (None, 0) => return (Ending::GaveUp, close.at, None),
            (None, ECONNREFUSED) => return (Ending::Refused, close.at, None),
            (None, _) => return (Ending::NetworkError, close.at, None),
            (Some(_), _) => {}
        }
        let left = self.left().unwrap_or(close.at);
        if self.ended_with(reply, left) {
            let read = self.taken(reply).unwrap_or(left);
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
        let dropped = self.prober.peer_closed.filter(|at| *at <= left);
        if (error != 0 && left == close.at) || (dropped.is_some() && unread.is_none()) {
            return (Ending::Dropped, dropped.unwrap_or(close.at), None);
        }
        let late = reply.late(if reply.is_opaque() { close.at } else { left });
        (Ending::GaveUp, left, late.or(unread))
    }

    fn origin(
        &self,
        ending: Ending,
        end: Time,
        reply: Option<&Write>,
        opaque: bool,
        now: Time,
    ) -> Origin {
        let from =
            |anchor, call: SocketCall, at| Origin::new(anchor, call.traced.then_some(call.tid), at);
        if let Some(write) = reply {
            // The FIN counts as a byte. TLS and HTTP/2 may say goodbye before it.
            let replied = Origin {
                saw_hang_up: write.unread <= u32::from(self.has_said_goodbye()),
                is_empty: http::has_no_body(&write.head),
                ..from(Anchor::Reply, write.by, write.by.at)
            };
            if !opaque || ending == Ending::Answered {
                return replied;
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
                anchor,
                least_work: read.map(|read| read.at),
                ..replied
            };
        }
        let nowhere = |anchor, at| Origin::new(anchor, None, at);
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
        match (self.server.closed, self.last_read(end).or(self.accept)) {
            // After a reset the task that happens to be running is not the closer.
            (Some((close, 0)), Some(_)) if close.traced => from(Anchor::Close, close, close.at),
            (_, Some(reader)) => from(Anchor::Reader, reader, watched),
            (_, None) if self.was_read_unseen(now) => nowhere(Anchor::Reader, watched),
            (_, None) => nowhere(Anchor::Nobody, watched),
        }
    }

    /// Up to `end`, or else the first.
    fn last_read(&self, end: Time) -> Option<SocketCall> {
        let reads = &self.server.reads;
        (reads.iter().rfind(|read| read.at <= end).or(reads.first())).copied()
    }

    /// Until the request is sent, the pod is not what the prober waits for.
    pub fn leg(&self, origin: &Origin, now: Time) -> Leg {
        let sent = self
            .prober
            .writes
            .first()
            .map_or(origin.at, |write| write.by.at);
        let leg = Leg {
            from: if origin.anchor == Anchor::Nobody && self.server.established.is_none() {
                self.start
            } else {
                sent.min(origin.at)
            },
            watched_until: now.min(origin.at.plus(AFTERMATH_NS)),
            origin: *origin,
            last_read: (self.last_read(self.left().unwrap_or(now).min(origin.at))).map(|it| it.at),
            early: Work::Ahead,
            reader: self
                .server
                .reads
                .first()
                .copied()
                .or(self.accept)
                .filter(|reader| reader.traced),
            given_up: self.left().filter(|left| *left < origin.at),
            own_peer: None,
        };
        if !self.was_read_unseen(now) {
            return leg;
        }
        // Any thread may have it, and an event loop may have put it aside. With no thread to start
        // from, even one that has run all along may have gone unseen.
        Leg {
            reader: None,
            last_read: None,
            early: origin.thread.map_or(leg.early, |_| Work::Shared),
            ..leg
        }
    }

    /// The facts of the probe as of `now`; `None` if it is not one.
    pub fn conclude(&self, now: Time, probe_paths: &[String]) -> Option<(Probe, Origin)> {
        let other_client = self.is_other_client(probe_paths)?;
        let request = self.request().cloned();
        if other_client && request.is_none() {
            return None;
        }
        let reply = self.reply();
        let (ending, end, replied) = self.result(&reply, now);
        let since = |at: Time| at.since(self.start);
        let (kind, method, path) =
            request.map_or((None, None, None), |r| (Some(r.kind), r.method, r.path));
        let is_first = |_: &SocketCall| !self.was_read_unseen(now);
        let read = self.server.reads.first().copied();
        let probe = Probe {
            start: self.start,
            other_client,
            client: self.client.map(|client| client.cgroup),
            address: Some(self.destination.address),
            kind,
            method,
            path,
            status: reply.status,
            serving: reply.serving,
            connected_ns: self.prober.established.map(since),
            request_ns: self.prober.writes.first().map(|write| since(write.by.at)),
            accept_ns: self.accept.map(|accept| since(accept.at)),
            read_ns: read.filter(is_first).map(|read| since(read.at)),
            reply_ns: replied.map(|write| since(write.by.at)),
            taken_ns: self.taken(&reply).map(since),
            left_ns: self.left().map(since),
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
