//! Puts into words what a verdict rests on.

use super::words::{count, duration};
use crate::report::Doubt;
use crate::{
    event::{Anchor, Kind, Probe, Split, Wait},
    report::{Cause, Evidence, PortLater, ProbeReport, Rival, Rule, Whose},
    units::MS,
};

/// `None` for a probe that passed.
pub fn evidence(report: &ProbeReport) -> Option<String> {
    let evidence = report.evidence.as_deref()?;
    let probe = &evidence.probe;
    let mut sentences = vec![basis(report, evidence)];
    if let (Some((whose, limit)), Some(Cause::Throttling)) = (&evidence.limit, report.cause) {
        let whose = match whose {
            Whose::Own => "its own".into(),
            Whose::Container => "the container's".into(),
            Whose::Pod => "the pod's".into(),
            Whose::Cgroup(path) => format!("{path}'s"),
        };
        sentences.push(format!(
            "It hit {whose} limit of {:.0}m.",
            limit.millicores()
        ));
    }
    if let Some(exec) = probe.exec {
        let periods = evidence
            .limit
            .as_ref()
            .map(|(_, limit)| exec.cpu_ns as f64 / 1000.0 / limit.quota_us.max(1) as f64);
        let of_quota = periods.map_or(String::new(), |periods| {
            format!(", the quota of {periods:.1} periods")
        });
        sentences.push(format!(
            "Its processes used {} of CPU{of_quota}.",
            duration(exec.cpu_ns)
        ));
    }
    if let Some(hop) = &probe.hop {
        sentences.push(format!(
            "A sidecar passed it on to port {} after {}.",
            hop.address.port(),
            duration(hop.start_ns)
        ));
    }
    sentences.extend(
        evidence
            .holder
            .as_ref()
            .map(|holder| format!("Container {holder} held it up.")),
    );
    if probe.redirects > 0 {
        sentences.push(format!(
            "It followed {}.",
            count(probe.redirects.into(), "redirect")
        ));
    }
    if probe.kind == Some(Kind::Http)
        && report.status.is_none()
        && probe.status.is_some()
        && probe.taken_ns.is_some()
        && probe.redirects == 0
    {
        sentences.push("The headers came in time and the body did not; kubelet retries that, then discards the result.".into());
    }
    sentences.extend(evidence.port.as_ref().map(of_port));
    Some(sentences.join(" "))
}

fn basis(report: &ProbeReport, evidence: &Evidence) -> String {
    let Evidence { probe, time, .. } = evidence;
    let (throttled, total) = (duration(time.throttled_ns), duration(time.total_ns()));
    let deadline_ns = report.deadline_ns.unwrap_or(report.duration_ns);
    match evidence.rule {
        Rule::NoResult => "It had no result when watching ended.".into(),
        Rule::Refused => "The connection was refused.".into(),
        Rule::NetworkError => "The network answered the connect with an error.".into(),
        Rule::Dropped => "The pod ended the connection without a proper reply.".into(),
        Rule::BadAnswer => match (report.exit_code, probe.hop.as_ref().and_then(|hop| hop.status).or(probe.status)) {
            (Some(code), _) => format!("The command exited with code {code}."),
            (_, Some(status)) => format!("The pod answered with status {status}."),
            (None, None) => "The health service did not answer SERVING.".into(),
        },
        Rule::FullQueue => full_queue(probe, report),
        Rule::SynUnanswered if report.cause == Some(Cause::Unknown) => {
            "The SYN got no answer, and the pod's ListenOverflows could not be read.".into()
        }
        Rule::SynUnanswered => "The SYN got no answer, and the accept queue was not full: look for a firewall or a lost route.".into(),
        Rule::RepliedInTime => format!("The pod replied after {total}, in time, but the prober did not read the reply in time."),
        Rule::InTimeUnthrottled { whole: true } => format!(
            "It was throttled for {throttled} of {total}. Without that it takes {}, within the {} timeout.",
            duration(time.unthrottled_ns()),
            duration(deadline_ns),
        ),
        Rule::InTimeUnthrottled { whole: false } => format!("It was throttled for {throttled} of the {total} that could be followed."),
        Rule::BehindEarlierWork => format!(
            "It was read only after {}, of which {} were throttled.",
            duration(probe.critical_path.before_read.total_ns()),
            duration(probe.critical_path.before_read.throttled_ns),
        ),
        Rule::UpstreamTooSlow => probe.critical_path.upstream.map_or(String::new(), |upstream| {
            format!("Between its read and its reply, the server waited {} for {}.", duration(upstream.wait_ns), upstream.peer)
        }),
        Rule::LargestPart => largest_part(report, evidence) + &besides_throttling(time, deadline_ns),
    }
}

fn full_queue(probe: &Probe, report: &ProbeReport) -> String {
    let Some(overflows) = probe.overflows else {
        return String::new();
    };
    // The kernel lets in one more than the backlog.
    let queue = match overflows.waiting {
        Some(waiting @ 1..) => format!(
            ", with {waiting} waiting against a backlog of {}",
            waiting - 1
        ),
        _ => String::new(),
    };
    let throttled = match report.throttling_contributed {
        true => {
            " The thread that accepts was throttled for most of that time, so throttling filled it."
        }
        false => "",
    };
    format!(
        "The accept queue was full{queue}: ListenOverflows rose by {}.{throttled}",
        overflows.rise
    )
}

fn besides_throttling(time: &Split, deadline_ns: u64) -> String {
    match time.throttled_ns {
        ns if ns < 10 * MS => String::new(),
        ns if time.unthrottled_ns() >= deadline_ns => format!(
            " It is too slow even without its {} throttled.",
            duration(ns)
        ),
        ns => format!(" It was throttled for {}.", duration(ns)),
    }
}

fn largest_part(report: &ProbeReport, evidence: &Evidence) -> String {
    let Evidence { probe, time, .. } = evidence;
    match report.cause.unwrap_or(Cause::Unknown) {
        Cause::Blocked => blocked(evidence),
        Cause::Contention => {
            let rivals = evidence
                .rivals
                .iter()
                .filter(|(_, ns)| *ns > time.queued_ns / 10);
            let rivals: Vec<String> = rivals
                .map(|(it, ns)| format!("{} ({})", rival(it), duration(*ns)))
                .collect();
            let behind = if rivals.is_empty() {
                String::new()
            } else {
                format!(", behind {}", rivals.join(", "))
            };
            format!("It waited {} for a CPU{behind}.", duration(time.queued_ns))
        }
        Cause::SlowHandler => format!("It ran on a CPU for {}.", duration(time.running_ns)),
        Cause::Unknown => unplaced(probe, time),
        _ => "No one part took most of the time.".into(),
    }
}

fn rival(rival: &Rival) -> &str {
    match rival {
        Rival::OwnThreads => "its own other threads",
        Rival::Other(path) if path == "/" => "the root cgroup",
        Rival::Other(name) => name,
    }
}

fn blocked(evidence: &Evidence) -> String {
    let Evidence { probe, time, .. } = evidence;
    let blocked = duration(time.blocked_ns);
    if probe.critical_path.anchor == Anchor::Nobody {
        return format!("No thread accepted or read the request: the server slept for {blocked}.");
    }
    let longest = evidence
        .longest_wait
        .map(|it| (it.wait, it.peer, it.behind_lock));
    let (wait, peer, behind_lock) = longest.unwrap_or_default();
    let on = match (
        wait,
        peer.or(probe.critical_path.upstream.map(|upstream| upstream.peer)),
    ) {
        (Some(Wait::Timer), _) => " on a timer".into(),
        (Some(Wait::Socket), Some(peer)) => format!(" on a socket to {peer}"),
        (Some(Wait::Socket), None) if !probe.critical_path.interrupted => " on a socket".into(),
        (Some(Wait::Disk), _) => " on a disk".into(),
        (Some(Wait::Dns), Some(peer)) => format!(" for the DNS server {peer}"),
        (Some(Wait::Dns), None) => " for DNS".into(),
        (Some(Wait::Pipe), _) => " to write to a full pipe".into(),
        (Some(Wait::Memory), _) => " for memory".into(),
        (Some(Wait::Frozen), _) => " in a frozen cgroup".into(),
        (Some(Wait::Lock), _) => " on a lock".into(),
        (Some(Wait::Process), _) => " for a process outside the pod".into(),
        _ => String::new(),
    };
    let on = if behind_lock && !on.is_empty() {
        format!(" on a lock or queue, for a thread that waited{on}")
    } else {
        on
    };
    match probe
        .read_ns
        .filter(|ns| *ns > time.total_ns() / 2 && probe.exec.is_none())
    {
        Some(ns) => format!(
            "It was read only after {}: the server waited {blocked}{on}.",
            duration(ns)
        ),
        None => format!("It waited {blocked}{on}."),
    }
}

fn unplaced(probe: &Probe, time: &Split) -> String {
    let total = duration(time.total_ns());
    match (probe.critical_path.anchor, probe.request_ns) {
        (_, Some(ns)) if ns > probe.end_ns / 2 => {
            format!("The prober sent its request only after {}.", duration(ns))
        }
        (Anchor::Nobody, _) => format!(
            "No thread accepted or read the request in {total}, so there is none to follow."
        ),
        (Anchor::None, _) => "The connection was not seen to reach the pod's server.".into(),
        _ => format!(
            "{} of {total} could not be placed.",
            duration(time.unknown_ns)
        ),
    }
}

/// For a refused probe, once it is known whether its port was opened later.
fn of_port(port: &PortLater) -> String {
    let (stalled_ns, traced_ns) = (port.stalled_ns, port.traced_ns);
    let throttled = |stalled_ns, of_ns| {
        format!(
            " The container was throttled for {} of the {} traced",
            duration(stalled_ns),
            duration(of_ns)
        )
    };
    let Some(opened) = &port.opened else {
        let maybe = (stalled_ns > traced_ns / 2)
            .then(|| throttled(stalled_ns, traced_ns) + ", which may be what slows its start.");
        return format!(
            "The port was not opened later.{}",
            maybe.unwrap_or_default()
        );
    };
    let cpu = duration(opened.cpu_ns);
    let why = match opened.was_delayed_by_throttling() {
        true => {
            throttled(opened.stalled_ns, opened.traced_ns)
                + &format!(" while the server worked ({cpu} of CPU), which delayed that.")
        }
        false => format!(" The thread that opened it had used {cpu} of CPU."),
    };
    format!(
        "Port {} opened {} after the start.{why}",
        opened.port,
        duration(opened.after_start_ns)
    )
}

impl Doubt {
    pub fn reason(self) -> &'static str {
        match self {
            Self::SharedThread => "its thread also ran other work, which can hide a wait",
            Self::LostRecords => "records were lost meanwhile",
            Self::IncompletePath => "the path could not be followed to a finished reply",
            Self::CloseCall => "it was too near the deadline to be sure",
            Self::EarlierWork => "it waited behind work that throttling may have piled up",
            Self::AssumedDeadline => "the timeout was assumed, not seen",
            Self::SharedCounter => "other servers share the overflow counter",
        }
    }
}

impl ProbeReport {
    /// Such as "failure 2 of 3", where the threshold is known.
    pub fn streak(&self) -> Option<String> {
        let (count, threshold) = (self.failures_in_a_row, self.failure_threshold?);
        (1..=threshold)
            .contains(&count)
            .then(|| format!("failure {count} of {threshold}"))
    }
}
