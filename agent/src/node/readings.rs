//! Reads the counters of one pod at a time: often while it is throttled, seldom otherwise.

use std::collections::{BTreeMap, HashMap};

use super::{Node, tree::Watched};
use throttletrace_core::{
    event::{Cgroup, Ending, Event, Probe, Reading, Role},
    units::{CgroupId, MS, SECOND, Time},
};

/// Between the readings of a pod that is not throttled: this, and up to as much again.
const IDLE_GAP_NS: u64 = 20 * SECOND;
const THROTTLED_GAP_NS: u64 = 4 * SECOND;
/// Short enough for a reading to fall within each near miss, which shows whose limit was hit.
const TROUBLED_GAP_NS: u64 = 400 * MS;
const SLOW_PROBE_NS: u64 = 500 * MS;
const TROUBLED_FOR_NS: u64 = 60 * SECOND;
/// A start must be watched from the first, as its probes fail only later.
const STARTING_NS: u64 = 300 * SECOND;
/// A window that ends this soon before a reading may not be in it, as its clock is converted.
const MARGIN_NS: u64 = 2 * MS;

#[derive(Default)]
struct Pace {
    read: Time,
    due: Time,
    troubled_until: Time,
    /// Its new containers that have yet to pass a probe, and when each began.
    starting: BTreeMap<CgroupId, Time>,
}

impl Pace {
    fn is_troubled(&self) -> bool {
        self.read < self.troubled_until
            || (self.starting.values()).any(|at| self.read.since(*at) < STARTING_NS)
    }

    fn meet(&mut self, cgroup: &Cgroup, since: Time) {
        // The sandbox has no name.
        let is_named = cgroup.names.container.is_some() || cgroup.names.pod_uid.is_none();
        let is_new = |at: &Time| *at > since && is_named && cgroup.id == cgroup.unit;
        let read = self.read;
        self.starting.retain(|_, at| read.since(*at) < STARTING_NS);
        (self.starting).extend(cgroup.started.filter(is_new).map(|at| (cgroup.id, at)));
    }
}

fn has_passed(probe: &Probe) -> bool {
    matches!(probe.ending, Ending::Answered | Ending::Connected)
        && !probe.has_bad_reply()
        && probe.exec.is_none_or(|it| it.exit_code == Some(0))
}

pub struct Readings {
    since: Time,
    /// By home: the pod, or else the target.
    paces: HashMap<CgroupId, Pace>,
}

impl Readings {
    pub fn new(since: Time) -> Self {
        let paces = HashMap::new();
        Self { since, paces }
    }

    pub fn want(&mut self, home: CgroupId) {
        self.paces.entry(home).and_modify(|pace| pace.due = Time(0));
    }

    /// It has lately had a slow probe, or is starting.
    pub fn is_troubled(&self, home: CgroupId) -> bool {
        self.paces.get(&home).is_some_and(Pace::is_troubled)
    }

    pub fn is_any_wanted(&self) -> bool {
        self.paces.values().any(|pace| pace.due == Time(0))
    }

    /// Each reading that is due, with the time just before it.
    pub fn read(&mut self, node: &mut Node, now: Time) -> Vec<(Time, Reading)> {
        let due = self.paces.iter().filter(|(_, pace)| pace.due <= now);
        let mut members: BTreeMap<CgroupId, Vec<CgroupId>> =
            due.map(|(home, _)| (*home, Vec::new())).collect();
        if members.is_empty() {
            return Vec::new();
        }
        for (id, watched) in &node.tree.watched {
            if watched.gone.is_none()
                && watched.cgroup.role != Role::Ancestor
                && let Some(members) = members.get_mut(&watched.home)
            {
                members.push(*id);
            }
        }
        let read = |(home, members): (CgroupId, Vec<CgroupId>)| {
            let (at, tree) = (crate::kernel::now(), &mut node.tree);
            let mut counters = Vec::from_iter(members.into_iter().filter_map(|id| {
                let is_idle = tree.watched.get(&id).is_some_and(Watched::is_idle);
                tree.counters_of(id, is_idle)
            }));
            let mut above = tree.watched.get(&home).and_then(|own| own.cgroup.parent);
            while let Some(level) = above.and_then(|id| tree.watched.get(&id)) {
                let (id, is_still) = (level.cgroup.id, level.was_never_limited());
                above = level.cgroup.parent;
                counters.extend(tree.counters_of(id, is_still).map(|mut counters| {
                    counters.usage_ns = None;
                    counters
                }));
            }
            (at, Reading { home, counters })
        };
        members.into_iter().map(read).collect()
    }

    /// Keeps the readings that include every window so far, given the `events` collected after
    /// them. The others are taken again next time.
    pub fn confirm(
        &mut self,
        mut readings: Vec<(Time, Reading)>,
        events: &[Event],
        node: &Node,
    ) -> Vec<Reading> {
        let home = |cgroup| node.tree.watched.get(&cgroup).map(|found| found.home);
        for event in events {
            let closed = event.windows().iter().filter(|window| !window.open);
            if let Some(last) = closed.max_by_key(|window| window.span().end) {
                let (home, end) = (home(last.cgroup), last.span().end);
                readings.retain(|(at, read)| Some(read.home) != home || end.plus(MARGIN_NS) < *at);
            }
        }
        for (at, Reading { home, .. }) in &readings {
            // Spread out, as most pods are first read at the same moment.
            let gap_ns = IDLE_GAP_NS + home.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) % IDLE_GAP_NS;
            self.paces
                .entry(*home)
                .and_modify(|pace| (pace.read, pace.due) = (*at, at.plus(gap_ns)));
        }
        events.iter().for_each(|event| self.observe(event, node));
        readings.into_iter().map(|(_, reading)| reading).collect()
    }

    fn observe(&mut self, event: &Event, node: &Node) {
        let cgroup = match event {
            Event::Cgroup(cgroup) if cgroup.role != Role::Ancestor => cgroup.id,
            Event::Gone { cgroup, .. } => {
                self.paces.remove(cgroup);
                return;
            }
            Event::Limit(change) => change.cgroup,
            Event::Exit(exit) => exit.cgroup,
            Event::Probe(probe) => probe.cgroup,
            _ if let [window, ..] = event.windows() => window.cgroup,
            _ => return,
        };
        let watched = &node.tree.watched;
        let home = watched.get(&cgroup).and_then(|own| watched.get(&own.home));
        let Some(home) = home.filter(|home| home.gone.is_none()) else {
            return;
        };
        let pace = self.paces.entry(home.cgroup.id).or_default();
        match event {
            Event::Probe(probe) => {
                if probe.end_ns >= SLOW_PROBE_NS || probe.ending == Ending::Refused {
                    pace.troubled_until = probe.start.plus(TROUBLED_FOR_NS);
                }
                if let Some(unit) = node.tree.unit(cgroup).filter(|_| has_passed(probe)) {
                    pace.starting.remove(&unit.cgroup.id);
                }
            }
            Event::Cgroup(cgroup) => {
                pace.meet(cgroup, self.since);
                pace.due = Time(0);
            }
            Event::Window(_) | Event::Windows(_) => {
                let gap_ns = match pace.is_troubled() {
                    true => TROUBLED_GAP_NS,
                    false => THROTTLED_GAP_NS,
                };
                pace.due = pace.due.min(pace.read.plus(gap_ns));
            }
            _ => pace.due = Time(0),
        }
    }
}
