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
    overflowed: bool,
    to_first_byte: bool,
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
        self.overflowed |= requests.overflowed;
        self.to_first_byte |= !requests.whole;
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
            overflowed: self.overflowed,
            to_first_byte: self.to_first_byte,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        event::Event,
        render,
        report::Report,
        testing::{APP, START, Story},
        units::MS,
    };

    fn request(start_ms: u64, len_ms: u64) -> Request {
        Request {
            start: START.plus(start_ms * MS),
            latency_ns: len_ms * MS,
            unanswered: false,
            one_in: 1,
        }
    }

    fn batch(timed: impl IntoIterator<Item = Request>) -> Requests {
        let timed = Vec::from_iter(timed);
        Requests {
            cgroup: APP,
            port: 8080,
            whole: true,
            arrived: timed.iter().map(|it| u64::from(it.one_in)).sum(),
            timed,
            ..Requests::default()
        }
    }

    /// Of a trace of 2 s, with both CPUs stalled for the last 90 ms of each 100.
    fn report(batches: impl IntoIterator<Item = Requests>) -> Report {
        let events = batches.into_iter().map(Event::Requests);
        let story = Story::pod().throttled(19);
        events.fold(story, Story::then).report()
    }

    fn words(report: &Report) -> String {
        let text = render::text(report);
        Vec::from_iter(text.split_whitespace()).join(" ")
    }

    #[test]
    fn a_stall_on_two_cpus_counts_once_and_long_requests_weigh_more() {
        let report = report([batch([request(0, 10), request(110, 90)])]);
        assert_eq!(report.requests[0].stalled_share, 0.9);
    }

    #[test]
    fn each_port_has_its_own_rate_and_percentiles() {
        let other = Requests {
            port: 9090,
            ..batch([request(0, 700)])
        };
        let many = |lengths: std::ops::Range<u64>| batch(lengths.map(|ms| request(0, ms)));
        let report = report([many(1..51), other, many(51..101)]);
        let found = report.requests.iter().map(|it| {
            let times = &it.latency_histogram;
            (it.port, it.per_second, times.p50_ns / MS, times.p99_ns / MS)
        });
        assert_eq!(
            Vec::from_iter(found),
            [(8080, 50.0, 50, 99), (9090, 0.5, 700, 700)]
        );
    }

    #[test]
    fn an_unanswered_request_is_in_the_tail() {
        let waiting = Request {
            unanswered: true,
            ..request(0, 1500)
        };
        let report = report([batch([request(0, 5), waiting])]);
        let port = &report.requests[0];
        assert_eq!((port.count, port.unanswered), (2, 1));
        assert_eq!(port.latency_histogram.max_ns, 1500 * MS);
        assert!(words(&report).contains("the true times are longer"));
    }

    #[test]
    fn a_port_that_only_multiplexes_is_given_no_times() {
        let report = report([Requests {
            multiplexed: 3,
            ..batch([])
        }]);
        let (port, words) = (&report.requests[0], words(&report));
        assert_eq!((port.count, port.stalled_share), (0, 0.0));
        assert!(
            words.contains("no request was timed. Requests on 3 multiplexed connections"),
            "{words}"
        );
    }

    #[test]
    fn a_busy_time_keeps_its_weight_when_it_is_sampled_more_thinly() {
        let drawn = |one_in, len_ms| {
            batch((0..8000).map(move |index| Request {
                one_in,
                ..request(index, len_ms)
            }))
        };
        for batches in [[drawn(1, 1), drawn(8, 50)], [drawn(8, 50), drawn(1, 1)]] {
            let port = report(batches).requests.remove(0);
            assert_eq!((port.one_in, port.per_second), (8, 36_000.0));
            assert!((8900..9100).contains(&port.count), "{port:?}");
            assert_eq!(port.latency_histogram.p50_ns, 50 * MS);
        }
    }
}
