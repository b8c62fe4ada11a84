//! What the prober made of a probe, and by which deadline.

use std::{collections::HashMap, net::SocketAddr};

use super::report::{Doubt, Outcome};
use crate::{
    event::{Ending, Kind, Probe},
    units::{MS, SECOND},
};

/// kubelet's default.
const ASSUMED_DEADLINE_NS: u64 = SECOND;
/// How far from its deadline a prober's close may fall.
const CLOSE_JITTER_NS: u64 = 150 * MS;
/// A connect abandoned sooner than this failed in the prober's own host.
const LOCAL_FAILURE_NS: u64 = 10 * MS;
/// A SYN unanswered for this long has missed any usual timeout.
const SURELY_LATE_NS: u64 = 10 * SECOND;
/// Beyond this, nothing more is learnt about new ports and paths.
const MAX_ENDPOINTS: usize = 4096;

pub struct Decision {
    pub outcome: Outcome,
    pub duration_ns: u64,
    /// Known for every timeout.
    pub deadline_ns: Option<u64>,
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Copy, Default)]
struct Timing {
    deadline_ns: Option<u64>,
    slowest_answer_ns: u64,
}

/// What earlier probes have shown of each port and path.
#[derive(Default)]
pub struct Endpoints {
    kinds: HashMap<SocketAddr, Kind>,
    timings: HashMap<(SocketAddr, Option<String>), Timing>,
}

/// kubelet's timeouts are whole seconds; another prober's may not be.
fn deadline_of(gave_up_ns: u64) -> u64 {
    let seconds = gave_up_ns.saturating_add(SECOND / 2) / SECOND * SECOND;
    if seconds > 0 && seconds.abs_diff(gave_up_ns) <= CLOSE_JITTER_NS {
        seconds
    } else {
        gave_up_ns
    }
}

impl Endpoints {
    pub fn kind(&self, address: Option<SocketAddr>) -> Option<Kind> {
        self.kinds.get(&address?).copied()
    }

    fn timing(&self, probe: &Probe) -> Timing {
        let key = probe.address.map(|address| (address, probe.path.clone()));
        key.and_then(|key| self.timings.get(&key).copied())
            .unwrap_or_default()
    }

    fn learn(&mut self, probe: &Probe, decision: &Decision) {
        let Some(address) = probe.address.filter(|_| self.timings.len() < MAX_ENDPOINTS) else {
            return;
        };
        if let Some(kind) = probe.kind {
            self.kinds.insert(address, kind);
        }
        // Also without the path, for a later probe that never gets to send one.
        for path in [probe.path.clone(), None] {
            let timing = self.timings.entry((address, path)).or_default();
            match probe.ending {
                Ending::GaveUp if !probe.lossy => timing.deadline_ns = decision.deadline_ns,
                Ending::Answered => {
                    timing.slowest_answer_ns = timing.slowest_answer_ns.max(probe.end_ns)
                }
                _ => {}
            }
        }
    }

    pub fn decide(&mut self, probe: &Probe) -> Decision {
        let decision = decide(probe, self.timing(probe));
        self.learn(probe, &decision);
        decision
    }
}

fn decide(probe: &Probe, timing: Timing) -> Decision {
    let as_seen = |outcome| Decision {
        outcome,
        duration_ns: probe.end_ns,
        deadline_ns: timing.deadline_ns,
        doubt: None,
    };
    let deadline_ns = timing.deadline_ns.unwrap_or(ASSUMED_DEADLINE_NS);
    let missed = |doubt| Decision {
        outcome: Outcome::Timeout,
        duration_ns: deadline_ns,
        deadline_ns: Some(deadline_ns),
        doubt,
    };

    // kubelet's dial outlives its probe, so what follows the deadline is not the result.
    let still_connecting = probe.request_ns.is_none()
        && probe.ending != Ending::GaveUp
        && probe.connected_ns.unwrap_or(probe.end_ns) > deadline_ns;
    if still_connecting {
        let sure = timing.deadline_ns.is_some() || probe.end_ns >= SURELY_LATE_NS;
        return missed((!sure).then_some(Doubt::AssumedDeadline));
    }
    // A reply can slip in between the prober's timer and its close.
    let just_late = timing.deadline_ns.is_some()
        && probe.end_ns > deadline_ns
        && probe.end_ns.max(timing.slowest_answer_ns) - deadline_ns <= CLOSE_JITTER_NS;

    match (probe.ending, probe.status) {
        (Ending::Answered, _) if just_late => missed(Some(Doubt::CloseCall)),
        (Ending::Answered, Some(200..=399)) | (Ending::Connected, _) => as_seen(Outcome::Ok),
        (Ending::Answered, Some(_)) => as_seen(Outcome::BadStatus),
        (Ending::Answered, None) => as_seen(Outcome::Answered),
        (Ending::Refused | Ending::NetworkError, _) => as_seen(Outcome::Refused),
        (Ending::Dropped, _) => as_seen(Outcome::Reset),
        (Ending::GaveUp, _) if probe.end_ns >= LOCAL_FAILURE_NS => Decision {
            deadline_ns: Some(deadline_of(probe.end_ns)),
            ..as_seen(Outcome::Timeout)
        },
        (Ending::GaveUp | Ending::Open, _) => as_seen(Outcome::Unknown),
    }
}
