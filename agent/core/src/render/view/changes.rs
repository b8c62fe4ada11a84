//! Each piece of advice and each experiment, in words.

use super::{risk, runtime, start, verdict::wait};
use crate::{
    escape::shell_word,
    event::{Reach, Wait},
    render::words::{count, duration, percent},
    report::*,
};

pub const ASSUMPTIONS: &str = "Each path is replayed with the same work and waits, and the rest of the container takes \
    the same share of the quota. A throttled container's true demand is only a lower bound, and what it \
    would have done after a kill was not recorded.";

pub fn sentences(advice: &Advice) -> String {
    let probe = advice.probe.as_deref().unwrap_or_default();
    let seconds = advice.seconds.unwrap_or(0);
    match &advice.grounds {
        Grounds::Startup(grounds) => start::startup_probe(grounds, seconds),
        Grounds::Timeout(grounds) => timeout(grounds, probe, seconds),
        Grounds::Limit(grounds) => limit(advice, grounds),
        Grounds::Request { had, factor } => request(advice, *had, *factor),
        Grounds::Runtime(grounds) => runtime::runtime(advice, grounds),
        Grounds::Parallelism(grounds) => runtime::parallelism(advice, grounds),
        Grounds::CallsADependency {
            peer,
            certainty,
            surely_liveness,
        } => {
            let waits = match certainty {
                Certainty::Measured => "waited",
                Certainty::Suspected => "seems to have waited",
            };
            let give = match surely_liveness {
                true => "Give liveness",
                false => "If it is a liveness probe, give it",
            };
            format!(
                "{probe} {waits} for {peer}. {give} an endpoint that depends on nothing outside the process: a restart \
                 cannot mend a dependency, and a slow one restarts every replica at once."
            )
        }
        Grounds::SharesAnEndpoint {
            endpoint,
            patience_s,
        } => format!(
            "Liveness and readiness share {endpoint}, so what should only take the pod out of service restarts it \
             after {patience_s} s. Give liveness a cheaper endpoint, or a higher failureThreshold."
        ),
        Grounds::ExecsSpendTheQuota {
            exec_ns,
            usage_ns,
            each_ns,
            is_least,
            listens,
        } => {
            let cheaper = match (advice.port, listens) {
                (Some(port), _) => {
                    &format!("a tcpSocket probe of port {port}, which starts no process")
                }
                (None, true) => "a tcpSocket probe of the server's port, which starts no process",
                (None, false) => "an httpGet, or a test of a file that the program keeps fresh",
            };
            format!(
                "Replace {probe} by {cheaper}. A run takes {}{} of CPU, and execs used {} of the container's.",
                if *is_least { "at least " } else { "" },
                duration(*each_ns),
                percent(*exec_ns.min(usage_ns), *usage_ns)
            )
        }
        Grounds::WrongAddress { port } => format!(
            "Have the server listen on 0.0.0.0, if it listens on localhost: it opened port {port}, and yet every probe of the pod's address was refused."
        ),
        Grounds::NotAccepting => format!(
            "Raise the server's own limit on connections or workers, or close idle connections sooner: it seems to have left {probe} waiting for a free place."
        ),
        Grounds::WrongPort { asked, opened } => format!(
            "Check the probe's port: the container opened {opened}, and was never seen to open {asked}."
        ),
        Grounds::Queue(waited, certainty) => queue(probe, waited.as_ref(), *certainty),
        Grounds::Wait(waited) => mend_a_wait(probe, waited),
    }
}

fn queue(probe: &str, waited: Option<&WaitedFor>, certainty: Certainty) -> String {
    let (queued, limit) = match certainty {
        Certainty::Measured => ("queued", " A higher CPU limit does not mend this."),
        Certainty::Suspected => ("seems to have queued", ""),
    };
    let (doing, remedy) = match waited {
        Some(waited) => (
            &*format!("waited {}", wait(waited)),
            "Add workers, or shorten that wait",
        ),
        None => (
            "were running",
            "Add replicas, or workers if the node has CPUs to spare",
        ),
    };
    format!(
        "{probe} {queued} behind other requests that {doing}. {remedy}, or answer probes on a \
         separate port with a thread of its own.{limit}"
    )
}

fn mend_a_wait(probe: &str, waited: &WaitedFor) -> String {
    let remedy = match waited.kind {
        Wait::Memory => {
            "Raise limits.memory: the container is reclaiming pages and reading them in again."
        }
        Wait::Pipe => {
            "Find out why its reader has stalled. For standard output that is the container runtime's log, so check the node's disk, and log less."
        }
        Wait::Dns => {
            "Check that server and the way to it for lost queries. A node-local DNS cache, or a shorter timeout in the pod's dnsConfig, makes a loss cost less."
        }
        Wait::Frozen => {
            "Find what froze it, such as a checkpoint, a backup or the runtime as it updates the container's resources."
        }
        _ => "Check the latency of its volume, or keep the health check off the disk.",
    };
    format!("{probe} waited {}. {remedy}", wait(waited))
}

fn timeout(grounds: &TimeoutGrounds, title: &str, seconds: u64) -> String {
    let setting = match grounds.other_client {
        true => "the client's timeout",
        false => "timeoutSeconds",
    };
    let mut text = format!(
        "As a stopgap, set {setting} of {title} to {seconds}. Its slowest reply came after {}; this adds a margin of {MARGIN}%.",
        duration(grounds.slowest_ns)
    );
    if let unanswered @ 1.. = grounds.unanswered {
        text += &format!(" No reply was seen to {unanswered} more, which may need longer.");
    }
    text + match grounds.throttled {
        true => " The stalls remain, and real requests still wait through them.",
        false => " The handler stays as slow as it is.",
    }
}

/// The first sentence of the advice on a limit.
pub fn raise(advice: &Advice, grounds: &LimitGrounds) -> String {
    let setting = match grounds.level {
        Level::Own if grounds.in_a_pod => "limits.cpu",
        Level::Own => "the CPU limit",
        Level::Pod => "the pod's own limits.cpu",
        Level::Above | Level::Below => &format!("the limit of {}", grounds.path),
    };
    let start = match advice.starting_point {
        true => ", as a starting point, and trace again",
        false => "",
    };
    let (had, millicores) = (grounds.had, advice.millicores.unwrap_or(0));
    format!("Raise {setting} from {had}m to {millicores}m{start}.")
}

fn limit(advice: &Advice, grounds: &LimitGrounds) -> String {
    let least = grounds.least;
    let basis = match grounds.basis {
        Basis::Replay => format!(
            "In a replay, the {} would have passed from {least}m; this adds a margin of {MARGIN}%.",
            count(advice.mends, "throttled probe"),
        ),
        Basis::Arrivals(Growth {
            ratio,
            is_least: true,
        }) => format!(
            "Its queue is growing: requests come at least {ratio:.1} times as fast as it serves them."
        ),
        Basis::Arrivals(Growth { ratio, .. }) => format!(
            "Its queue is growing: requests come about {ratio:.1} times as fast as it serves them, so they \
             need {least}m; this adds a margin of {MARGIN}%."
        ),
        Basis::Need { needed_ns, got_ns } => format!(
            "The exec needed {} when it last passed, and now gets {} in its time, so it needs {least}m; this adds a margin of {MARGIN}%.",
            duration(needed_ns),
            duration(got_ns),
        ),
        Basis::Start(start, allowed_ns) if start.finished => format!(
            "Its start fits into {} from {least}m; this adds a margin of {MARGIN}%.",
            duration(allowed_ns),
        ),
        Basis::Start(..) => {
            "No start was seen to finish, so how much it needs is not known.".into()
        }
        Basis::Threads(threads) => format!(
            "That is more than its {} can use, so if it is not enough, add workers or replicas.",
            count(threads, "busy thread")
        ),
        Basis::Tried => "It passed there when tried.".into(),
        Basis::Helped => {
            "A higher limit helped when it was tried, and this one is an estimate.".into()
        }
        Basis::Replica => {
            format!("It needs about {least}m, and another pod of the workload already has more.")
        }
        Basis::Guess => {
            "No probe was followed to its reply, so how much they need is not known.".into()
        }
    };
    let mut text = format!("{} {basis}", raise(advice, grounds));
    if advice.floor {
        text += " It takes all the CPU that it is given, so this is a floor. It passes the probes, but may \
                 leave real requests slow; `try --requests PORT --goal p99=TIME` sizes it for them.";
    }
    if grounds.own_limit_too {
        text += " Raise the container's own limit as far.";
    }
    text += match (grounds.guaranteed, grounds.in_a_pod) {
        (true, _) => {
            " Raise requests.cpu with it, to stay Guaranteed. Or remove the limit and keep the request: \
             that ends all throttling, and makes the pod Burstable, which is evicted sooner."
        }
        (_, true) => {
            " Or remove the limit and keep the request: that ends all throttling, and a Burstable pod \
             stays Burstable."
        }
        _ => " Or remove the limit, which ends all throttling.",
    };
    if let others @ 1.. = grounds.others {
        text += &format!(
            " That leaves {} with another cause.",
            count(others, "failure")
        );
    }
    text
}

fn request(advice: &Advice, had: Option<u64>, factor: Option<u64>) -> String {
    let by = match (had, advice.millicores, factor) {
        (Some(had), Some(millicores), _) => format!(" from {had}m to {millicores}m"),
        (None, Some(least), Some(factor)) => {
            format!(" about {factor}-fold, and to {least}m at least")
        }
        (None, Some(least), None) => format!(" to {least}m at least"),
        (_, None, _) => String::new(),
    };
    let mut text = format!(
        "Raise requests.cpu{by}, or move the pod or its neighbours. The request is its weight when CPUs are short."
    );
    if advice.starting_point {
        text += " This is a starting point: trace again with it.";
    } else if factor.is_some() {
        text += &format!(" This assumes the same neighbours, and adds a margin of {MARGIN}%.");
    }
    if (advice.edits.iter()).any(|edit| matches!(edit, Edit::Limit(_))) {
        text += " The limit must rise with it.";
    }
    text
}

pub fn proposal(proposal: &Proposal) -> String {
    let how = match try_commands(proposal, &Reach::default()).len() {
        1 => "",
        _ => ", from where kubectl works or on the node",
    };
    format!(
        "To settle whether throttling caused {}, raise the limit for a few minutes and compare. \
         This does it and puts the limit back{how}:",
        count(proposal.failures, "failure"),
    )
}

/// The plugin's command, where a resize can do it, and then the one for the node.
pub fn try_commands(proposal: &Proposal, reach: &Reach) -> Vec<String> {
    let (names, (level, path)) = (&proposal.names, &proposal.level);
    let plugin = || {
        let [namespace, pod, container] = [&names.namespace, &names.pod, &names.container]
            .map(|it| it.as_deref().map(shell_word));
        Some(format!(
            "kubectl throttletrace try {} -n {} -c {}{}",
            pod?,
            namespace?,
            container?,
            reach.plugin_flags()
        ))
    };
    let target = match level {
        Level::Own | Level::Pod if names.pod.is_some() && names.container.is_some() => {
            label(names, path)
        }
        _ => path.clone(),
    };
    let on_the_node = format!("sudo throttletrace try --cgroup {}", shell_word(&target));
    Vec::from_iter(
        plugin()
            .filter(|_| *level == Level::Own)
            .into_iter()
            .chain([on_the_node]),
    )
}

fn why_none(report: &Report) -> String {
    let tally = &report.summary;
    let throttled = report.cgroups.iter().any(|cgroup| cgroup.stalled_ns > 0);
    let slowest = (report.cgroups.iter())
        .map(|cgroup| cgroup.probe_histogram.max_ns)
        .max();
    let slowest = duration(slowest.unwrap_or(0));
    match (tally.decided(), tally.failed) {
        _ if report
            .experiment
            .as_ref()
            .is_some_and(|it| it.result == Cure::Inconclusive) =>
        {
            "the experiment did not settle it".into()
        }
        (0, _) => {
            "with no probe to judge by, it is unknown whether anything needs to change".into()
        }
        (_, 0) if let Some(it) = Container::all(report).iter().find_map(Container::risk) => {
            format!(
                "no probe failed, but a container is at risk: {}",
                risk::figures(&it)
            )
        }
        (_, 0) if throttled => {
            format!("the throttling was harmless to the probes, whose slowest took {slowest}")
        }
        (_, 0) => "no probe failed".into(),
        _ if !report.experiments.is_empty() => {
            "the cause is not certain, and a trial of a higher limit will settle it".into()
        }
        _ => {
            let commonest = tally.causes.iter().max_by_key(|(_, count)| **count);
            let cause = match report.experiment.as_ref().map(|it| it.conclusion) {
                Some(Conclusion::FailsUnthrottled(culprit)) => culprit.map(|it| it.cause),
                _ => commonest.map(|(cause, _)| *cause),
            };
            let next = next_step(cause.unwrap_or(Cause::Unknown));
            format!("no limit or probe setting is known to mend these failures. Next, {next}")
        }
    }
}

pub fn next_step(cause: Cause) -> &'static str {
    match cause {
        Cause::AppError => "read the application's log from the time of these probes",
        Cause::Unreachable => {
            "check the network policies, firewall and routes between the node and the pod"
        }
        Cause::NotListening => "read the container's log, to see why its port was closed",
        Cause::Backlog => {
            "find out what keeps the server from accepting, and add workers or a longer backlog"
        }
        Cause::SlowHandler => {
            "profile the health check, or give the probe an endpoint that does less"
        }
        Cause::Blocked => {
            "find out what the health check waits for, or give the probe an endpoint that does not wait"
        }
        Cause::Contention => {
            "run fewer busy threads in the container, or move it to a node with more CPUs"
        }
        Cause::Throttling => "trace the whole pod, to find the limit that holds it back",
        Cause::Overloaded | Cause::Mixed | Cause::Unknown => {
            "trace again with a longer timeoutSeconds, so that the probes can be followed to their replies"
        }
    }
}

pub fn no_advice_because(report: &Report) -> Option<String> {
    report.advice.is_empty().then(|| why_none(report))
}
