//! A container's start, in words: what it needs, and what to give it.

use crate::{
    render::words::{duration, percent},
    report::{Evidence, Needs, Rule, StartupGrounds},
};

fn cpu_and_waiting(start: Needs) -> String {
    let [cpu, waiting] = [start.cpu_ns, start.waiting_ns].map(duration);
    match start.waiting_ns {
        0 => format!("{cpu} of CPU and no waiting"),
        _ => format!("{cpu} of CPU and {waiting} of waiting"),
    }
}

pub fn needs(start: Needs) -> String {
    let (both, took) = (cpu_and_waiting(start), duration(start.takes_ns));
    let millicores = start.millicores;
    match start.finished {
        true => format!("Its start needs {both}, which takes {took} at {millicores}m."),
        false => format!(
            "Its start was never seen to finish: it needs more than {both}, which took {took} at {millicores}m."
        ),
    }
}

pub fn startup_probe(grounds: &StartupGrounds, seconds: u64) -> String {
    let action = match (grounds.has_one, grounds.surely_liveness) {
        (true, _) => "Let the startupProbe allow",
        (false, true) => "Add a startupProbe that allows",
        (false, false) => "If this is a liveness probe, add a startupProbe that allows",
    };
    let took = duration(grounds.took_ns);
    let basis = match (grounds.slowed, grounds.ended) {
        (Some((start, had)), _) => needs(start.needs(had)),
        (None, true) => format!("Start-up took {took}."),
        (None, false) => format!("It was still not up {took} after its start."),
    };
    let now = match grounds.allowance {
        Some((ns, false)) => format!(" Its probes allow {}.", duration(ns)),
        Some((ns, true)) => format!(" A failureThreshold of 3 would allow {}.", duration(ns)),
        None => String::new(),
    };
    let guess = if grounds.ended { "" } else { ", as a guess" };
    let (period_s, threshold) = (grounds.period_s, grounds.threshold);
    format!(
        "{action} {seconds} s{guess}: periodSeconds {period_s}, failureThreshold {threshold}. {basis}{now}"
    )
}

/// For a probe that was refused, or that failed before its container was up.
pub fn evidence(evidence: &Evidence) -> Option<String> {
    let port = match &evidence.opened {
        Some(it) => Some(format!(
            "Port {} opened {} after the start.",
            it.port,
            duration(it.after_start_ns)
        )),
        None if evidence.start.is_some_and(|it| it.slowed_by_throttling) => None,
        None => (evidence.rule == Rule::Refused).then(|| "The port was not opened later.".into()),
    };
    let start = evidence.start.filter(|it| it.stalled_ns > 0).map(|it| {
        let (took, held) = (duration(it.took_ns), percent(it.held_back_ns, it.took_ns));
        match (it.slowed_by_throttling, it.finished) {
            (true, true) => format!("Throttling held its start back for {held} of {took}."),
            (true, false) => format!("It was still starting after {took}, held back by throttling for {held} of that."),
            (false, _) => format!("Its container was throttled for {}, but its start was not seen to be at work to the end.", duration(it.stalled_ns)),
        }
    });
    let sentences = Vec::from_iter(port.into_iter().chain(start));
    (!sentences.is_empty()).then(|| sentences.join(" "))
}
