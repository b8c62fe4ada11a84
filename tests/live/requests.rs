//! `--requests`: ordinary requests, held against the times that their clients took.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use serde::Deserialize;
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Cgroup, Limit, Sandbox};
use throttletrace_tests::clock::{MS, monotonic_ns, sleep_ms, wait_until};
use throttletrace_tests::netns::Netns;
use throttletrace_tests::product::{self, Finished, Running};
use throttletrace_tests::report::{Outcome, Report};
use throttletrace_tests::workload::prober::{Client, Prober};
use throttletrace_tests::workload::server::PRIVATE_TEXT;
use throttletrace_tests::workload::site::{Call, Config, Site, Wire};
use throttletrace_tests::workload::visitor::{PRIVATE_QUERY, Visitor};
use throttletrace_tests::{ensure_eq, ensure_staged};

use crate::{in_parallel, shared};

pub fn tests() -> Vec<Trial> {
    tests![
        kept_alive_and_new_connections,
        every_way_to_reply,
        tls_handshakes_and_tickets_are_no_requests,
        time_counts_from_the_first_segment_and_before_the_accept,
        time_counts_from_the_connect_and_to_the_last_byte,
        stalled_share_follows_throttling,
        unanswered_requests_stay_in_the_tail,
        http2_is_said_to_multiplex,
        probes_and_other_servers_are_left_out,
        a_replay_is_the_same_and_the_capture_has_no_payload,
        percentiles_agree_with_the_clients,
        a_flood_is_sampled_fairly_and_still_counted,
        bad_ports_are_refused,
        nothing_is_hooked_without_the_flag,
    ]
}

const PORT: u16 = 8080;
const SILENT_PORT: &str = "8081";
const ASKS: usize = 6;
const SLEEP: &str = "/sleep/30";
const SLEEP_MS: u64 = 30;
/// Between requests, and after a connection that is made in advance. Neither is a request's time.
const PAUSE_MS: u64 = 60;
const IDLE_MS: u64 = 600;
const STREAM: &str = "/stream/260";
const GIVE_UP_MS: u64 = 300;

#[derive(Debug, Deserialize)]
struct Port {
    cgroup: String,
    count: usize,
    one_in: usize,
    latency_histogram: Latencies,
    stalled_share: f64,
    unanswered: usize,
    untimed: usize,
    multiplexed_connections: usize,
    may_hide_multiplexing: bool,
}

#[derive(Debug, Deserialize)]
struct Latencies {
    count: usize,
    p50_ns: u64,
    p99_ns: u64,
    max_ns: u64,
}

fn ports(report: &Report) -> Result<Vec<Port>> {
    Ok(Vec::deserialize(&report.json["requests"])?)
}

/// A site in a cgroup of its own, and the times that its clients took.
struct Case {
    cgroup: Cgroup,
    site: Site,
    times: Vec<u64>,
}

impl Case {
    fn start(cgroup: Cgroup, config: Config) -> Result<Self> {
        Ok(Self {
            site: Site::start(&cgroup, config)?,
            times: Vec::new(),
            cgroup,
        })
    }

    fn visit(&self) -> Result<Visitor> {
        Visitor::connect(self.site.address, self.site.wire)
    }

    fn ask_on(&mut self, visitor: &mut Visitor, path: &str, gap_ms: u64) -> Result<()> {
        for _ in 0..ASKS {
            self.times.push(visitor.ask(path, gap_ms)?);
            sleep_ms(PAUSE_MS);
        }
        Ok(())
    }

    fn keep_asking(&mut self, path: &str, gap_ms: u64) -> Result<()> {
        let start_ns = monotonic_ns();
        let mut visitor = self.visit()?;
        visitor.ask(path, gap_ms)?;
        self.times.push(monotonic_ns() - start_ns);
        self.ask_on(&mut visitor, path, gap_ms)
    }

    fn ask_anew(&mut self, pause_ms: u64) -> Result<()> {
        for _ in 0..ASKS {
            let start_ns = monotonic_ns();
            let mut visitor = self.visit()?;
            sleep_ms(pause_ms);
            let asked_ns = visitor.ask(SLEEP, 0)?;
            self.times.push(if pause_ms == 0 {
                monotonic_ns() - start_ns
            } else {
                asked_ns
            });
        }
        Ok(())
    }
}

fn config(address: impl Into<SocketAddr>, wire: Wire, call: Call) -> Config {
    Config {
        address: address.into(),
        wire,
        call,
        accept_after_ms: 0,
    }
}

struct Run {
    report: Report,
    ports: Vec<Port>,
    /// Each case's cgroup, and its clients' times in ascending order.
    truth: HashMap<&'static str, (String, Vec<u64>)>,
    capture: String,
    replayed: Report,
    text: Finished,
}

/// The text report shows only the first few.
const CASES: [(&str, Wire, Call); 22] = [
    ("given-up", Wire::Http, Call::Write),
    ("never-answered", Wire::Http, Call::Write),
    ("http2", Wire::Http2, Call::Write),
    ("kept", Wire::Http, Call::Write),
    ("opened-earlier", Wire::Http, Call::Write),
    ("anew", Wire::Http, Call::Write),
    ("ipv6", Wire::Http, Call::Write),
    ("writev", Wire::Http, Call::Writev),
    ("sendmsg", Wire::Http, Call::Sendmsg),
    ("sendfile", Wire::Http, Call::Sendfile),
    ("tls12", Wire::Tls12, Call::Write),
    ("tls13", Wire::Tls13, Call::Write),
    ("tls-opened-earlier", Wire::Tls13, Call::Write),
    ("segments", Wire::Http, Call::Write),
    ("slow-accept", Wire::Http, Call::Write),
    ("slow-handshake", Wire::Tls13, Call::Write),
    ("stream", Wire::Http, Call::Write),
    ("tls-stream", Wire::Tls13, Call::Write),
    ("throttled", Wire::Http, Call::Write),
    ("http2-tls", Wire::Http2OverTls, Call::Write),
    ("probed", Wire::Http, Call::Write),
    ("untraced", Wire::Http, Call::Write),
];

/// They all have the same port, each at an address of its own.
fn start_cases(sandbox: &Cgroup) -> Result<HashMap<&'static str, Case>> {
    let start = |((name, wire, call), host)| {
        let ip: IpAddr = match name {
            "ipv6" => Ipv6Addr::LOCALHOST.into(),
            _ => Ipv4Addr::new(127, 0, 0, host).into(),
        };
        let config = Config {
            accept_after_ms: if name.starts_with("slow-") { 100 } else { 0 },
            ..config((ip, PORT), wire, call)
        };
        Ok((name, Case::start(sandbox.child(name)?, config)?))
    };
    CASES.into_iter().zip(1..).map(start).collect()
}

/// A busy kernel delivers a segment only after the call that sent it has returned.
fn wait_for_delivery() -> Result<()> {
    wait_until("all that was sent is acknowledged", || {
        let sockets = fs::read_to_string("/proc/thread-self/net/tcp")?;
        let mut queues = (sockets.lines().skip(1)).filter_map(|it| it.split_whitespace().nth(4));
        Ok(queues.all(|queues| queues.starts_with("00000000:")))
    })
}

fn play(name: &str, case: &mut Case, open: &mut HashMap<&str, Visitor>) -> Result<()> {
    match name {
        "opened-earlier" | "tls-opened-earlier" => {
            case.ask_on(open.get_mut(name).context("not open")?, SLEEP, 0)
        }
        "anew" | "slow-accept" | "slow-handshake" | "http2" | "http2-tls" => case.ask_anew(0),
        "tls12" | "tls13" => {
            case.ask_anew(0)?;
            case.ask_anew(IDLE_MS)?;
            case.keep_asking(SLEEP, 0)
        }
        "stream" | "tls-stream" => case.keep_asking(STREAM, 0),
        "segments" => case.keep_asking(SLEEP, 100),
        "throttled" => {
            case.cgroup.set_limit(Limit::ms(10, 100))?;
            case.keep_asking("/cpu/30", 0)?;
            let throttled = case.cgroup.stat()?.throttled_periods;
            ensure_staged!(throttled >= 10, "only {throttled} periods were throttled");
            case.cgroup.lift_limit()
        }
        "given-up" => {
            let (mut visitor, start_ns) = (case.visit()?, monotonic_ns());
            visitor.send("/sleep/600000", 0)?;
            wait_for_delivery()?;
            sleep_ms(GIVE_UP_MS);
            drop(visitor);
            wait_for_delivery()?;
            case.times.push(monotonic_ns() - start_ns);
            Ok(())
        }
        "never-answered" | "probed" => Ok(()),
        _ => case.keep_asking(SLEEP, 0),
    }
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let (network, other_network) = (Netns::new()?, Netns::new()?);
    let mut cases = network.enter(|| start_cases(&sandbox))?;
    let at = |port| config((Ipv4Addr::LOCALHOST, port), Wire::Http, Call::Write);
    // The address of "kept", in another namespace.
    let mut twin = other_network.enter(|| Case::start(sandbox.child("twin")?, at(PORT)))?;
    let mut on_host = Case::start(sandbox.child("on-host")?, at(0))?;
    let mut kubelet = network.enter(|| Prober::start(&sandbox.child("kubelet")?))?;
    let mut open = HashMap::new();
    for name in ["opened-earlier", "tls-opened-earlier", "never-answered"] {
        let Site { address, wire, .. } = cases[name].site;
        let mut visitor = network.enter(|| Visitor::connect(address, wire))?;
        visitor.ask(SLEEP, 0)?;
        open.insert(name, visitor);
    }

    let traced = cases.iter().filter(|(name, _)| **name != "untraced");
    let traced = traced.map(|(_, case)| case).chain([&on_host]);
    let mut command = product::trace(traced.map(|case| case.cgroup.path()))?;
    for port in [PORT, on_host.site.address.port()] {
        command.args(["--requests", &port.to_string()]);
    }
    let capture = dir.path().join("capture.jsonl");
    command.args(["--requests", SILENT_PORT, "--json", "--capture"]);
    let tracer = Running::tracing(command.arg(&capture))?;

    let waiting = open.get_mut("never-answered").context("not open")?;
    waiting.send("/sleep/600000", 0)?;
    let sent_ns = monotonic_ns();
    other_network.enter(|| twin.keep_asking(SLEEP, 0))?;
    on_host.keep_asking(SLEEP, 0)?;
    for (name, case) in &mut cases {
        network
            .enter(|| play(name, case, &mut open))
            .context(*name)?;
    }
    kubelet.expect(
        Client::Kubelet,
        cases["probed"].site.address,
        SLEEP,
        Outcome::Ok,
    )?;
    let waited_ns = monotonic_ns() - sent_ns;
    let report = tracer.report()?;

    cases.insert("on-host", on_host);
    let truth = cases.into_iter().map(|(name, mut case)| {
        case.times
            .extend((name == "never-answered").then_some(waited_ns));
        case.times.sort();
        (name, (case.cgroup.path(), case.times))
    });
    Ok(Run {
        ports: ports(&report)?,
        truth: truth.collect(),
        replayed: product::run(product::replay(&capture)?.arg("--json"))?.report()?,
        text: product::run(&mut product::replay(&capture)?)?,
        capture: fs::read_to_string(capture)?,
        report,
    })
});

fn case(name: &str) -> Result<(&'static Port, &'static [u64])> {
    let run = shared(&RUN)?;
    let (cgroup, times) = run.truth.get(name).context("no such case")?;
    let port = run.ports.iter().find(|port| port.cgroup == *cgroup);
    Ok((
        port.with_context(|| format!("no requests for {name}"))?,
        times,
    ))
}

/// Every request is timed: for as long as the server held it up, and no longer than its client waited.
fn timed(name: &str, least_ms: u64) -> Result<&'static Port> {
    let (port, times) = case(name)?;
    let found = (port.count, port.latency_histogram.count);
    ensure_eq!(found, (times.len(), times.len()), "{name}: {port:?}");
    let others = (port.unanswered, port.untimed, port.multiplexed_connections);
    ensure_eq!(others, (0, 0, 0), "{name}: {port:?}");
    let Latencies { p50_ns, max_ns, .. } = port.latency_histogram;
    // The histogram rounds up, by a thousandth at most.
    let most_ns = times[times.len() / 2] * 1001 / 1000;
    ensure!(
        (least_ms * MS..=most_ns).contains(&p50_ns) && Some(&max_ns) <= times.last(),
        "{name}: {port:?}, and its clients took {times:?}"
    );
    Ok(port)
}

fn all_timed(names: &[&str]) -> Result<()> {
    (names.iter()).try_for_each(|name| timed(name, SLEEP_MS).map(drop))
}

fn kept_alive_and_new_connections() -> Result<()> {
    all_timed(&["kept", "opened-earlier", "anew", "ipv6", "on-host"])
}

fn every_way_to_reply() -> Result<()> {
    all_timed(&["writev", "sendmsg", "sendfile"])
}

fn tls_handshakes_and_tickets_are_no_requests() -> Result<()> {
    for name in ["tls12", "tls13", "tls-opened-earlier"] {
        let port = timed(name, SLEEP_MS)?;
        ensure_eq!(port.may_hide_multiplexing, name == "tls-opened-earlier");
    }
    // A median would hide a few requests that a ticket had ended.
    let records = shared(&RUN)?.capture.split("\"latency_ns\":").skip(1);
    for rest in records {
        let digits = rest.split(|it: char| !it.is_ascii_digit()).next();
        let latency_ns: u64 = digits.context("no number")?.parse()?;
        ensure!(latency_ns >= SLEEP_MS * MS, "one took {latency_ns} ns");
    }
    Ok(())
}

fn time_counts_from_the_first_segment_and_before_the_accept() -> Result<()> {
    timed("segments", 100 + SLEEP_MS)?;
    timed("slow-accept", 50 + SLEEP_MS).map(drop)
}

fn time_counts_from_the_connect_and_to_the_last_byte() -> Result<()> {
    timed("slow-handshake", 50 + SLEEP_MS)?;
    ["stream", "tls-stream"]
        .iter()
        .try_for_each(|name| timed(name, 250).map(drop))
}

fn stalled_share_follows_throttling() -> Result<()> {
    let throttled = timed("throttled", 100)?;
    ensure!(throttled.stalled_share > 0.5, "{throttled:?}");
    ensure_eq!(case("kept")?.0.stalled_share, 0.0);
    Ok(())
}

fn unanswered_requests_stay_in_the_tail() -> Result<()> {
    let (given_up, times) = case("given-up")?;
    ensure_eq!((given_up.count, given_up.unanswered), (1, 1));
    let waited = GIVE_UP_MS * MS..=times[0];
    ensure!(
        waited.contains(&given_up.latency_histogram.max_ns),
        "{given_up:?}"
    );
    let (open, times) = case("never-answered")?;
    ensure_eq!((open.count, open.unanswered), (1, 1));
    ensure!(open.latency_histogram.max_ns >= times[0], "{open:?}");
    let text = &shared(&RUN)?.text;
    text.prints(&["1 had no reply", "too few for a p99"])
        .map(drop)
}

fn http2_is_said_to_multiplex() -> Result<()> {
    for name in ["http2", "http2-tls"] {
        let (port, _) = case(name)?;
        let found = (port.count, port.multiplexed_connections);
        ensure_eq!(found, (0, ASKS), "{name}");
    }
    let text = &shared(&RUN)?.text;
    (text
        .is_plain_text()?
        .prints(&["6 multiplexed connections cannot be timed"]))
    .map(drop)
}

fn probes_and_other_servers_are_left_out() -> Result<()> {
    let run = shared(&RUN)?;
    ensure_eq!(run.report.summary.probes, 1);
    ensure!(case("probed").is_err() && case("untraced").is_err());
    ensure_eq!(run.ports.len(), run.truth.len() - 2);
    all_timed(&["kept"])?;
    (run.text
        .prints(&[&format!("No request was seen on port {SILENT_PORT}")]))
    .map(drop)
}

fn a_replay_is_the_same_and_the_capture_has_no_payload() -> Result<()> {
    let run = shared(&RUN)?;
    ensure_eq!(run.replayed.json, run.report.json);
    for text in [PRIVATE_QUERY, PRIVATE_TEXT, "HTTP/1", "/cpu/30"] {
        ensure!(!run.capture.contains(text), "the capture has {text}");
    }
    Ok(())
}

/// How long this thread has waited for a CPU.
fn queued_ns() -> Result<u64> {
    let stat = fs::read_to_string("/proc/thread-self/schedstat")?;
    Ok(stat.split(' ').nth(1).context("no run delay")?.parse()?)
}

/// Has several clients ask for one path after another. Returns their times in ascending order:
/// without their own waits for a CPU, which the server may have had no part in, and with them.
fn crowd(
    network: &Netns,
    site: &Site,
    path: impl Fn(u64) -> String + Sync,
) -> Result<[Vec<u64>; 2]> {
    const CLIENTS: u64 = 8;
    const EACH: u64 = 25;
    let Site { address, wire, .. } = *site;
    let clients = in_parallel(0..CLIENTS, |client| {
        let mut visitor = network.enter(|| Visitor::connect(address, wire))?;
        sleep_ms(IDLE_MS);
        let asks = (0..EACH).map(|ask| {
            let before_ns = queued_ns()?;
            let took_ns = visitor.ask(&path(ask * CLIENTS + client), 0)?;
            Ok([took_ns.saturating_sub(queued_ns()? - before_ns), took_ns])
        });
        asks.collect::<Result<Vec<_>>>()
    });
    let asks = clients.into_iter().collect::<Result<Vec<_>>>()?.concat();
    Ok([0, 1].map(|kind| {
        let mut times = Vec::from_iter(asks.iter().map(|ask| ask[kind]));
        times.sort();
        times
    }))
}

/// A guest that its host pauses for long can fail this, as its clients cannot see those pauses.
fn percentiles_agree_with_the_clients() -> Result<()> {
    let (sandbox, network, dir) = (Sandbox::new()?, Netns::new()?, TempDir::new()?);
    let start = |name, host, wire| {
        let config = config((Ipv4Addr::new(127, 0, 0, host), PORT), wire, Call::Write);
        network.enter(|| Case::start(sandbox.child(name)?, config))
    };
    let calm = start("calm", 1, Wire::Tls13)?;
    let throttled = start("throttled", 2, Wire::Http)?;
    throttled.cgroup.set_limit(Limit::ms(20, 100))?;
    let capture = dir.path().join("capture.jsonl");
    let mut command = product::trace([calm.cgroup.path(), throttled.cgroup.path()])?;
    command.args(["--requests", &PORT.to_string(), "--json", "--capture"]);
    let tracer = Running::tracing(command.arg(&capture))?;
    // One in twenty is slow, so that p99 is far from p50.
    let times = |index: u64| if index % 20 == 7 { 3 } else { 1 };
    let calm_times = crowd(&network, &calm.site, |index| {
        format!("/sleep/{}", (80 + index % 40) * times(index))
    })?;
    let throttled_times = crowd(&network, &throttled.site, |index| {
        format!("/cpu/{}", 4 * times(index))
    })?;
    let periods = throttled.cgroup.stat()?.throttled_periods;
    ensure_staged!(periods >= 20, "only {periods} periods were throttled");
    let ports = ports(&tracer.report()?)?;

    for (case, [least, most]) in [(&calm, calm_times), (&throttled, throttled_times)] {
        let port = ports.iter().find(|port| port.cgroup == case.cgroup.path());
        let port = port.context("no requests")?;
        ensure_eq!((port.count, port.unanswered), (most.len(), 0), "{port:?}");
        let Latencies { p50_ns, p99_ns, .. } = port.latency_histogram;
        for (percent, found_ns) in [(50, p50_ns), (99, p99_ns)] {
            let rank = (most.len() * percent).div_ceil(100) - 1;
            let (least_ns, most_ns) = (least[rank], most[rank]);
            let true_ns = found_ns.clamp(least_ns, most_ns);
            ensure!(
                found_ns.abs_diff(true_ns) <= (true_ns / 10).max(2 * MS),
                "the clients' p{percent} was {least_ns} to {most_ns} ns: {port:?}"
            );
        }
    }
    // `try` steers by these events, so they must not be saved up for the end.
    let events = fs::read_to_string(capture)?;
    let events = events.matches("\"type\":\"requests\"").count();
    ensure!(events >= 6, "{events} events in over 6 s");
    Ok(())
}

fn a_flood_is_sampled_fairly_and_still_counted() -> Result<()> {
    const MOST: usize = 60_000;
    const SLOW_MS: u64 = 2;
    let (sandbox, network) = (Sandbox::new()?, Netns::new()?);
    let config = config((Ipv4Addr::LOCALHOST, PORT), Wire::Http, Call::Write);
    let case = network.enter(|| Case::start(sandbox.child("app")?, config))?;
    let mut command = product::trace([case.cgroup.path()])?;
    let tracer = Running::tracing(command.args(["--json", "--requests", &PORT.to_string()]))?;
    let mut visitor = network.enter(|| Visitor::connect(config.address, config.wire))?;
    let (start_ns, mut sent) = (monotonic_ns(), 0);
    while sent < MOST && monotonic_ns() - start_ns < 4000 * MS {
        // A sample of every second or fourth request would have all the slow ones, or none.
        let ms = if sent % 32 == 21 { SLOW_MS } else { 0 };
        visitor.ask(&format!("/sleep/{ms}"), 0)?;
        sent += 1;
    }
    let per_second = sent as u64 * 1000 * MS / (monotonic_ns() - start_ns);
    let ports = ports(&tracer.report()?)?;
    let port = ports.first().context("no requests")?;
    let estimate = port.count * port.one_in;
    ensure!(estimate.abs_diff(sent) <= sent / 4, "{sent} sent: {port:?}");
    ensure!(
        per_second < 6000 || port.one_in > 1,
        "{per_second} a second: {port:?}"
    );
    ensure!(port.latency_histogram.p99_ns >= SLOW_MS * MS, "{port:?}");
    Ok(())
}

fn bad_ports_are_refused() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let trace = |ports: &[&str]| {
        let mut command = product::trace([sandbox.path()])?;
        command.args(ports.iter().flat_map(|port| ["--requests", port]));
        product::run(command.args(["--duration", "1s"]))
    };
    for port in ["0", "65536", "http"] {
        trace(&[port])?.exits(2)?.says(&["--requests", port])?;
    }
    let nine = trace(&["1", "2", "3", "4", "5", "6", "7", "8", "9"])?;
    nine.exits(1)?.says(&["at most 8 ports"]).map(drop)
}

fn nothing_is_hooked_without_the_flag() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut command = product::trace([sandbox.path()])?;
    let capture = product::run(command.args(["--duration", "1s", "--capture", "-"]))?;
    for hooks in ["\"requests: ", "\"replies: "] {
        ensure!(shared(&RUN)?.capture.contains(hooks), "no {hooks}");
        ensure!(!capture.exits(0)?.stdout.contains(hooks), "{capture}");
    }
    Ok(())
}
