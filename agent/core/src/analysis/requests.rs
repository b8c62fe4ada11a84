//! Sums up the ordinary requests on a port.

use std::collections::BTreeMap;

use super::histogram::Histogram;
use crate::{
    event::{Request, Requests},
    report::{CgroupReport, RequestsReport},
    spans::SpanSet,
    units::SECOND,
};

/// Odds are at most two to this power, which bounds the number of histograms.
const MAX_RANK: u32 = 16;

#[derive(Clone, Default)]
struct Sums {
    latencies: Histogram,
    total_ns: u64,
    stalled_ns: u64,
    unanswered: u64,
}

/// The odds of the draw follow the load. So that every request has had the same chance, those that
/// were drawn at shorter odds are thinned to the longest.
#[derive(Clone, Default)]
pub struct RequestTotals {
    /// By [`rank`], from `least_rank` up.
    sums: BTreeMap<u32, Sums>,
    least_rank: u32,
    arrived: u64,
    multiplexed: u64,
    untimed: u64,
    has_unvetted: bool,
}

fn drawn_rank(request: &Request) -> u32 {
    request.one_in.max(1).ilog2().min(MAX_RANK)
}

/// It stays in the sample at odds of up to two to this power. Its start is hashed for the lot, so
/// that a replay draws the same.
fn rank(request: &Request) -> u32 {
    let mix = |bits: u64| (bits ^ bits >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let lot = mix(mix(request.start.0));
    (drawn_rank(request) + lot.leading_zeros()).min(MAX_RANK)
}

impl RequestTotals {
    pub fn add(&mut self, requests: &Requests, stalled: &SpanSet) {
        self.arrived = self.arrived.saturating_add(requests.arrived);
        self.multiplexed = self.multiplexed.saturating_add(requests.multiplexed);
        self.untimed = self.untimed.saturating_add(requests.untimed);
        self.has_unvetted |= requests.unvetted != 0;
        for request in &requests.timed {
            self.least_rank = self.least_rank.max(drawn_rank(request));
            let sums = self.sums.entry(rank(request)).or_default();
            sums.latencies.record(request.latency_ns);
            sums.total_ns = sums.total_ns.saturating_add(request.latency_ns);
            sums.stalled_ns = (sums.stalled_ns).saturating_add(stalled.overlap_ns(request.span()));
            sums.unanswered += u64::from(request.unanswered);
        }
        self.sums.retain(|rank, _| *rank >= self.least_rank);
    }

    pub fn report(&self, cgroup: &CgroupReport, port: u16) -> RequestsReport {
        let mut all = Sums::default();
        for sums in self.sums.values() {
            all.latencies.merge(&sums.latencies);
            all.total_ns = all.total_ns.saturating_add(sums.total_ns);
            all.stalled_ns = all.stalled_ns.saturating_add(sums.stalled_ns);
            all.unanswered += sums.unanswered;
        }
        let latency_histogram = all.latencies.report();
        let seconds = cgroup.setup.life.len_ns().max(1) as f64 / SECOND as f64;
        RequestsReport {
            unit: cgroup.id,
            cgroup: cgroup.path.clone(),
            port,
            count: latency_histogram.count,
            one_in: 1 << self.least_rank,
            per_second: self.arrived as f64 / seconds,
            latency_histogram,
            stalled_share: all.stalled_ns as f64 / all.total_ns.max(1) as f64,
            unanswered: all.unanswered,
            untimed: self.untimed,
            multiplexed_connections: self.multiplexed,
            may_hide_multiplexing: self.has_unvetted,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::{MS, Time};

    #[test]
    fn a_busy_time_keeps_its_weight_when_it_is_sampled_more_thinly() {
        let batch = |one_in, latency_ns| Requests {
            timed: Vec::from_iter((0..8000).map(|index| Request {
                start: Time(latency_ns + index * MS),
                latency_ns,
                unanswered: false,
                one_in,
            })),
            ..Requests::default()
        };
        let mut totals = RequestTotals::default();
        totals.add(&batch(1, 0), &SpanSet::default());
        totals.add(&batch(8, 1), &SpanSet::default());
        let sums = || totals.sums.values();
        let slow: u64 = sums().map(|it| it.total_ns).sum();
        let all: u64 = sums().map(|it| it.latencies.report().count).sum();
        assert_eq!(slow, 8000);
        assert!((900..1100).contains(&(all - slow)), "{all}");
    }
}
