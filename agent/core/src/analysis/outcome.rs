//! What the prober made of a probe, and by which deadline.

use std::{collections::HashMap, net::SocketAddr};

use crate::{
    event::{Ending, Exec, Kind, Probe, Split},
    report::{Doubt, Outcome},
    units::{MS, SECOND},
};

/// kubelet's default.
const ASSUMED_DEADLINE_NS: u64 = SECOND;
/// How far from its deadline a prober's close may fall.
const CLOSE_JITTER_NS: u64 = 150 * MS;
/// A TLS prober that closes this soon after a read may do so for the reply or for its timer.
const TLS_TIE_NS: u64 = 20 * MS;
/// A connect abandoned sooner than this failed in the prober's own host.
const LOCAL_FAILURE_NS: u64 = 10 * MS;
/// An exec killed sooner than this was not killed for its timeout.
const EARLIEST_KILL_NS: u64 = 500 * MS;
/// How far from its timeout an exec may be killed: conmon's timer is up to 750 ms late.
const LATEST_KILL_NS: u64 = 850 * MS;
/// A SYN unanswered for this long has missed any usual timeout.
const SURELY_LATE_NS: u64 = 5 * SECOND;
/// kubelet fails a probe whose tenth request is redirected again.
const MAX_REDIRECTS: u32 = 9;
/// Beyond this, nothing more is learnt about new ports and paths.
const MAX_ENDPOINTS: usize = 4096;

pub struct Decision {
    pub outcome: Outcome,
    pub duration_ns: u64,
    /// Known for every timeout.
    pub deadline_ns: Option<u64>,
    pub doubt: Option<Doubt>,
    pub near_miss: bool,
    /// An exec's timer started only once the runtime had started it, as containerd's does.
    pub timed_from_read: bool,
    /// The path of the same endpoint when it last passed.
    pub usual: Option<Split>,
}

#[derive(Clone, Copy, Default)]
struct Timing {
    deadline_ns: Option<u64>,
    slowest_answer_ns: u64,
    /// Its prober closes a socket that is still connecting, as a TCP probe does and an HTTP one not.
    abandons_dials: bool,
    /// A dial to it has surely outlived its probe.
    stalls: bool,
    last_pass: Option<Split>,
}

/// (address, path, command, other client).
type Key = (Option<SocketAddr>, Option<String>, Option<u32>, bool);

/// What earlier probes have shown of each port and path.
#[derive(Default)]
pub struct Endpoints {
    kinds: HashMap<SocketAddr, Kind>,
    timings: HashMap<Key, Timing>,
}

/// kubelet's timeouts are whole seconds.
fn nearest_timeout(ns: u64) -> u64 {
    (ns.saturating_add(SECOND / 2) / SECOND).max(1) * SECOND
}

/// Another prober's timeout may not be whole.
fn deadline_of(gave_up_ns: u64) -> u64 {
    let seconds = nearest_timeout(gave_up_ns);
    if seconds.abs_diff(gave_up_ns) <= CLOSE_JITTER_NS {
        seconds
    } else {
        gave_up_ns
    }
}

impl Endpoints {
    pub fn kind(&self, address: Option<SocketAddr>) -> Option<Kind> {
        self.kinds.get(&address?).copied()
    }

    /// `timeout_ns` is the pod spec's.
    pub fn decide(&mut self, probe: &Probe, timeout_ns: Option<u64>) -> Decision {
        let mut timing = self
            .timings
            .get(&key(probe, probe.path.clone()))
            .copied()
            .unwrap_or_default();
        timing.deadline_ns = timeout_ns.or(timing.deadline_ns);
        let mut decision = match probe.exec {
            Some(exec) => decide_exec(probe, exec, timing),
            None => decide(probe, timing),
        };
        // A give-up far from the spec's timeout shows that the spec is not the running pod's.
        if let (Outcome::Timeout, Some(seen_ns), Some(timeout_ns)) =
            (decision.outcome, decision.deadline_ns, timeout_ns)
            && (seen_ns.abs_diff(timeout_ns) < SECOND / 2
                || probe.exec.is_some() && seen_ns.abs_diff(timeout_ns) < LATEST_KILL_NS)
        {
            decision.deadline_ns = Some(timeout_ns);
        }
        let timed_ns = decision
            .duration_ns
            .saturating_sub(probe.exec.and(probe.read_ns).unwrap_or(0));
        // An answer that took longer shows that the timeout is not the default.
        let usual = (timed_ns.max(timing.slowest_answer_ns) <= ASSUMED_DEADLINE_NS)
            .then_some(ASSUMED_DEADLINE_NS);
        decision.near_miss = matches!(decision.outcome, Outcome::Ok | Outcome::Answered)
            && timing
                .deadline_ns
                .or(usual)
                .is_some_and(|deadline_ns| timed_ns > deadline_ns / 2);
        decision.usual = timing.last_pass;
        self.learn(probe, &decision, timed_ns);
        decision
    }

    fn learn(&mut self, probe: &Probe, decision: &Decision, timed_ns: u64) {
        if self.timings.len() >= MAX_ENDPOINTS {
            return;
        }
        if let (Some(address), Some(kind)) = (probe.address, probe.kind) {
            self.kinds.insert(address, kind);
        }
        // Also without the path, for a later probe that never gets to send one.
        for path in [probe.path.clone(), None] {
            let timing = self.timings.entry(key(probe, path)).or_default();
            timing.abandons_dials |= probe.ending == Ending::GaveUp && probe.connected_ns.is_none();
            timing.stalls |= decision.outcome == Outcome::Timeout
                && decision.doubt.is_none()
                && probe.request_ns.is_none();
            if decision.outcome == Outcome::Ok {
                timing.last_pass = Some(probe.critical_path.time);
            }
            match probe.ending {
                Ending::GaveUp if !probe.lossy => timing.deadline_ns = decision.deadline_ns,
                Ending::Answered if decision.outcome != Outcome::Unknown => {
                    timing.slowest_answer_ns = timing.slowest_answer_ns.max(timed_ns)
                }
                _ => {}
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

impl Decision {
    fn new(outcome: Outcome, duration_ns: u64, deadline_ns: Option<u64>) -> Self {
        Self {
            outcome,
            duration_ns,
            deadline_ns,
            doubt: None,
            near_miss: false,
            timed_from_read: false,
            usual: None,
        }
    }
}

fn decide_exec(probe: &Probe, exec: Exec, timing: Timing) -> Decision {
    let as_seen = |outcome| Decision::new(outcome, probe.end_ns, timing.deadline_ns);
    match (probe.ending, exec.exit_code) {
        (Ending::Answered, Some(0)) => as_seen(Outcome::Ok),
        (Ending::Answered, _) => as_seen(Outcome::Failed),
        (Ending::GaveUp, _) if probe.end_ns >= EARLIEST_KILL_NS => {
            let since_read_ns = probe.end_ns.saturating_sub(probe.read_ns.unwrap_or(0));
            let off_ns = |ns: u64| ns.abs_diff(nearest_timeout(ns));
            let timed_from_read = off_ns(since_read_ns) <= off_ns(probe.end_ns)
                || off_ns(probe.end_ns) > CLOSE_JITTER_NS;
            let deadline_ns = deadline_of(if timed_from_read {
                since_read_ns
            } else {
                probe.end_ns
            });
            Decision {
                timed_from_read,
                ..Decision::new(Outcome::Timeout, probe.end_ns, Some(deadline_ns))
            }
        }
        _ => as_seen(Outcome::Unknown),
    }
}

/// Whether a prober that closed right after a read may have done so for its timer.
fn may_be_the_timer(probe: &Probe, timing: Timing) -> bool {
    let Some(taken_ns) = probe.taken_ns.filter(|_| !probe.other_client) else {
        return false;
    };
    // A prober that is itself starved finds both its reply and its timer waiting, and takes either.
    let deadline_ns = timing.deadline_ns.unwrap_or(ASSUMED_DEADLINE_NS);
    let starved = timing.slowest_answer_ns <= deadline_ns
        && taken_ns > deadline_ns
        && (probe.end_ns <= deadline_ns || taken_ns.saturating_sub(probe.end_ns) > CLOSE_JITTER_NS);
    // Under TLS, the end of a late handshake looks like a reply.
    let timer_ns = timing.deadline_ns.unwrap_or(nearest_timeout(taken_ns));
    let tied = probe.kind == Some(Kind::Https)
        && timing.slowest_answer_ns <= timer_ns
        && taken_ns.abs_diff(timer_ns) <= TLS_TIE_NS;
    starved || tied
}

fn decide(probe: &Probe, timing: Timing) -> Decision {
    let as_seen = |outcome| Decision::new(outcome, probe.end_ns, timing.deadline_ns);
    let deadline_ns = timing.deadline_ns.unwrap_or(ASSUMED_DEADLINE_NS);
    let missed = |doubt| Decision {
        doubt,
        ..Decision::new(Outcome::Timeout, deadline_ns, Some(deadline_ns))
    };

    // kubelet's dial outlives its probe, so what follows the deadline is not the result.
    let still_connecting = probe.request_ns.is_none()
        && probe.ending != Ending::GaveUp
        && probe.connected_ns.unwrap_or(probe.end_ns) > deadline_ns;
    let got_through = timing.abandons_dials && probe.ending == Ending::Connected;
    if still_connecting && !got_through {
        let late_by_ns = probe.end_ns.saturating_sub(deadline_ns);
        let doubt = match timing.deadline_ns {
            _ if late_by_ns < CLOSE_JITTER_NS && probe.ending == Ending::Connected => {
                Some(Doubt::CloseCall)
            }
            None if !timing.stalls && probe.end_ns < SURELY_LATE_NS => Some(Doubt::AssumedDeadline),
            _ => None,
        };
        return missed(doubt);
    }
    // A reply can slip in between the prober's timer and its close.
    let just_late = timing.deadline_ns.is_some()
        && !probe.other_client
        && probe.end_ns > deadline_ns
        && probe.end_ns.max(timing.slowest_answer_ns) - deadline_ns <= CLOSE_JITTER_NS;
    // Under TLS, what the prober read just before it closed may have been its reply.
    let may_be_answered = probe.kind == Some(Kind::Https)
        && probe
            .taken_ns
            .is_some_and(|ns| probe.end_ns.saturating_sub(ns) < CLOSE_JITTER_NS);

    match (probe.ending, probe.status) {
        (Ending::Answered, _) if just_late => missed(Some(Doubt::CloseCall)),
        (Ending::Answered, _) if may_be_the_timer(probe, timing) => as_seen(Outcome::Unknown),
        (Ending::GaveUp, _)
            if may_be_answered && probe.end_ns.saturating_add(SECOND / 2) < deadline_ns =>
        {
            as_seen(Outcome::Answered)
        }
        _ if probe.is_redirected() && probe.redirects >= MAX_REDIRECTS && !probe.other_client => {
            as_seen(Outcome::Failed)
        }
        (Ending::Answered, Some(200..=399)) | (Ending::Connected, _) => as_seen(Outcome::Ok),
        (Ending::Answered, Some(_)) => as_seen(Outcome::BadStatus),
        (Ending::Answered, None) if probe.serving == Some(true) => as_seen(Outcome::Ok),
        (Ending::Answered, None) if probe.serving == Some(false) => as_seen(Outcome::BadStatus),
        (Ending::Answered, None) => as_seen(Outcome::Answered),
        (Ending::Refused | Ending::NetworkError, _) => as_seen(Outcome::Refused),
        (Ending::Dropped, _) => as_seen(Outcome::Reset),
        (Ending::GaveUp, _) if probe.end_ns >= LOCAL_FAILURE_NS => Decision {
            deadline_ns: Some(deadline_of(probe.end_ns)),
            doubt: (may_be_answered && timing.deadline_ns.is_none()).then_some(Doubt::CloseCall),
            ..as_seen(Outcome::Timeout)
        },
        (Ending::GaveUp | Ending::Open, _) => as_seen(Outcome::Unknown),
    }
}
