//! Each piece of advice and each experiment, in words.

use serde_json::json;

use super::words::{count, duration, percent};
use crate::{escape::shell_word, report::*};

pub const ASSUMPTIONS: &str = "Each path is replayed with the same work and waits, and the rest of the container takes \
    the same share of the quota. A throttled container's true demand is only a lower bound, and what it \
    would have done after a kill was not recorded.";

pub fn sentences(advice: &Advice) -> String {
    let probe = advice.probe.as_deref().unwrap_or_default();
    let (millicores, seconds) = (advice.millicores.unwrap_or(0), advice.seconds.unwrap_or(0));
    match &advice.grounds {
        Grounds::Startup(grounds) => startup(grounds, seconds),
        Grounds::Timeout(grounds) => timeout(grounds, probe, seconds),
        Grounds::Limit(grounds) => limit(grounds, millicores),
        Grounds::Request { had, factor } => request(advice, *had, *factor),
        Grounds::Parallelism(grounds) => parallelism(grounds),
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
        Grounds::ExecsSpendTheQuota { exec_ns, usage_ns } => format!(
            "Exec probes used {} of the container's CPU. An httpGet, tcpSocket or grpc probe starts no process.",
            percent(*exec_ns.min(usage_ns), *usage_ns)
        ),
        Grounds::WrongPort { asked, opened } => format!(
            "Check the probe's port: the container opened {opened}, and was never seen to open {asked}."
        ),
    }
}

fn startup(grounds: &StartupGrounds, seconds: u64) -> String {
    let action = match (grounds.has_one, grounds.surely_liveness) {
        (true, _) => "Let the startupProbe allow",
        (false, true) => "Add a startupProbe that allows",
        (false, false) => "If this is a liveness probe, add a startupProbe that allows",
    };
    let took = duration(grounds.took_ns);
    let basis = match grounds.ended {
        true => format!("Start-up took {took}, and this allows at least twice that."),
        false => format!(
            "The port was still closed {took} after the start, so this is a guess: trace again to size it."
        ),
    };
    let (period_s, threshold) = (grounds.period_s, grounds.threshold);
    let mut text = format!(
        "{action} {seconds} s: periodSeconds {period_s}, failureThreshold {threshold}. {basis}"
    );
    if let Some(share) = grounds.stalled_ns.map(|(part, all)| percent(part, all)) {
        text +=
            &format!(" It was throttled for {share} of that, so a higher limit may shorten it.");
    }
    text
}

fn timeout(grounds: &TimeoutGrounds, title: &str, seconds: u64) -> String {
    let setting = match grounds.other_client {
        true => "the client's timeout",
        false => "timeoutSeconds",
    };
    let mut text = format!(
        "Set {setting} of {title} to {seconds}. Its slowest reply came after {}; this adds a margin of {MARGIN}%.",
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

fn limit(grounds: &LimitGrounds, millicores: u64) -> String {
    let LimitGrounds { had, least, .. } = grounds;
    let setting = match grounds.level {
        Level::Own if grounds.in_a_pod => "limits.cpu",
        Level::Own => "the CPU limit",
        Level::Pod => "the pod's own limits.cpu",
        Level::Above | Level::Below => &format!("the limit of {}", grounds.path),
    };
    let mut text = format!(
        "Raise {setting} from {had}m to {millicores}m. In a replay, the {} would have passed from {least}m; \
         this adds a margin of {MARGIN}%.",
        count(grounds.mended, "throttled probe"),
    );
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
    let by = match (had.zip(advice.millicores), factor) {
        (Some((had, millicores)), _) => format!(" from {had}m to {millicores}m"),
        (None, Some(factor)) => format!(" about {factor}-fold"),
        (None, None) => String::new(),
    };
    let mut text = format!(
        "Raise requests.cpu{by}, or move the pod or its neighbours. The request is its weight when CPUs are short."
    );
    if factor.is_some() {
        text += &format!(" This assumes the same neighbours, and adds a margin of {MARGIN}%.");
    }
    if (advice.edits.iter()).any(|edit| matches!(edit, Edit::Limit(_))) {
        text += " The limit must rise with it.";
    }
    text
}

fn parallelism(grounds: &ParallelismGrounds) -> String {
    let ParallelismGrounds {
        threads,
        processes,
        cores,
        ..
    } = *grounds;
    let setting = match grounds.runtime {
        _ if processes > cores => format!("Set its worker count to {cores}"),
        Some(Runtime::Go) => format!("Set GOMAXPROCS={}", cores.max(2)),
        Some(Runtime::Jvm) if grounds.has_runtime_work => {
            format!("Set -XX:ActiveProcessorCount={cores}, which sizes its GC and JIT threads")
        }
        Some(Runtime::Jvm) => {
            format!("Set -XX:ActiveProcessorCount={cores}, and size its pools by that")
        }
        Some(Runtime::Dotnet) => format!("Set DOTNET_PROCESSOR_COUNT={cores}"),
        Some(Runtime::Node) => format!("Set UV_THREADPOOL_SIZE and --v8-pool-size to {cores}"),
        Some(Runtime::Tokio) => format!("Set TOKIO_WORKER_THREADS={cores}"),
        None => format!("Run no more than {cores} at once"),
    };
    let unsure = match grounds.certainty {
        Certainty::Measured => "",
        Certainty::Suspected => " Whether that mends the probes is not known.",
    };
    let busy = match processes > cores {
        true => format!("{processes} busy processes"),
        false => format!("{threads} busy threads"),
    };
    format!(
        "{} runs {busy} on a limit that fits {}. {setting}. That adds no CPU, but makes the quota \
         last longer in each period.{unsure}",
        grounds.process,
        count(cores, "core")
    )
}

pub fn experiment(trial: &Experiment) -> String {
    let whose = match &trial.level {
        (Level::Own, _) => "the limit",
        (Level::Pod, _) => "the pod's limit",
        (_, path) => &format!("the limit of {path}"),
    };
    format!(
        "To settle whether throttling caused {}, trace again and raise {whose} to {}m \
         meanwhile. The report then compares the probes before and after.",
        count(trial.failures, "failure"),
        trial.millicores
    )
}

/// `None` where the limit is not a named container's.
pub fn resize_command(trial: &Experiment) -> Option<String> {
    let names = (trial.level.0 == Level::Own).then_some(&trial.names)?;
    let cpu = json!({ "cpu": format!("{}m", trial.millicores) });
    let mut resources = json!({ "limits": cpu });
    // A resize may not change the QoS class.
    if trial.guaranteed {
        resources["requests"] = cpu;
    }
    let container = json!({ "name": names.container.as_ref()?, "resources": resources });
    Some(format!(
        "kubectl patch pod {} -n {} --subresource resize -p {}",
        shell_word(names.pod.as_ref()?),
        shell_word(names.namespace.as_ref()?),
        shell_word(&json!({ "spec": { "containers": [container] } }).to_string()),
    ))
}

fn why_none(report: &Report) -> String {
    let tally = &report.summary;
    let throttled = report.cgroups.iter().any(|cgroup| cgroup.stalled_ns > 0);
    let slowest = (report.cgroups.iter())
        .map(|cgroup| cgroup.probe_histogram.max_ns)
        .max();
    let slowest = duration(slowest.unwrap_or(0));
    match (tally.probes - tally.undecided, tally.failed) {
        (0, _) => {
            "with no probe to judge by, it is unknown whether anything needs to change".into()
        }
        (_, 0) if throttled && tally.near_misses > 0 => format!(
            "no probe failed, but the slowest took {slowest}, so there is little room for more load"
        ),
        (_, 0) if throttled => {
            format!("the throttling was harmless to the probes, whose slowest took {slowest}")
        }
        (_, 0) => "no probe failed".into(),
        _ if !report.experiments.is_empty() => "the cause is only suspected".into(),
        _ => {
            "the evidence points to no limit or probe setting that would mend these failures".into()
        }
    }
}

pub fn no_advice_because(report: &Report) -> Option<String> {
    report.advice.is_empty().then(|| why_none(report))
}
