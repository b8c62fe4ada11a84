//! Ordinary requests on a port that `--requests` named.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::units::{CgroupId, Span, Time};

/// What one port saw since its last such event. It comes after every window that it overlaps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    pub at: Time,
    pub cgroup: CgroupId,
    pub port: u16,
    /// How many requests `timed` is a fair sample of.
    pub arrived: u64,
    pub timed: Vec<Request>,
    /// Connections that carry several requests at once, so that none of theirs is timed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub multiplexed: u64,
    /// Sampled requests that are not in `timed`, as their arrival or reply could not be told.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untimed: u64,
    /// How many of `timed` are on TLS connections whose handshakes were not seen.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unvetted: u64,
    /// An accept queue of its network namespace was full, so some connections were dropped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overflowed: bool,
    /// Its times go on to the end of each reply. In older captures they stop at the first byte.
    #[serde(default)]
    pub whole: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// When it arrived at the socket, or when its connection did, if that was made for it.
    pub start: Time,
    /// Until the last byte of the reply.
    pub latency_ns: u64,
    /// The connection or the trace ended before the reply, so `latency_ns` is only the least.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unanswered: bool,
    /// The odds at which it was drawn, and so how many requests it stands for.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub one_in: u32,
}

fn one() -> u32 {
    1
}

fn is_one(number: &u32) -> bool {
    *number == 1
}

impl Request {
    pub fn span(&self) -> Span {
        Span::new(self.start, self.latency_ns)
    }
}
