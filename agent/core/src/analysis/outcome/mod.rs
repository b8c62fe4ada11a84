//! What the prober made of a probe, and by which deadline.

#[cfg(test)]
mod tests;
mod timeouts;

use std::{collections::HashMap, net::SocketAddr};

pub use self::timeouts::allows;
use self::timeouts::{Shown, Timeouts, timeout_ns, whole_timeout};
use crate::{
    event::{Ending, Exec, Kind, Probe, ProbeSpec},
    prober::{AWAKE_NS, CLOSING_NS, DEFAULT_TIMEOUT_NS, EARLIEST_GIVE_UP_NS, SURELY_LATE_NS},
    record::abi::EARLIEST_TIMEOUT_NS,
    report::{Doubt, Outcome},
    units::SECOND,
};

/// kubelet fails a probe whose tenth request is redirected again.
const MAX_REDIRECTS: u32 = 9;
/// Beyond this, nothing more is learnt about new ports and paths.
const MAX_ENDPOINTS: usize = 4096;

pub struct Decision {
    pub outcome: Outcome,
    pub duration_ns: u64,
    /// Known for every timeout.
    pub deadline_ns: Option<u64>,
    /// For an exec that gave up by itself.
    pub own_deadline_ns: Option<u64>,
    pub doubt: Option<Doubt>,
    pub near_miss: bool,
    /// An exec's timer started only once the runtime had started it, as containerd's does.
    pub timed_from_read: bool,
}

#[derive(Clone, Default)]
struct Endpoint {
    shown: Shown,
    /// Its prober closes a socket that is still connecting, as a TCP probe does and an HTTP one not.
    abandons_dials: bool,
    /// A dial to it has surely outlived its probe.
    stalls: bool,
}

/// (address, path, command, other client).
type Key = (Option<SocketAddr>, Option<String>, Option<u32>, bool);

/// What earlier probes have shown of each port and path.
#[derive(Default)]
pub struct Endpoints {
    kinds: HashMap<SocketAddr, Kind>,
    endpoints: HashMap<Key, Endpoint>,
}

impl Endpoints {
    pub fn kind(&self, address: Option<SocketAddr>) -> Option<Kind> {
        self.kinds.get(&address?).copied()
    }

    /// `specs` are the probes of the pod's spec that it may be.
    pub fn decide(&mut self, probe: &Probe, specs: &[ProbeSpec]) -> Decision {
        let known = self.endpoints.get(&key(probe, probe.path.clone()));
        let endpoint = known.cloned().unwrap_or_default();
        let case = Case {
            probe,
            specs,
            timeouts: Timeouts::new(specs, &endpoint.shown),
            endpoint,
        };
        let decision = match probe.exec {
            Some(exec) => case.exec(exec),
            None => case.connection(),
        };
        self.learn(probe, &decision, !specs.is_empty());
        decision
    }

    fn learn(&mut self, probe: &Probe, decision: &Decision, has_a_spec: bool) {
        if self.endpoints.len() >= MAX_ENDPOINTS {
            return;
        }
        if let (Some(address), Some(kind)) = (probe.address, probe.kind) {
            self.kinds.insert(address, kind);
        }
        // A late close says nothing of kubelet's timeout, and a late kill nothing against a spec.
        let gave_up_ns = (decision.deadline_ns)
            .filter(|_| (probe.ending, decision.outcome) == (Ending::GaveUp, Outcome::Timeout))
            .filter(|ns| !probe.lossy && (probe.other_client || whole_timeout(*ns).is_some()));
        let has_waited = probe.ending == Ending::Answered
            && was_awake(probe)
            && !(has_a_spec && probe.exec.is_some());
        // Also without the path, for a later probe that never gets to send one.
        for path in [probe.path.clone(), None] {
            let endpoint = self.endpoints.entry(key(probe, path)).or_default();
            endpoint.abandons_dials |=
                probe.ending == Ending::GaveUp && probe.connected_ns.is_none();
            endpoint.stalls |= decision.outcome == Outcome::Timeout
                && decision.doubt.is_none()
                && probe.request_ns.is_none();
            if let Some(ns) = gave_up_ns {
                endpoint.shown.gave_up(ns);
            }
            // An answer that may have tied with a timer shows no longer wait than that timer's.
            if has_waited
                && (decision.outcome != Outcome::Unknown || whole_timeout(probe.end_ns).is_none())
            {
                endpoint.shown.waited(waited_ns(probe));
            }
        }
    }
}

fn key(probe: &Probe, path: Option<String>) -> Key {
    (
        probe.address,
        path,
        probe.exec.map(|exec| exec.command),
        probe.other_client,
    )
}

/// The least that the prober's timer had run at the end.
fn waited_ns(probe: &Probe) -> u64 {
    (probe.end_ns).saturating_sub(probe.exec.and(probe.read_ns).unwrap_or(0))
}

/// Whether the prober read its answer as soon as that was written.
fn was_awake(probe: &Probe) -> bool {
    (probe.taken_ns).is_none_or(|ns| ns.saturating_sub(probe.end_ns) <= AWAKE_NS)
}

impl Decision {
    fn timeout(duration_ns: u64, deadline_ns: u64, doubt: Option<Doubt>) -> Self {
        Self {
            outcome: Outcome::Timeout,
            duration_ns,
            deadline_ns: Some(deadline_ns),
            own_deadline_ns: None,
            doubt,
            near_miss: false,
            timed_from_read: false,
        }
    }

    /// Whether the probe that was decided so can have been that of `spec`.
    pub fn fits(&self, probe: &Probe, spec: &ProbeSpec) -> bool {
        match self.outcome {
            Outcome::Timeout if self.doubt == Some(Doubt::AssumedDeadline) => true,
            Outcome::Timeout => self.deadline_ns == Some(timeout_ns(spec)),
            _ => allows(timeout_ns(spec), waited_ns(probe)),
        }
    }
}

struct Case<'a> {
    probe: &'a Probe,
    specs: &'a [ProbeSpec],
    endpoint: Endpoint,
    timeouts: Timeouts,
}

impl Case<'_> {
    /// For any outcome but a timeout.
    fn ended(&self, outcome: Outcome) -> Decision {
        let waited_ns = waited_ns(self.probe);
        Decision {
            outcome,
            duration_ns: self.probe.end_ns,
            deadline_ns: self.timeouts.of_result(waited_ns),
            own_deadline_ns: None,
            doubt: None,
            near_miss: matches!(outcome, Outcome::Ok | Outcome::Answered)
                && self.timeouts.is_near_miss(waited_ns),
            timed_from_read: false,
        }
    }

    fn exec(&self, exec: Exec) -> Decision {
        let (end_ns, since_read_ns) = (self.probe.end_ns, waited_ns(self.probe));
        match (self.probe.ending, exec.exit_code) {
            (Ending::Answered, Some(0)) => self.ended(Outcome::Ok),
            (Ending::Answered, _) => {
                let waited_ns = |ns: u64| ns.saturating_sub(self.probe.read_ns.unwrap_or(0));
                // Its timer starts only once the script has got that far.
                let whole = |ns: u64| ns.min((ns / SECOND).max(1) * SECOND);
                Decision {
                    own_deadline_ns: exec.gave_up_ns.map(waited_ns).map(whole),
                    timed_from_read: exec.gave_up_ns.is_some(),
                    ..self.ended(Outcome::Failed)
                }
            }
            (Ending::GaveUp, _) if end_ns >= EARLIEST_GIVE_UP_NS => {
                let off_ns = |ns: u64| whole_timeout(ns).map_or(u64::MAX, |it| it.abs_diff(ns));
                let timed_from_read = off_ns(since_read_ns) <= off_ns(end_ns);
                let timed_ns = if timed_from_read {
                    since_read_ns
                } else {
                    end_ns
                };
                Decision {
                    timed_from_read,
                    ..Decision::timeout(end_ns, self.timeouts.of_give_up(timed_ns, end_ns), None)
                }
            }
            _ => self.ended(Outcome::Unknown),
        }
    }

    fn connection(&self) -> Decision {
        if let Some(timeout) = self.outlived_dial() {
            return timeout;
        }
        match self.probe.ending {
            Ending::Answered => self.answer(),
            Ending::GaveUp => self.give_up(),
            Ending::Connected => self.ended(Outcome::Ok),
            Ending::Refused | Ending::NetworkError => self.ended(Outcome::Refused),
            Ending::Dropped => self.ended(Outcome::Reset),
            Ending::Open => self.ended(Outcome::Unknown),
        }
    }

    /// kubelet's dial outlives its probe, so what follows the deadline is not the result.
    fn outlived_dial(&self) -> Option<Decision> {
        let (probe, known_ns) = (self.probe, self.timeouts.known_ns());
        let deadline_ns = known_ns.first().copied().unwrap_or(DEFAULT_TIMEOUT_NS);
        let dial_ns = probe.connected_ns.unwrap_or(probe.end_ns);
        let is_tcp = self.endpoint.abandons_dials
            || (self.specs.iter()).any(|it| it.kind == Kind::Tcp && timeout_ns(it) >= dial_ns);
        let is_the_result = match probe.ending {
            Ending::GaveUp => true,
            Ending::Connected => is_tcp,
            _ => false,
        };
        if is_the_result || probe.request_ns.is_some() || dial_ns <= deadline_ns {
            return None;
        }
        let is_just_late = probe.end_ns.saturating_sub(deadline_ns) < CLOSING_NS;
        let doubt = match known_ns {
            _ if is_just_late && probe.ending == Ending::Connected => Some(Doubt::CloseCall),
            [] if self.endpoint.stalls || probe.end_ns >= SURELY_LATE_NS => None,
            [_] => None,
            _ => Some(Doubt::AssumedDeadline),
        };
        Some(Decision::timeout(deadline_ns, deadline_ns, doubt))
    }

    /// The prober left straight after a read. Was that for its reply, or for its timer?
    fn answer(&self) -> Decision {
        let probe = self.probe;
        let outcome = match (probe.status, probe.serving) {
            _ if probe.is_redirected()
                && probe.redirects >= MAX_REDIRECTS
                && !probe.other_client =>
            {
                Outcome::Failed
            }
            (Some(200..=399), _) | (None, Some(true)) => Outcome::Ok,
            (None, None) => Outcome::Answered,
            _ => Outcome::BadStatus,
        };
        if probe.other_client {
            return self.ended(outcome);
        }
        // With no goodbye on record, a TLS server's answer to it looks like a reply.
        let may_follow_goodbye = probe.kind == Some(Kind::Https) && probe.left_ns.is_none();
        let is_just_after =
            |ns: &u64, by_ns| (1..=by_ns).contains(&probe.end_ns.saturating_sub(*ns));
        let longest_ns = self.timeouts.longest_ns();
        let mut known_ns = self.timeouts.known_ns().iter().copied();
        // A reply can slip in between the prober's timer and its close.
        let missed_ns = (longest_ns.filter(|ns| is_just_after(ns, CLOSING_NS)))
            .or(known_ns.find(|ns| may_follow_goodbye && is_just_after(ns, AWAKE_NS)));
        if let Some(deadline_ns) = missed_ns {
            return Decision::timeout(deadline_ns, deadline_ns, Some(Doubt::CloseCall));
        }
        let is_in_doubt = longest_ns.is_some_and(|ns| probe.end_ns > ns) || self.may_have_tied();
        match (is_in_doubt, outcome.is_failure()) {
            (false, _) => self.ended(outcome),
            (true, false) => self.ended(Outcome::Unknown),
            // It failed either way.
            (true, true) => Decision {
                doubt: Some(Doubt::CloseCall),
                ..self.ended(outcome)
            },
        }
    }

    /// Whether a timer may have been due when the prober read its answer. It then heeds either.
    fn may_have_tied(&self) -> bool {
        let probe = self.probe;
        let (written_ns, read_ns) = (probe.end_ns, probe.taken_ns.unwrap_or(probe.end_ns));
        let just_before_ns = written_ns.saturating_sub(AWAKE_NS);
        // Under TLS the end of a late handshake looks like a reply, and a gRPC server sends an
        // error when the call's own timeout ends. So these must be clear of any timer.
        let (from_ns, to_ns) = if probe.kind == Some(Kind::Https) || probe.serving == Some(false) {
            let head_start_ns = DEFAULT_TIMEOUT_NS - EARLIEST_TIMEOUT_NS;
            let left_ns = probe.left_ns.unwrap_or(read_ns);
            (just_before_ns, left_ns.saturating_add(head_start_ns))
        } else {
            (written_ns, read_ns)
        };
        // Nobody knows since when a prober that reads late has been held up.
        let from_ns = if was_awake(probe) { from_ns } else { 0 };
        self.timeouts.may_be_within(&(from_ns..=to_ns))
            || self
                .timeouts
                .is_known_within(&(just_before_ns..=written_ns))
    }

    /// The prober left while it was waiting, or while the server had more to say.
    fn give_up(&self) -> Decision {
        let (probe, end_ns) = (self.probe, self.probe.end_ns);
        let timeout =
            |doubt| Decision::timeout(end_ns, self.timeouts.of_give_up(end_ns, end_ns), doubt);
        // Under TLS, what it had just read may have been its reply all the same.
        let just_read_ns = (probe.taken_ns).filter(|ns| {
            probe.kind == Some(Kind::Https) && end_ns.saturating_sub(*ns) <= CLOSING_NS
        });
        let is_a_timer_from =
            |ns: u64| (self.timeouts).may_be_within(&(ns..=end_ns.saturating_add(CLOSING_NS)));
        match just_read_ns {
            Some(ns) if is_a_timer_from(ns.saturating_sub(AWAKE_NS)) => {
                timeout(Some(Doubt::CloseCall))
            }
            Some(_) if is_a_timer_from(0) => self.ended(Outcome::Unknown),
            Some(_) => self.ended(Outcome::Answered),
            None if end_ns >= EARLIEST_GIVE_UP_NS || probe.other_client => timeout(None),
            None => self.ended(Outcome::Unknown),
        }
    }
}
