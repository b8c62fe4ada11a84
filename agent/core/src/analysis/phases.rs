//! Compares an endpoint's probes under different limits: the experiment that settles a suspicion.

use std::collections::BTreeMap;

use crate::{
    event::Limit,
    report::{Comparison, Finding, Outcome, Pattern, Phase, ProbeReport},
};

/// Endpoints and limits compared for one container.
const MAX_PHASES: usize = 256;
/// Fewer probes than this under the higher limit prove nothing.
const ENOUGH_PROBES: u64 = 2;

/// By endpoint and millicores, which are `u64::MAX` for no limit.
#[derive(Default)]
pub struct Phases(BTreeMap<(String, u64), Phase>);

impl Phases {
    pub fn count(&mut self, probe: &ProbeReport, limit: Option<Limit>) {
        let millicores = limit.map(|limit| limit.millicores().round() as u64);
        let key = (probe.endpoint(), millicores.unwrap_or(u64::MAX));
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
                u64::from(timed_out && probe.time.split.throttled_ns > probe.duration_ns / 33);
        }
    }

    pub fn comparisons(&self) -> Vec<Comparison> {
        let phases: Vec<_> = self.0.iter().collect();
        let by_endpoint = phases.chunk_by(|a, b| a.0.0 == b.0.0);
        by_endpoint
            .filter_map(|phases| {
                let (((probe, _), higher), rest) = phases.split_last()?;
                let (_, lower) = rest.iter().find(|(_, phase)| phase.timeouts > 0)?;
                Some(compare(probe, **lower, **higher))
            })
            .collect()
    }
}

fn compare(probe: &str, lower: Phase, higher: Phase) -> Comparison {
    let pattern = match (higher.timeouts, higher.timeouts_throttled) {
        _ if higher.probes < ENOUGH_PROBES => Pattern::TooFew,
        (0, _) if lower.timeouts_throttled == 0 => Pattern::PassButWereNotThrottled,
        (0, _) if lower.timeouts * 2 < lower.probes => Pattern::PassButMostlyDidBefore,
        (0, _) => Pattern::Pass,
        (some, 0) if some * 2 > higher.probes => Pattern::MostFailUnthrottled,
        (_, 0) => Pattern::SomeFailUnthrottled,
        _ => Pattern::StillThrottled,
    };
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
