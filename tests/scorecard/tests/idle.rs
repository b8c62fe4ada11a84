//! Replays each tape as an idle recorder would have seen it, up to the first failure.

use std::collections::{BTreeMap, HashMap};
use std::{fs::File, io};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use serde_json::json;
use throttletrace_core::event::Probe;
use throttletrace_core::record::Record;
use throttletrace_core::record::abi::{Endpoint, SocketRecord, flag, kind, tcp};
use throttletrace_core::reduce::Destination;
use throttletrace_scorecard::record::{Saved, captures_dir};
use throttletrace_scorecard::scenarios;
use throttletrace_scorecard::score::{Score, Scored};
use throttletrace_scorecard::tape::Tape;
use throttletrace_tests::{clock::MS, ensure_eq, report::Report};

/// By then an idle recorder has found a probe late, and attached the other hooks.
const WAKES_NS: u64 = 260 * MS;
const SLOW_NS: u64 = 900 * MS;
const KEYS_OF_A_RESTART: [&str; 3] = ["reason", "cause", "cause_certainty"];
/// A known miss. At rest it cannot tell and offers a timeout; after a calm it rightly blames the limit.
const OTHER_ADVICE: [&str; 1] = ["python-gil-cpu"];

/// What the tape has shown so far of one connection.
struct Connection {
    to: Destination,
    /// It comes from outside the pod, and that end is not closed.
    has_packets: bool,
    /// The bytes that the prober, and the server, have written.
    written: [u64; 2],
}

struct Idle {
    until: u64,
    connections: HashMap<u64, Connection>,
    /// What the node would say of the addresses that nobody asked about, as a thread had read.
    owners: BTreeMap<String, u64>,
    /// By when each ended, the microseconds of CPU time that the kernel gives for an exec.
    execs: HashMap<u64, u32>,
}

impl Idle {
    /// The record that the kernel would have sent in its place, if any.
    fn socket(&mut self, mut record: SocketRecord) -> Option<SocketRecord> {
        let (address, port) = (record.address, record.port);
        let address = Endpoint { address, port }.socket_address();
        let (is_server, is_traced) = (record.flags & flag::SERVER, record.flags & flag::TRACED);
        if record.kind == kind::CONNECT {
            let connection = Connection {
                to: Destination {
                    address: address?,
                    client_netns: record.netns,
                    server: None,
                },
                has_packets: is_traced == 0,
                written: [0; 2],
            };
            self.connections.insert(record.probe, connection);
        }
        let Some(known) = self.connections.get_mut(&record.probe) else {
            return Some(record);
        };
        match (record.kind, record.state, is_server) {
            (kind::STATE, tcp::ESTABLISHED, 1) => known.to.server = Some((record.netns, address?)),
            (kind::STATE, tcp::ESTABLISHED | tcp::CLOSE_WAIT, _) => {}
            (kind::STATE, _, 0) => known.has_packets = false,
            (kind::READ | kind::ACCEPT, _, 1) => {
                let question = format!("{:?}", ("owner", &known.to));
                self.owners.insert(question, record.cgroup);
            }
            (kind::WRITE, ..) => {
                record.since = known.written[is_server as usize];
                known.written[is_server as usize] += record.len;
            }
            _ => {}
        }
        match record.kind {
            _ if record.at > self.until => Some(record),
            kind::WRITE if known.has_packets => Some(SocketRecord {
                kind: kind::PACKET,
                flags: is_server,
                cgroup: 0,
                tid: 0,
                process: 0,
                ..record
            }),
            kind::WRITE | kind::READ | kind::ACCEPT => None,
            _ => Some(record),
        }
    }

    /// With its time, if that tells how far the tape has got.
    fn record(&mut self, bytes: Vec<u8>) -> Option<(Vec<u8>, u64)> {
        let at = match Record::decode(&bytes)? {
            Record::Socket(record, head) => {
                let record = self.socket(record)?;
                return Some(([bytemuck::bytes_of(&record), &head].concat(), record.at));
            }
            Record::Process(mut exit, ..) if exit.kind == kind::EXIT => {
                exit.copied = self
                    .execs
                    .get(&exit.at)
                    .map_or(0, |us| *us)
                    .max(exit.copied);
                return Some((bytemuck::bytes_of(&exit).into(), 0));
            }
            Record::Sync(at) => return Some((bytes, at.0)),
            Record::Sched(step) if step.kind != kind::BORN => step.at,
            Record::Switch(switch) => switch.at,
            Record::Sleep(sleep) => sleep.switch.at,
            Record::Question(question) => question.at,
            Record::Goroutine(change) => change.at,
            _ => return Some((bytes, 0)),
        };
        (at > self.until).then_some((bytes, at))
    }
}

fn as_if_idle(tape: &Tape, capture: &str) -> Result<Tape> {
    let lines = capture
        .lines()
        .filter(|it| it.starts_with(r#"{"type":"probe""#));
    let probes: Vec<Probe> = lines.map(serde_json::from_str).collect::<Result<_, _>>()?;
    let is_slow = |it: &&Probe| {
        it.end_ns
            >= if it.has_bad_reply() {
                WAKES_NS
            } else {
                SLOW_NS
            }
    };
    let slow = (probes.iter().filter(is_slow)).map(|it| it.start.0 + WAKES_NS);
    let mut idle = Idle {
        until: slow.min().unwrap_or(u64::MAX),
        connections: HashMap::new(),
        owners: BTreeMap::new(),
        execs: (probes.iter())
            .filter_map(|it| Some((it.start.0 + it.end_ns, (it.exec?.cpu_ns / 1000) as u32)))
            .collect(),
    };
    let (mut lines, mut is_awake) = (Vec::new(), false);
    for line in tape.0.lines() {
        if let Some(text) = line.strip_prefix(r#"{"Record":""#) {
            let bytes = BASE64_STANDARD.decode(text.trim_end_matches(['"', '}']))?;
            let Some((bytes, at)) = idle.record(bytes) else {
                continue;
            };
            if at > idle.until && !std::mem::replace(&mut is_awake, true) {
                lines.push(json!({"Tier": [idle.until, true]}).to_string());
                lines.push(json!({"Idle": [idle.until, false]}).to_string());
            }
            lines.push(format!(
                r#"{{"Record":"{}"}}"#,
                BASE64_STANDARD.encode(bytes)
            ));
        } else if is_awake || !line.starts_with(r#"{"Tier""#) {
            lines.push(line.into());
        }
    }
    // The first line has the header, which starts the reducer.
    let first = [
        json!({"Tier": [0, false]}),
        json!({"Idle": [0, true]}),
        json!({"Settle": [null, idle.owners]}),
    ];
    lines.splice(1..1, first.map(|it| it.to_string()));
    Ok(Tape(lines.join("\n")))
}

fn first_advice(report: &Report) -> Option<(&str, u64)> {
    let first = report.advice.first()?;
    Some((&first.fix, first.millicores.or(first.seconds).unwrap_or(0)))
}

fn check(name: &str) -> Result<(Score, Score)> {
    let saved = Saved::read(&captures_dir(), name)?.context("it has no tape")?;
    let capture = File::open(captures_dir().join(format!("{name}.jsonl.gz")))?;
    let capture = io::read_to_string(GzDecoder::new(capture))?;
    let idle = as_if_idle(&saved.tape(&captures_dir())?, &capture)?.report()?;
    let resting = saved.replay(&captures_dir())?.report()?;
    let endings = |report: &Report| {
        let restarts = report.json["restarts"].as_array().into_iter().flatten();
        Vec::from_iter(restarts.map(|it| KEYS_OF_A_RESTART.map(|key| it[key].clone())))
    };
    ensure_eq!(endings(&idle), endings(&resting));
    let advice = [first_advice(&resting), first_advice(&idle)];
    let is_alike = match advice {
        [Some((fix, usual)), Some((other, amount))] if fix == other => {
            amount.abs_diff(usual) * 5 <= usual
        }
        [usual, other] => usual == other,
    };
    ensure_eq!(is_alike, !OTHER_ADVICE.contains(&name), "{advice:?}");
    let idle = Scored::new(saved.record, &idle.probes);
    let (before, now) = (saved.score, idle.score);
    ensure!(
        now.wrong() <= before.wrong() && (now.wrong_measured, now.miscounted()) == (0, 0),
        "a wrong answer: {:#?}",
        idle.shortfalls
    );
    ensure!(
        now.right() + 1 >= before.right() && now.right_measured + 1 >= before.right_measured,
        "more than the first failure is less certain: {:#?}",
        idle.shortfalls
    );
    Ok((before, now))
}

#[test]
fn after_a_calm_the_advice_is_alike_and_only_the_first_failure_is_less_certain() {
    let (mut scores, mut faults) = (Vec::new(), String::new());
    for scenario in scenarios::all() {
        match check(scenario.name) {
            Ok(both) => scores.push(both),
            Err(error) => faults += &format!("\n{}: {error:#}", scenario.name),
        }
    }
    let [resting, idle] = [|it: &(_, _)| it.0, |it: &(_, _)| it.1]
        .map(|side: fn(&(Score, Score)) -> Score| scores.iter().map(side).sum::<Score>());
    println!(
        "{} tapes\nresting: {resting:?}\nidle: {idle:?}",
        scores.len()
    );
    assert!(faults.is_empty(), "{faults}");
    assert!(idle.right_measured < resting.right_measured);
}
