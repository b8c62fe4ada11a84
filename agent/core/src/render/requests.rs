//! Ordinary requests, in words.

use super::words::{count, duration};
use crate::report::{CgroupReport, Report};

/// A sentence or two for each of the container's ports.
pub fn lines(report: &Report, cgroup: &CgroupReport) -> Vec<String> {
    let own = report.requests.iter().filter(|it| it.unit == cgroup.id);
    own.map(|it| {
        format!(
            "Port {}: {:.0} requests a second. Of {} timed, p50 {} and p99 {}; {:.0}% of their time was stalled.",
            it.port,
            it.per_second,
            count(it.count, "request"),
            duration(it.latency_histogram.p50_ns),
            duration(it.latency_histogram.p99_ns),
            100.0 * it.stalled_share
        )
    })
    .collect()
}

/// What is to be said of the ports as a whole, below the answer.
pub fn remarks(report: &Report) -> Vec<String> {
    let is_silent = |port: &&u16| report.requests.iter().all(|it| it.port != **port);
    let silent = report.request_ports.iter().filter(is_silent);
    silent
        .map(|port| format!("No request was seen on port {port}."))
        .collect()
}
