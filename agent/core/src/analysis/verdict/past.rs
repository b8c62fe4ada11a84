//! What an endpoint's earlier probes have shown of its handler.

use std::{collections::HashMap, net::SocketAddr};

use super::{
    Reply, Verdict,
    bounds::{Bounds, Throttling},
};
use crate::{
    event::{Anchor, Probe, Seen, Split, Work},
    report::Cause,
    thresholds::NOTABLE_PERCENT,
    units::{CgroupId, Time},
};

/// At this many all are forgotten, which only makes the next verdicts less certain.
const MAX_ENDPOINTS: usize = 4096;

#[derive(Clone, Copy, Default)]
pub struct Past {
    /// The most that its last pass would have taken with no limit.
    pub pass_ns: Option<u64>,
    /// What was spent on its own work and waits when it last passed, or surely would have.
    pub needed_ns: Option<u64>,
    /// Since its last pass, its handler has been caught reading the clock. One probe can slip through.
    pub reads_the_clock: bool,
    /// The one that its last probe stood in.
    pub queue: Option<Queue>,
}

#[derive(Clone, Copy)]
pub struct Queue {
    at: Time,
    /// `None` if its turn was not seen to come.
    waited_ns: Option<u64>,
    pub cause: Cause,
}

impl Queue {
    /// Whether the limit explains what `probe` then waited behind: it did before, or the queue
    /// grows, but no faster than one unthrottled thread would work it off.
    pub fn is_piled_up(self, probe: &Probe, ahead: Split) -> bool {
        let keeps_up = |(before_ns, now_ns): (u64, u64)| {
            let growth =
                now_ns.saturating_sub(before_ns) as f64 / probe.start.since(self.at) as f64;
            let work = (ahead.running_ns + ahead.blocked_ns) as f64 / ahead.total_ns() as f64;
            now_ns > before_ns + NOTABLE_PERCENT.of(before_ns) && (1.0 + growth) * work < 1.0
        };
        self.cause == Cause::Throttling || self.waited_ns.zip(turn_ns(probe)).is_some_and(keeps_up)
    }
}

/// When the server got to it.
pub fn turn_ns(probe: &Probe) -> Option<u64> {
    let path = &probe.critical_path;
    match (probe.exec, path.asked) {
        (None, None) => probe.read_ns,
        _ => (path.anchor == Anchor::Answer).then(|| path.time.total_ns()),
    }
}

/// An address and a path, or a program and its command line in one container.
type Key = (Option<SocketAddr>, Option<String>, Option<(u32, CgroupId)>);

#[derive(Default)]
pub struct Pasts(HashMap<Key, Past>);

impl Pasts {
    pub fn of(&mut self, probe: &Probe) -> &mut Past {
        let command = probe.exec.map(|exec| (exec.command, probe.cgroup));
        let key = (probe.address, probe.path.clone(), command);
        if self.0.len() >= MAX_ENDPOINTS && !self.0.contains_key(&key) {
            self.0.clear();
        }
        self.0.entry(key).or_default()
    }
}

impl Past {
    /// `verdict` is `None` for a probe that passed. `stalled_ns` is its pod's, during its path.
    pub fn learn(&mut self, probe: &Probe, verdict: Option<&Verdict>, stalled_ns: u64) {
        let parts = probe.parts();
        let was_caught =
            (parts.iter()).any(|it| (it.work, it.seen) == (Work::Own, Seen::WallClock));
        self.reads_the_clock = verdict.is_some() && (self.reads_the_clock || was_caught);
        self.queue = (verdict.filter(|it| it.queued_behind_requests)).map(|it| Queue {
            at: probe.start,
            waited_ns: turn_ns(probe),
            cause: it.late_because.unwrap_or(it.cause),
        });
        // In a restart loop none may pass, and the last is killed before its reply.
        let would_have_passed = |it: &Verdict| {
            (it.cause, Reply::of(probe)) == (Cause::Throttling, Reply::Finished)
                && it.doubts.is_empty()
        };
        if verdict.is_none_or(would_have_passed) {
            self.needed_ns = Some(needed_ns(probe, stalled_ns));
        }
        if verdict.is_none() {
            let throttling = Throttling::Heavy;
            self.pass_ns = Some(Bounds { parts, throttling }.most(|_| true).total_ns());
        }
    }
}

/// Where no thread was followed, it needed all the time that no stall can have held it. But between
/// many stalls it also queued for a CPU, so an exec's own CPU time is then the better figure.
fn needed_ns(probe: &Probe, stalled_ns: u64) -> u64 {
    let was_stalled = stalled_ns > NOTABLE_PERCENT.of(probe.end_ns);
    match probe.idle_ns == 0 || (probe.exec.is_some() && was_stalled) {
        true => used_ns(probe),
        false => used_ns(probe).max(probe.end_ns.saturating_sub(stalled_ns)),
    }
}

/// The probe's own running and waiting. An exec's processes do all of its work, and only that.
pub fn used_ns(probe: &Probe) -> u64 {
    let time = Split::of(&probe.parts(), |part| part.work != Work::Ahead);
    let running_ns = probe.exec.map_or(time.running_ns, |exec| exec.cpu_ns);
    running_ns.saturating_add(time.blocked_ns)
}
