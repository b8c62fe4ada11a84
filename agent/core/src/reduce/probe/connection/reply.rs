//! Which of a server's writes are its reply, and whether the prober read it. Bytes are not a
//! reply: TLS and HTTP/2 servers send some on probes that time out.

use super::{End, Write};
use crate::{
    event::Kind,
    prober::CLOSING_NS,
    reduce::probe::{grpc, http},
    units::Time,
};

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

/// When a prober that closed at `close` first showed that it was done. A server may answer that,
/// and such an answer is no reply.
pub fn goodbye(kind: Option<Kind>, prober: &End, close: Time) -> Time {
    let said = match kind {
        Some(Kind::Grpc) => (prober.writes.iter().skip(1))
            .find(|write| grpc::is_ending(&write.head))
            .map(|write| write.by.at),
        Some(Kind::Https) => end_of_patience(prober, close),
        _ => None,
    };
    said.unwrap_or(close)
}

/// The write with which a TLS client broke its own last wait, and soon after which it closed.
fn end_of_patience(prober: &End, close: Time) -> Option<Time> {
    let asked = tls_request(prober)?;
    let writes = prober.writes.iter().map(|write| (write.by.at, true));
    let mut acts = Vec::from_iter(writes.chain(prober.reads.iter().map(|read| (read.at, false))));
    acts.sort();
    let wait = (acts.windows(2)).rfind(|pair| pair[1].0.since(pair[0].0) > CLOSING_NS)?;
    let (at, is_write) = wait[1];
    (is_write && at > asked && close.since(at) <= CLOSING_NS).then_some(at)
}

impl<'a> Reply<'a> {
    pub fn of(kind: Option<Kind>, mut writes: &'a [Write]) -> Self {
        let mut reply = Self {
            writes,
            status: None,
            serving: None,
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
                    let ends = Vec::from_iter(ends);
                    let write_with = |at: usize| ends.partition_point(|end| *end <= at);
                    let first = answer.at.map_or(writes.len(), write_with);
                    let end = (answer.trailers_at).map_or(writes.len(), |at| write_with(at) + 1);
                    (reply.writes, reply.serving, reply.reading) =
                        (&writes[first..end], answer.serving, Reading::Clear);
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

    /// Whether the server had more to say after the prober `left`. A TLS server answers the close
    /// too, but at once.
    pub fn went_on(&self, left: Time) -> bool {
        let at_once_ns = if self.is_opaque() { CLOSING_NS } else { 0 };
        self.late(left.plus(at_once_ns)).is_some()
    }

    /// Whether any of it had been written by `read`.
    pub fn had_begun(&self, read: Time) -> bool {
        self.writes.first().is_some_and(|first| first.by.at <= read)
    }
}
