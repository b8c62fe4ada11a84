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
    /// Of all that arrived, timed or not.
    pub per_second: f64,
    pub latency_histogram: HistogramReport,
    /// The part of their summed time that a window overlapped, from 0 to 1.
    pub stalled_share: f64,
    /// How many of `count` were given up before any reply.
    pub unanswered: u64,
    pub multiplexed_connections: u64,
}
