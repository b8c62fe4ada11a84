//! When a connection has ended, how, and where its path starts.

use super::{AFTERMATH_NS, Connection, Write};
use crate::{
    event::{Anchor, Ending, Probe, Work},
    record::abi::EARLIEST_TIMEOUT_NS,
    reduce::{
        path::{Leg, Origin, SocketCall},
        probe::{
            http,
            reply::{self, Reply},
        },
    },
    units::{SECOND, Time},
};

/// How long a late reply is waited for, after the prober has given up.
const WATCH_NS: u64 = 10 * SECOND;
/// How long a prober that neither gets a reply nor gives up is followed.
const MAX_AGE_NS: u64 = 120 * SECOND;
/// The same if no request has been seen.
const MAX_SILENCE_NS: u64 = 31 * SECOND;
/// A TLS alert and a FIN.
const GOODBYE_BYTES: u32 = 32;
const ECONNREFUSED: u32 = 111;

impl Connection {
    fn reply(&self) -> Reply<'_> {
        Reply::of(
            self.request().map(|request| request.kind),
            &self.server.writes,
        )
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
            (Some(established), _) if self.prober.writes.is_empty() => {
                let is_tcp =
                    self.prober.bytes().0 <= 1 && close.at.since(established) < EARLIEST_TIMEOUT_NS;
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
        let from =
            |anchor, call: SocketCall, at| Origin::new(anchor, call.traced.then_some(call.tid), at);
        if let Some(write) = reply {
            // The FIN counts as a byte. TLS and HTTP/2 say goodbye before it.
            let is_plain = write.head.starts_with(b"HTTP/");
            let replied = Origin {
                saw_hang_up: write.unread <= u32::from(!is_plain),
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
            was_read: !self.server.reads.is_empty(),
            early: Work::Ahead,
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
        let request = self.request().cloned();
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
