//! Sums up the ordinary requests on a port.

use super::histogram::Histogram;
use crate::{
    event::Requests,
    report::{CgroupReport, RequestsReport},
    spans::SpanSet,
    units::SECOND,
};

#[derive(Clone, Default)]
pub struct RequestTotals {
    latencies: Histogram,
    arrived: u64,
    total_ns: u64,
    stalled_ns: u64,
    unanswered: u64,
    multiplexed: u64,
}

impl RequestTotals {
    pub fn add(&mut self, requests: &Requests, stalled: &SpanSet) {
        self.arrived = self.arrived.saturating_add(requests.arrived);
        self.multiplexed = self.multiplexed.saturating_add(requests.multiplexed);
        for request in &requests.timed {
            self.latencies.record(request.latency_ns);
            self.total_ns = self.total_ns.saturating_add(request.latency_ns);
            self.stalled_ns = (self.stalled_ns).saturating_add(stalled.overlap_ns(request.span()));
            self.unanswered += u64::from(request.unanswered);
        }
    }

    pub fn report(&self, cgroup: &CgroupReport, port: u16) -> RequestsReport {
        let latency_histogram = self.latencies.report();
        let seconds = cgroup.setup.life.len_ns().max(1) as f64 / SECOND as f64;
        RequestsReport {
            unit: cgroup.id,
            cgroup: cgroup.path.clone(),
            port,
            count: latency_histogram.count,
            per_second: self.arrived as f64 / seconds,
            latency_histogram,
            stalled_share: self.stalled_ns as f64 / self.total_ns.max(1) as f64,
            unanswered: self.unanswered,
            multiplexed_connections: self.multiplexed,
        }
    }
}
