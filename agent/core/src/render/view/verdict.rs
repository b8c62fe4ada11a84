//! Puts into words what a verdict rests on.

use super::start;
use crate::{
    event::{Anchor, Ending, Kind, Probe, Split, Wait, Work},
    render::words::{count, duration, percent, range},
    report::{
        Cause, Certainty, Doubt, Evidence, ProbeReport, Rival, Rule, WaitedFor, Whose, WithoutLimit,
    },
    thresholds::MARGIN_PERCENT,
    units::MS,
};

/// `None` for a probe that passed.
pub fn evidence(report: &ProbeReport) -> Option<String> {
    let evidence = report.evidence.as_deref()?;
    let probe = &evidence.probe;
    let gave_up = (report.own_deadline_ns.zip(report.exit_code)).map(|(ns, code)| {
        format!(
            "The command gave up after {}, and exited with code {code}.",
            duration(ns)
        )
    });
    let asked = (probe.critical_path.asked)
        .map(|peer| format!("It was waiting for the pod's own server at {peer}."));
    let mut sentences = Vec::from_iter(gave_up.into_iter().chain(asked));
    sentences.push(basis(report, evidence));
    // A start is held back by all its stalls, and not by those at the moment of a probe.
    let limit = evidence.limit.as_ref().filter(|_| evidence.start.is_none());
    if let (Some((whose, limit)), Some(Cause::Throttling)) = (limit, report.root_cause()) {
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
    if report.stolen_ns > MARGIN_PERCENT.of(report.time.total_ns) {
        sentences.push(format!(
            "The hypervisor took {} of its path of {}.",
            duration(report.stolen_ns),
            duration(report.time.total_ns)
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
    if probe.is_diverted() {
        sentences.push(
            "NAT diverted it to a proxy in the pod, beyond which it cannot be told from other work."
                .into(),
        );
    } else if let Some(hop) = &probe.hop {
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
    sentences.extend(start::evidence(evidence));
    Some(sentences.join(" "))
}

/// Why its verdict is only suspected, or is open.
pub fn doubts(probe: &ProbeReport) -> Option<String> {
    let is_open = (probe.evidence.as_ref()).is_some_and(|it| it.rule == Rule::CannotTell);
    let is_guess = probe.certainty == Certainty::Suspected && probe.root_cause()? != Cause::Unknown;
    let reasons = Vec::from_iter(probe.doubts.iter().copied().map(Doubt::reason));
    ((is_open || is_guess) && !reasons.is_empty())
        .then(|| format!("Not certain, because {}.", reasons.join(", and ")))
}

/// The time that its evidence speaks of, which leaves out what the prober's timer did not count.
pub fn timed(probe: &ProbeReport) -> Split {
    (probe.evidence.as_ref()).map_or(probe.time.split, |it| it.time(|_| true))
}

fn basis(report: &ProbeReport, evidence: &Evidence) -> String {
    let (probe, time) = (&evidence.probe, &evidence.time(|_| true));
    let (throttled, total) = (duration(time.throttled_ns), duration(time.total_ns()));
    let deadline = duration(report.allowed_ns());
    let no_limit = report
        .without_limit
        .filter(says_something)
        .map_or(String::new(), |it| {
            format!(" With no limit: {}.", interval(it))
        });
    match evidence.rule {
        Rule::NoResult if probe.ending == Ending::Answered => format!(
            "The pod last wrote after {}, and the prober read that after {}, so it may have counted a timeout.",
            duration(probe.end_ns),
            duration(probe.taken_ns.unwrap_or(probe.end_ns)),
        ),
        Rule::NoResult => "It had no result when watching ended.".into(),
        Rule::Refused => "The connection was refused.".into(),
        Rule::NetworkError => "The network answered the connect with an error.".into(),
        Rule::Dropped => "The pod ended the connection without a proper reply.".into(),
        Rule::BadAnswer => match (report.exit_code, probe.hop.as_ref().and_then(|hop| hop.status).or(probe.status)) {
            (Some(code), _) if report.throttling_contributed && evidence.start.is_none() => format!(
                "The command exited with code {code}, after being throttled for {throttled}. It may have a deadline of its own."
            ),
            (Some(code), _) => format!("The command exited with code {code}."),
            (_, Some(status)) if report.throttling_contributed => format!(
                "The pod answered with status {status}, after being throttled for {} of its time. It may have a deadline of its own.",
                percent(time.throttled_ns, time.seen_ns()),
            ),
            (_, Some(status)) => format!("The pod answered with status {status}."),
            (None, None) => "The health service did not answer SERVING.".into(),
        },
        Rule::GatewayError => format!(
            "The answer was status {}, which a proxy gives when the application does not listen or reply. The proxy's log says which.",
            probe.status.unwrap_or_default()
        ),
        Rule::FullQueue => full_queue(probe, report),
        Rule::SynUnanswered if report.cause == Some(Cause::Unknown) => {
            "The SYN got no answer, and the pod's ListenOverflows could not be read.".into()
        }
        Rule::SynUnanswered => "The SYN got no answer, and the accept queue was not full: look for a firewall or a lost route.".into(),
        Rule::RepliedInTime => format!("The pod replied after {total}, in time, but the prober did not read the reply in time."),
        Rule::RedirectLoop => "It was redirected too often: kubelet gives up at the tenth request.".into(),
        Rule::InTimeUnthrottled => format!("It was throttled for {throttled} of {total}.{no_limit} The timeout is {deadline}."),
        Rule::NotAccepting => format!(
            "The server went round its loop {} and accepted no connection. It may be at a limit of its own, such as a most for connections.",
            count(probe.critical_path.turns.unwrap_or(0).into(), "time"),
        ),
        Rule::GoodReply | Rule::PassedBefore | Rule::QueueMoved | Rule::CrowdedOut | Rule::StillAtWork => starved(report, evidence) + &no_limit,
        Rule::UpstreamTooSlow => report.waited_for.map_or(String::new(), |it| {
            format!("Just after it read the probe, the server began a wait of {} {}.", duration(it.len_ns), wait(&it))
        }),
        Rule::Overtaken => format!(
            "The server read it, and then answered {} first, so its handler was waiting for something.",
            count(probe.critical_path.overtaken.into(), "later request"),
        ),
        Rule::LargestPart if time.throttled_ns < 10 * MS => largest_part(report, evidence),
        Rule::LargestPart => format!("{} It was throttled for {throttled}.{no_limit}", largest_part(report, evidence)),
        Rule::CannotTell if time.unknown_ns == time.total_ns() => unplaced(probe, time),
        Rule::CannotTell => what_was_seen(evidence) + &no_limit,
    }
}

fn starved(report: &ProbeReport, evidence: &Evidence) -> String {
    let time = evidence.time(|_| true);
    let (throttled, seen) = (duration(time.throttled_ns), duration(time.seen_ns()));
    let stalled = match report.queued_behind_requests {
        true => format!(
            "It waited for its turn behind other requests, and was throttled for {throttled} of {seen}."
        ),
        false => format!("It was throttled for {throttled} of the {seen} that could be followed."),
    };
    match (evidence.rule, evidence.needed_ns) {
        (Rule::PassedBefore, Some(ns)) => {
            format!(
                "{stalled} For its last good reply, it needed {}.",
                duration(ns)
            )
        }
        (Rule::CrowdedOut, _) => format!("{stalled} Other work took nearly all of the quota."),
        (Rule::StillAtWork, _) => format!("{stalled} It was still at work when it was killed."),
        (Rule::QueueMoved, _) => {
            let served = evidence.probe.critical_path.served_ahead;
            format!("{stalled} The server answered {served} of them meanwhile.")
        }
        _ if report.kind == Kind::Exec => format!("{stalled} The server answered in the end."),
        _ => format!("{stalled} A good reply came in the end."),
    }
}

pub fn says_something(interval: &WithoutLimit) -> bool {
    interval.most_ns.is_some() || interval.least_ns >= 10 * MS
}

pub fn interval(interval: WithoutLimit) -> String {
    match interval.most_ns {
        Some(most_ns) => range(interval.least_ns, most_ns),
        None => format!("at least {}", duration(interval.least_ns)),
    }
}

fn what_was_seen(evidence: &Evidence) -> String {
    let (time, path) = (evidence.time(|_| true), &evidence.probe.critical_path);
    let parts = [
        (time.throttled_ns, "throttled"),
        (time.queued_ns, "queued for a CPU"),
        (time.running_ns, "running"),
        (time.blocked_ns, "blocked"),
        (time.unknown_ns, "not seen"),
    ];
    let parts = parts
        .into_iter()
        .filter(|(ns, _)| *ns > time.total_ns() / 50);
    let parts = Vec::from_iter(parts.map(|(ns, state)| format!("{} {state}", duration(ns))));
    let ending = match path.anchor {
        Anchor::Reply if path.interrupted || evidence.probe.has_bad_reply() => {
            " The reply came after the prober had gone, and the work may have been cut short."
        }
        Anchor::Reply => "",
        Anchor::Answer => " The server answered in the end.",
        _ => " No reply was seen.",
    };
    format!(
        "Its path of {} was {}.{ending}",
        duration(time.total_ns()),
        parts.join(", ")
    )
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

fn largest_part(report: &ProbeReport, evidence: &Evidence) -> String {
    let time = evidence.time(|_| true);
    match report.root_cause().unwrap_or(Cause::Unknown) {
        Cause::Blocked => blocked(report, evidence),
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
        Cause::Overloaded => format!(
            "It waited for its turn behind other requests, which ran for {}.",
            duration(evidence.time(|work| work == Work::Ahead).running_ns)
        ),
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

/// What follows "waited".
pub fn wait(waited: &WaitedFor) -> String {
    match (waited.kind, waited.peer) {
        (Wait::Dns, Some(peer)) => return format!("for the DNS server {peer}"),
        (_, Some(peer)) => return format!("on a socket to {peer}"),
        (Wait::Timer, _) => "on a timer",
        (Wait::Socket, _) => "on a socket",
        (Wait::Disk, _) => "on a disk",
        (Wait::Dns, _) => "for DNS",
        (Wait::Pipe, _) => "to write to a full pipe, such as its log",
        (Wait::Memory, _) => "for memory, in reclaim and page faults",
        (Wait::Frozen, _) => "in a frozen cgroup",
        (Wait::Lock, _) => "on a lock",
        (Wait::Process, _) => "for a process outside the pod",
        (Wait::Other, _) => "in the kernel",
    }
    .into()
}

fn blocked(report: &ProbeReport, evidence: &Evidence) -> String {
    let blocked = duration(evidence.time(|_| true).blocked_ns);
    let Some(waited) = report.waited_for else {
        return match evidence.probe.critical_path.anchor {
            Anchor::Nobody => {
                format!("No thread accepted or read the request: the server slept for {blocked}.")
            }
            _ => format!("It waited {blocked}, and nothing was seen to end that wait."),
        };
    };
    let (long, on) = (duration(waited.len_ns), wait(&waited));
    if report.queued_behind_requests {
        format!("It queued behind other requests, which waited {long} {on}.")
    } else if waited.behind_lock {
        format!("It waited {long} on a lock or queue, for a thread that waited {on}.")
    } else {
        format!("It waited {long} {on}.")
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

impl Doubt {
    pub fn reason(self) -> &'static str {
        match self {
            Self::SharedThread => "its thread also ran other work, which can hide a wait",
            Self::NotSampled => "it was not among the late probes that were followed in full",
            Self::RecorderIdle => "it came after a calm, so its first part was not followed",
            Self::LostRecords => "records were lost meanwhile",
            Self::IncompletePath => "the path could not be followed to a finished reply",
            Self::CloseCall => "it was too near the deadline to be sure",
            Self::EarlierWork => "it waited behind work that throttling may have piled up",
            Self::AssumedDeadline => "the timeout was assumed, not seen",
            Self::SharedCounter => "other servers share the overflow counter",
            Self::CutShort => "the handler may have stopped before its work was done",
            Self::WallClock => {
                "the work kept reading the clock, and may last until a set time under any limit"
            }
            Self::StolenTime => "the hypervisor took much of its time on a CPU",
            Self::CpuQueue => "with no limit it may be queued for a CPU as long, or hardly at all",
            Self::UnfinishedStart => "the start was not seen to finish",
            Self::StartsWork => "with no limit it may not have been up by then either",
            Self::OpenWait => "it may have been waiting for work that was throttled",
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
