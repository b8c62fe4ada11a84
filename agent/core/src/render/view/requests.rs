//! Ordinary requests, in words.

use crate::{
    render::words::{count, duration},
    report::{CgroupReport, Container, Report, RequestsReport},
};

/// With fewer, the 99th percentile is only the slowest.
const FEWEST_FOR_P99: u64 = 100;

/// A paragraph for each of the container's ports.
pub fn lines(report: &Report, cgroup: &CgroupReport) -> Vec<String> {
    let own = report.requests.iter().filter(|it| it.unit == cgroup.id);
    own.map(paragraph).collect()
}

/// The same, for the latest instance that had any.
pub fn latest(report: &Report, container: &Container) -> Vec<String> {
    let each = container.instances.iter().map(|it| lines(report, it));
    let mut timed = Vec::from_iter(each.filter(|lines| !lines.is_empty()));
    let latest = timed.pop().unwrap_or_default();
    let since = timed.first().map_or("", |_| "Since a restart: ");
    latest.iter().map(|it| format!("{since}{it}")).collect()
}

fn paragraph(port: &RequestsReport) -> String {
    let sentences = [
        Some(format!("Port {}: {}", port.port, timing(port))),
        (port.unanswered > 0).then(|| {
            format!(
                "{} had no reply, or not all of it, when the connection or the trace ended; the wait until then is \
                 counted, so the true times are longer.",
                port.unanswered
            )
        }),
        (port.multiplexed_connections > 0).then(|| {
            format!(
                "Requests on {} cannot be timed this way, because several can be in flight at \
                 once, as with HTTP/2, gRPC, WebSockets and pipelining.",
                count(port.multiplexed_connections, "multiplexed connection")
            )
        }),
        (port.untimed > 0).then(|| {
            format!(
                "Left out, because the arrival or the reply could not be told: {}.",
                count(port.untimed, "request")
            )
        }),
        port.may_hide_multiplexing.then(|| {
            "The handshakes of some TLS connections were not seen. If those carry HTTP/2, these \
             times are too short."
                .into()
        }),
        port.overflowed.then(|| {
            "A full accept queue dropped some connections. Their clients waited for a second or more \
             before they could be timed, so the true times are longer."
                .into()
        }),
        port.to_first_byte.then(|| {
            "This capture timed only the wait for each reply's first byte, so the true times may be longer.".into()
        }),
    ];
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

fn timing(port: &RequestsReport) -> String {
    if port.count == 0 {
        return "no request was timed.".into();
    }
    let times = &port.latency_histogram;
    let digits = match port.per_second {
        ..0.095 => 3,
        ..9.95 => 1,
        _ => 0,
    };
    let sample = match port.one_in {
        1 => String::new(),
        one_in => format!(" (1 in {one_in})"),
    };
    let tail = match port.count {
        ..FEWEST_FOR_P99 => format!("the slowest {} (too few for a p99)", duration(times.max_ns)),
        _ => format!("p99 {}", duration(times.p99_ns)),
    };
    let stalled = match 100.0 * port.stalled_share {
        0.0 => "None".into(),
        ..1.0 => "Under 1%".into(),
        share => format!("{}%", share.floor()),
    };
    format!(
        "{:.digits$} requests a second. Of {} timed{sample}, p50 was {} and {tail}. \
         {stalled} of their time was stalled.",
        port.per_second,
        port.count,
        duration(times.p50_ns),
    )
}

/// What is to be said of the ports as a whole, below the answer.
pub fn remarks(report: &Report) -> Vec<String> {
    let is_silent = |port: &&u16| report.requests.iter().all(|it| it.port != **port);
    let silent = report.request_ports.iter().filter(is_silent);
    let remark = |port| {
        format!(
            "No request was seen on port {port}, other than probes. --requests takes the TCP port \
             that the container listens on, not that of its Service."
        )
    };
    silent.map(remark).collect()
}
