//! Compares an endpoint's probes under different limits: the experiment that settles a suspicion.

use std::{collections::BTreeMap, net::SocketAddr};

use crate::{
    event::Limit,
    report::{Comparison, Finding, Outcome, Pattern, Phase, ProbeReport},
};

/// Endpoints and limits compared for one container.
const MAX_PHASES: usize = 256;
/// Fewer probes than this under the higher limit prove nothing.
const ENOUGH_PROBES: u64 = 2;
const LEAST_PASSES: u64 = 3;

/// How many passes in a row rule out luck, where `failed` of `all` probes failed before: they
/// must have no more than this `chance` at that rate.
pub fn passes_needed(failed: u64, all: u64, chance: f64) -> u64 {
    let needed = chance.ln() / (1.0 - failed as f64 / all as f64).ln();
    (needed.ceil() as u64).max(LEAST_PASSES)
}

/// Whether so few failures are unlikely at the rate of before. Both are (failed, all).
pub fn is_no_luck((failed, all): (u64, u64), before: (u64, u64), chance: f64) -> bool {
    let rate = before.0 as f64 / before.1 as f64;
    let none = all as f64 * (1.0 - rate).ln();
    let logs = (0..failed).scan(none, |log, count| {
        *log += ((all - count) as f64 / (count + 1) as f64 * rate / (1.0 - rate)).ln();
        Some(*log)
    });
    logs.chain([none]).map(f64::exp).sum::<f64>() <= chance
}

/// Two servers in one traced cgroup may share a path, each under a limit of its own.
type Endpoint = (String, Option<SocketAddr>);

/// By endpoint and millicores, which are `u64::MAX` for no limit.
#[derive(Default)]
pub struct Phases(BTreeMap<(Endpoint, u64), Phase>);

impl Phases {
    pub fn count(&mut self, probe: &ProbeReport, limit: Option<Limit>) {
        let millicores = limit.map(|limit| limit.millicores().round() as u64);
        let endpoint = (probe.endpoint(), probe.address);
        let key = (endpoint, millicores.unwrap_or(u64::MAX));
        let timed_out = probe.outcome == Outcome::Timeout;
        let counts = timed_out || matches!(probe.outcome, Outcome::Ok | Outcome::Answered);
        if counts && (self.0.len() < MAX_PHASES || self.0.contains_key(&key)) {
            let phase = self.0.entry(key).or_insert(Phase {
                millicores,
                ..Phase::default()
            });
            phase.probes += 1;
            phase.timeouts += u64::from(timed_out);
            phase.timeouts_throttled +=
                u64::from(timed_out && probe.is_much(probe.time.split.throttled_ns));
        }
    }

    pub fn comparisons(&self) -> Vec<Comparison> {
        let phases: Vec<_> = self.0.iter().collect();
        let by_endpoint = phases.chunk_by(|a, b| a.0.0 == b.0.0);
        by_endpoint
            .filter_map(|phases| {
                let ((((probe, _), _), higher), rest) = phases.split_last()?;
                let (_, lower) = rest.iter().find(|(_, phase)| phase.timeouts > 0)?;
                Some(compare(probe, **lower, **higher))
            })
            .collect()
    }
}

fn pattern(lower: Phase, higher: Phase) -> Pattern {
    match (higher.timeouts, higher.timeouts_throttled) {
        _ if higher.probes < ENOUGH_PROBES => Pattern::TooFew,
        (0, _) if lower.timeouts_throttled == 0 => Pattern::PassButWereNotThrottled,
        (0, _) if lower.timeouts * 2 < lower.probes => Pattern::PassButMostlyDidBefore,
        (0, _) => Pattern::Pass,
        (some, 0) if some * 2 > higher.probes => Pattern::MostFailUnthrottled,
        (_, 0) => Pattern::SomeFailUnthrottled,
        _ => Pattern::StillThrottled,
    }
}

fn compare(probe: &str, lower: Phase, higher: Phase) -> Comparison {
    let pattern = pattern(lower, higher);
    let finding = match pattern {
        Pattern::Pass => Finding::ConfirmsThrottling,
        Pattern::MostFailUnthrottled => Finding::RefutesThrottling,
        _ => Finding::Inconclusive,
    };
    Comparison {
        probe: probe.into(),
        lower,
        higher,
        finding,
        pattern,
    }
}
