//! The part of the report about ordinary requests.

use serde::Serialize;

use super::HistogramReport;
use crate::units::CgroupId;

/// One port of one container.
#[derive(Clone, Debug, Serialize)]
pub struct RequestsReport {
    #[serde(skip)]
    pub unit: CgroupId,
    pub cgroup: String,
    pub port: u16,
    /// How many were timed.
    pub count: u64,
    /// The odds at which they were drawn.
    pub one_in: u32,
    /// Of all that `count` is a sample of.
    pub per_second: f64,
    pub latency_histogram: HistogramReport,
    /// The part of their summed time that a window overlapped, from 0 to 1.
    pub stalled_share: f64,
    /// How many of `count` had no reply when their connection or the trace ended.
    pub unanswered: u64,
    /// Sampled requests whose arrival or reply could not be told.
    pub untimed: u64,
    pub multiplexed_connections: u64,
    /// Some were on TLS connections whose handshakes were not seen.
    pub may_hide_multiplexing: bool,
    /// A full accept queue dropped connections, whose clients' waits are not seen.
    pub overflowed: bool,
    /// It is from an older capture, which timed neither the handshake nor the rest of a reply.
    pub to_first_byte: bool,
}
