//! Which of a server's writes are its reply, and whether the prober got it. Bytes are not a
//! reply: TLS and HTTP/2 servers send some on probes that time out.

use super::{
    connection::{End, Write},
    grpc, http,
};
use crate::{
    event::Kind,
    record::abi::EARLIEST_TIMEOUT_NS,
    units::{MS, SECOND, Time},
};

/// A prober closes as soon as it has its reply, so one that idles this long was still waiting.
const STILL_WAITING_NS: u64 = 250 * MS;
/// Or this long, if it closed just when a timer would have made it.
const STILL_WAITING_ON_THE_SECOND_NS: u64 = 10 * MS;
/// The longest TLS alert.
const ALERT_BYTES: u64 = 31;
/// A TLS client's hello, its Finished, then its request.
const WRITES_TO_A_REQUEST: usize = 3;
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    /// The writes are known to be the reply.
    Clear,
    /// Any of them may be.
    Opaque,
    /// The server speaks another protocol.
    Nonsense,
}

pub struct Reply<'a> {
    pub writes: &'a [Write],
    pub status: Option<u16>,
    pub serving: Option<bool>,
    kind: Option<Kind>,
    reading: Reading,
}

/// The bytes of `writes` up to the first that was not copied whole, and whether that is all.
pub fn stream(writes: &[Write]) -> (Vec<u8>, bool) {
    let mut bytes = Vec::new();
    for write in writes {
        bytes.extend_from_slice(&write.head);
        if write.head.len() as u64 != write.len {
            return (bytes, false);
        }
    }
    (bytes, true)
}

/// When a TLS client sent its request, if it got that far.
pub fn tls_request(prober: &End) -> Option<Time> {
    let mut substantial = prober.writes.iter().filter(|write| write.len > ALERT_BYTES);
    substantial
        .nth(WRITES_TO_A_REQUEST - 1)
        .map(|write| write.by.at)
}

/// Whether a prober's `writes` show that it is done, which TLS and HTTP/2 say before they close.
pub fn is_goodbye(kind: Kind, writes: &[Write]) -> bool {
    match (kind, writes) {
        (Kind::Https, [_, .., last]) => last.len <= ALERT_BYTES,
        (Kind::Grpc, [_, later @ ..]) => later.iter().any(|write| grpc::is_ending(&write.head)),
        _ => false,
    }
}

impl<'a> Reply<'a> {
    pub fn of(kind: Option<Kind>, mut writes: &'a [Write]) -> Self {
        let mut reply = Self {
            writes,
            status: None,
            serving: None,
            kind,
            reading: Reading::Opaque,
        };
        let (bytes, whole) = stream(writes);
        match kind {
            Some(Kind::Http) => {
                while let (Some(100..200), [_, rest @ ..]) =
                    (http::status(&stream(writes).0), writes)
                {
                    writes = rest;
                }
                (reply.writes, reply.status) = (writes, http::status(&stream(writes).0));
                let is_nonsense = bytes.len() >= 5 && !bytes.starts_with(b"HTTP/");
                reply.reading = if is_nonsense {
                    Reading::Nonsense
                } else {
                    Reading::Clear
                };
            }
            Some(Kind::Grpc) => match grpc::answer(&bytes) {
                Some(answer) if answer.at.is_some() || whole => {
                    let ends = writes.iter().scan(0, |end, write| {
                        *end += write.head.len();
                        Some(*end)
                    });
                    let before = ends
                        .take_while(|end| answer.at.is_none_or(|at| *end <= at))
                        .count();
                    (reply.writes, reply.serving, reply.reading) =
                        (&writes[before..], answer.serving, Reading::Clear);
                }
                None if bytes.starts_with(b"HTTP/") => reply.reading = Reading::Nonsense,
                _ => {}
            },
            Some(Kind::Https) if bytes.first().is_some_and(|byte| *byte != TLS_HANDSHAKE) => {
                reply.reading = Reading::Nonsense;
            }
            _ => {}
        }
        reply
    }

    pub fn is_opaque(&self) -> bool {
        self.reading == Reading::Opaque
    }

    pub fn is_nonsense(&self) -> bool {
        self.reading == Reading::Nonsense
    }

    /// The first write after `close` that is more than a goodbye.
    pub fn late(&self, close: Time) -> Option<&'a Write> {
        let least = if self.is_opaque() { ALERT_BYTES } else { 0 };
        self.writes
            .iter()
            .find(|write| write.by.at > close && write.len > least)
    }

    /// Whether a prober that closed at `close`, `age_ns` after it connected, had its answer.
    pub fn was_taken(&self, prober: &End, close: Time, age_ns: u64, server_seen: bool) -> bool {
        let quick = age_ns < EARLIEST_TIMEOUT_NS;
        let sent = self
            .writes
            .first()
            .map(|write| write.by.at)
            .filter(|at| *at < close);
        let Some(read) = prober.reads.last().map(|read| read.at) else {
            return sent.is_some() && quick && self.kind == Some(Kind::Http);
        };
        // An HTTP prober reads nothing but the reply, even if the server's write went unseen.
        let could_be_the_reply = self.is_opaque()
            || !server_seen
            || sent.map_or(
                self.kind == Some(Kind::Http) && self.writes.is_empty() && quick,
                |sent| sent <= read,
            );
        if !could_be_the_reply {
            return false;
        }
        if quick || prober.peer_closed.is_some() {
            return true;
        }
        let idle_ns = close.since(read);
        if !self.is_opaque() && server_seen {
            return self.serving.is_some()
                || (idle_ns < STILL_WAITING_NS && self.late(close).is_none());
        }
        let on_the_second = (age_ns + 50 * MS) % SECOND < 200 * MS;
        let mid_handshake = self.kind == Some(Kind::Https) && tls_request(prober).is_none();
        let by_timer = on_the_second
            && (idle_ns > STILL_WAITING_ON_THE_SECOND_NS
                || mid_handshake
                || self.late(close).is_some());
        idle_ns < STILL_WAITING_NS && !by_timer
    }
}
