//! Turns the kernel's records into events: windows, probes with their paths, and requests. Pure.

mod arming;
mod exits;
mod goroutines;
mod losses;
mod path;
mod probe;
mod requests;
mod runtimes;
mod spells;
pub mod tape;
mod threads;
mod upstreams;
mod window;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use bytes::Bytes;

use self::{
    arming::{Arming, InFlight},
    exits::Exits,
    goroutines::Goroutines,
    losses::Losses,
    path::History,
    probe::{
        Probes,
        connection::address_of,
        execs::{Execs, Taken},
    },
    requests::Sample,
    threads::Threads,
    upstreams::Upstreams,
    window::Windows,
};
pub use self::{
    arming::{LATE_NS, Need},
    losses::Skipped,
    probe::Sighting,
    runtimes::schedules_itself,
};
use crate::{
    event::{Event, Ignored, Listen, Overflows},
    record::{
        Record,
        abi::{ProcessRecord, Server, SocketRecord, SwitchRecord, kind},
    },
    units::{CgroupId, Cpu, MS, SECOND, Span, Time},
};

/// Where a connection went.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    pub address: SocketAddr,
    pub client_netns: u32,
    /// With the address as the server sees it, once the handshake has reached a listener.
    pub server: Option<(u32, SocketAddr)>,
}

/// What only the node can tell.
pub trait NodeFacts {
    /// The pod, or else the target, that a traced cgroup belongs to.
    fn home(&self, cgroup: CgroupId) -> Option<CgroupId>;
    /// Of any cgroup on the node.
    fn path(&mut self, cgroup: CgroupId) -> Option<String>;
    fn is_in_a_pod(&mut self, cgroup: CgroupId) -> bool;
    /// Whether a process of this age is its container's first, and so no exec.
    fn is_first_process(&mut self, cgroup: CgroupId, started: Time) -> bool;
    /// The container that `cgroup` is part of, and whether no process is left in it.
    fn container(&self, cgroup: CgroupId) -> Option<(CgroupId, bool)>;
    /// Whether a freezer holds it now.
    fn is_frozen(&self, cgroup: CgroupId) -> bool;
    /// Returns when the listener's container started, if that was seen.
    fn note_listener(&mut self, netns: u32, address: SocketAddr, cgroup: CgroupId) -> Option<Time>;
    /// The traced cgroup that should have answered.
    fn owner(&self, destination: &Destination) -> Option<CgroupId>;
    /// Whether it lies in a network namespace that the target shares with others.
    fn might_own(&self, destination: &Destination) -> bool;
    /// How many connections wait to be accepted there now.
    fn waiting(&self, destination: &Destination) -> Option<u32>;
    fn overflows(&mut self, destination: &Destination, span: Span) -> Option<Overflows>;
}

/// A record may be stamped a moment before it takes its place in the ring.
const DISORDER_NS: u64 = 20 * MS;
/// These two are for what comes between two ticks.
const MAX_PROCESS_RECORDS: usize = 16_384;
const MAX_LISTENERS: usize = 1024;
/// When memory for threads' steps or for windows runs short, whatever has lasted this long is let go.
const PATIENCE_WHEN_CROWDED_NS: u64 = 12 * SECOND;

/// How far things are decided.
#[derive(Clone, Copy)]
struct Horizon {
    now: Time,
    /// What began before this is concluded, finished or not.
    overdue: Time,
}

pub struct Reducer {
    start: Time,
    /// All records up to this time have been read.
    synced: Time,
    windows: Windows,
    threads: Threads,
    goroutines: Goroutines,
    probes: Probes,
    execs: Execs,
    exits: Exits,
    requests: Sample,
    /// Held until the node can be asked about their cgroups.
    processes: Vec<(ProcessRecord, Bytes, Bytes)>,
    listeners: Vec<SocketRecord>,
    upstreams: Upstreams,
    arming: Arming,
    lossy: Losses,
    lost_in_kernel: u64,
    lost_steps: u64,
    skipped: u64,
    skips_checked: Time,
    dropped: u64,
    loss_checked: (Time, u64),
}

impl Reducer {
    /// Any client's request for one of `probe_paths` counts as a probe.
    pub fn new(start: Time, probe_paths: Vec<String>) -> Self {
        Self {
            start,
            synced: start,
            windows: Windows::new(start),
            threads: Threads::default(),
            goroutines: Goroutines::default(),
            probes: Probes::new(probe_paths),
            execs: Execs::default(),
            exits: Exits::default(),
            requests: Sample::new(start),
            processes: Vec::new(),
            listeners: Vec::new(),
            upstreams: Upstreams::default(),
            arming: Arming::default(),
            lossy: Losses::default(),
            lost_in_kernel: 0,
            lost_steps: 0,
            skipped: 0,
            skips_checked: start,
            dropped: 0,
            loss_checked: (start, 0),
        }
    }

    pub fn push(&mut self, record: Record) {
        let mut kept = true;
        match record {
            Record::Window(window) => self.windows.push(&window),
            Record::Sched(step) => kept = self.threads.push(&step),
            Record::Switch(switch) => kept = self.push_switch(switch, None, None),
            Record::Sleep(sleep) => {
                let until = (sleep.until != 0).then_some(Time(sleep.until));
                kept = self.push_switch(sleep.switch, until, sleep.peer.socket_address());
            }
            Record::Question(question) => self.upstreams.push(&question),
            Record::Step(step) => kept = self.requests.push(&step),
            Record::Sync(at) => self.synced = at,
            Record::Goroutine(change) => kept = self.goroutines.push(&change),
            Record::Followed(_) | Record::GoProcess(_) => {}
            Record::Process(..) if self.processes.len() >= MAX_PROCESS_RECORDS => kept = false,
            Record::Process(process, ..) if Time(process.at) < self.start => {}
            Record::Process(process, file, arguments) => {
                self.processes.push((process, file, arguments))
            }
            Record::Socket(socket, head) => match socket.kind {
                kind::LISTEN if self.listeners.len() < MAX_LISTENERS => self.listeners.push(socket),
                kind::LISTEN => {}
                kind::CONNECT if Time(socket.at) < self.start => {}
                _ => {
                    self.threads.note_socket(&socket);
                    kept = match self.execs.push_socket(&socket) {
                        Taken::Yes => true,
                        Taken::No => self.probes.push(&socket, head, &self.threads.idle),
                        Taken::NoRoom => false,
                    };
                }
            },
        }
        self.dropped += u64::from(!kept);
    }

    /// `until` and `peer` are of the thread that leaves. False if there is no room.
    fn push_switch(
        &mut self,
        switch: SwitchRecord,
        until: Option<Time>,
        peer: Option<SocketAddr>,
    ) -> bool {
        switch.steps().all(|step| {
            let kept = self.threads.push(&step);
            if kept && step.kind == kind::SWITCH_OUT {
                let peer = peer.or(self.upstreams.resolver_awaited(&step));
                self.threads.note_awaited(&step, until, peer);
                self.threads.note_stolen(&step, switch.stolen);
            }
            kept
        })
    }

    /// The windows to ask the kernel about. In a cgroup that `can_wait`, one that opened since the
    /// last round is left to the hooks for now, as they see nearly every end.
    pub fn open_windows(
        &self,
        can_wait: impl Fn(CgroupId) -> bool,
    ) -> impl Iterator<Item = (CgroupId, Cpu)> {
        self.windows.open_but(self.synced, can_wait)
    }

    pub fn open_windows_of(&self, cgroup: CgroupId) -> impl Iterator<Item = (CgroupId, Cpu)> {
        self.windows.open_of(cgroup)
    }

    /// Whether the windows of these cgroups that close from now on count in totals, as at first.
    pub fn count_windows(&mut self, cgroups: &[CgroupId], counts: bool) {
        self.windows.count(cgroups, counts);
    }

    /// The traced cgroups that the next `settle` may speak of.
    pub fn cgroups(&self) -> impl Iterator<Item = CgroupId> {
        let listeners = self.listeners.iter().map(|socket| CgroupId(socket.cgroup));
        self.windows
            .cgroups()
            .chain(self.probes.cgroups())
            .chain(
                self.processes
                    .iter()
                    .map(|(process, ..)| CgroupId(process.cgroup)),
            )
            .chain(listeners)
            .chain(self.requests.cgroups())
    }

    /// One in how many turns the kernel should sample from now on, if that has changed.
    pub fn new_request_odds(&mut self, now: Time) -> Option<u32> {
        self.requests.new_odds(now)
    }

    /// Whether the kernel need no longer follow what it gave this id at `start`.
    pub fn is_over(&self, id: u64, start: Time) -> bool {
        start.plus(DISORDER_NS) < self.synced && !self.probes.follows(id) && !self.execs.follows(id)
    }

    /// The start of the oldest connection or exec that may yet be reported as a probe.
    pub fn undecided_since(&self) -> Option<Time> {
        let connections = self.probes.undecided().map(|(start, _)| start);
        let execs = self.execs.undecided().map(|(start, _)| start);
        connections.chain(execs).min()
    }

    /// A pod's windows are needed from its own oldest probe on, so that one which hangs does not
    /// hold those of the whole node.
    fn keep_windows(&mut self, now: Time, node: &dyn NodeFacts) {
        let execs = (self.execs.undecided()).map(|(start, cgroup)| (start, node.home(cgroup)));
        let mut oldest = BTreeMap::new();
        for (start, home) in self.probes.undecided().chain(execs) {
            let of_the_pod = oldest.entry(home).or_insert(now);
            *of_the_pod = start.min(*of_the_pod);
        }
        let of = |home| oldest.get(&home).copied().unwrap_or(now);
        let of_any = oldest.values().copied().min().unwrap_or(now);
        self.windows.now = now;
        (self.windows).keep_for_paths(|cgroup| match node.home(cgroup) {
            Some(home) => of(Some(home)).min(of(None)),
            None => of_any,
        });
    }

    pub fn forget_cgroup(&mut self, cgroup: CgroupId) {
        self.windows.forget_cgroup(cgroup);
        self.probes.forget_cgroup(cgroup);
        self.arming.forget_cgroup(cgroup);
    }

    /// The size of the thread histories, which is most of its memory.
    pub fn steps_held(&self) -> usize {
        self.threads.steps_held()
    }

    pub fn lost(&self) -> u64 {
        self.lost_in_kernel + self.dropped + self.lost_steps()
    }

    pub fn lost_steps(&self) -> u64 {
        self.lost_steps + self.probes.incomplete
    }

    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// Takes what was skipped between the last call and `at`.
    pub fn note_skips(&mut self, at: Time, skipped: Skipped) {
        let checked = std::mem::replace(&mut self.skips_checked, at);
        if skipped.all > 0 {
            self.lossy.skips.add(checked.to(at));
        }
        self.skipped += skipped.all;
        self.lost_steps += skipped.changes;
    }

    pub fn ignored(&self) -> Ignored {
        self.probes.ignored()
    }

    /// Takes the kernel's count of lost records as read at `at`, and what each pod has lost since
    /// the last reading.
    pub fn note_losses(
        &mut self,
        at: Time,
        lost_in_kernel: u64,
        by_pods: &[(Option<CgroupId>, u64)],
    ) {
        self.lost_in_kernel = lost_in_kernel;
        let common = lost_in_kernel + self.dropped;
        let (checked, before) = std::mem::replace(&mut self.loss_checked, (at, common));
        if common > before {
            self.lossy.add(None, checked.to(at));
        }
        for (home, count) in by_pods {
            self.lost_steps += count;
            self.lossy.add(*home, checked.to(at));
        }
    }

    /// From `at` on, the armed tier is attached, or is not. Until this is first called, it is.
    pub fn note_tier(&mut self, at: Time, is_armed: bool) {
        self.threads.note_tier(at, is_armed);
    }

    /// From `at` on, only the idle tier is attached, or more is.
    pub fn note_idle(&mut self, at: Time, is_idle: bool) {
        self.threads.idle.note(at, is_idle);
    }

    /// For a recorder, to which a probe that takes as long as it always does is not late. After a
    /// slow failure, the node is not calm for `idle_after_ns`.
    pub fn be_patient(&mut self, idle_after_ns: u64) {
        self.arming.idle_after_ns = Some(idle_after_ns);
    }

    /// For a [`crate::event::Round`], which is split by pod. Closed windows then come in batches,
    /// and open ones only with a probe of their own pod.
    pub fn serve_rounds(&mut self) {
        self.windows.in_batches = true;
    }

    pub fn never_sample(&mut self) {
        self.arming.never_samples = true;
    }

    pub fn need(&self, now: Time, node: &dyn NodeFacts) -> Need {
        let records = self.processes.iter().map(|(record, ..)| record);
        let ended = BTreeSet::from_iter(
            records
                .clone()
                .filter(|it| it.kind == kind::EXIT)
                .map(|it| it.entry),
        );
        let has_ended = |id| ended.contains(&id);
        let entered = (records.filter(|it| it.kind == kind::ENTER && !has_ended(it.entry)))
            .map(|it| InFlight::exec(Time(it.at), CgroupId(it.cgroup)));
        let running = self.execs.running().filter(|(id, _)| !has_ended(*id));
        let execs = entered.chain(running.map(|(_, exec)| exec));
        let in_flight = self.probes.in_flight(now, node).chain(execs);
        self.arming.need(now, self.threads.idle.lasts(), in_flight)
    }

    /// Where probes have gone that did not open just their own pod's gate, and that pod.
    pub fn take_lessons(&mut self) -> Vec<(Server, u64)> {
        self.probes.take_lessons()
    }

    /// Those of the last round's probes.
    pub fn take_sightings(&mut self) -> Vec<Sighting> {
        self.probes.take_sightings()
    }

    /// The pods whose threads must send nothing for now, so that the others' histories have room.
    pub fn over_budget(&self, node: &dyn NodeFacts) -> BTreeSet<CgroupId> {
        self.threads.over_budget(|cgroup| node.home(cgroup))
    }

    /// Everything that can be decided by now. With `end`, tracing is over and nothing waits.
    pub fn settle(&mut self, node: &mut dyn NodeFacts, end: Option<Time>) -> Vec<Event> {
        let now = end.unwrap_or(self.synced.minus(DISORDER_NS));
        let overdue = match end {
            Some(_) => Time(u64::MAX),
            None if self.threads.is_crowded() || self.windows.is_crowded() => {
                now.minus(PATIENCE_WHEN_CROWDED_NS)
            }
            None => Time(0),
        };
        let horizon = Horizon { now, overdue };
        let mut exits = Vec::new();
        for (record, file, arguments) in self.processes.drain(..) {
            match self.execs.push(&record, &file, &arguments, node) {
                Taken::Yes => {}
                Taken::No => exits.extend(self.exits.push(&record)),
                Taken::NoRoom => self.dropped += 1,
            }
        }
        self.keep_windows(now, node);
        let mut events = self.windows.take_closed(end);
        events.extend(exits.into_iter().chain(self.exits.settle(now, node)));
        for socket in self.listeners.drain(..) {
            let (cgroup, address) = (CgroupId(socket.cgroup), address_of(&socket));
            let started = node
                .note_listener(socket.netns, address, cgroup)
                .unwrap_or(Time(socket.since));
            events.push(Event::Listen(Listen {
                at: Time(socket.at),
                cgroup,
                port: address.port(),
                started,
                cpu_ns: socket.len,
            }));
        }
        self.upstreams.settle(now, node);
        for cgroup in self.probes.slow_servers(now, node) {
            if node.is_frozen(cgroup) {
                self.threads.note_frozen(cgroup, now);
            }
        }
        let history = History {
            threads: &self.threads,
            goroutines: &self.goroutines,
            windows: &self.windows,
            upstreams: &self.upstreams,
            losses: &self.lossy,
        };
        let mut probes = self.probes.settle(horizon, &history, node);
        probes.extend(self.execs.settle(horizon, &history, node));
        probes
            .iter()
            .for_each(|probe| self.arming.learn(probe, now));
        let requests = self.requests.settle(now, end.is_some(), node);
        if end.is_some() || !requests.is_empty() {
            events.extend(self.windows.open(|_| true));
        } else if !probes.is_empty() {
            let homes = BTreeSet::from_iter(probes.iter().map(|it| node.home(it.cgroup)));
            let is_probed = |cgroup| homes.contains(&node.home(cgroup));
            events.extend((self.windows).open(|it| !self.windows.in_batches || is_probed(it)));
        }
        events.extend(requests.into_iter().map(Event::Requests));
        events.extend(
            probes
                .into_iter()
                .map(|probe| Event::Probe(Box::new(probe))),
        );

        let oldest = self.undecided_since().map_or(now, |since| since.min(now));
        self.threads.forget_before(oldest);
        self.goroutines.forget_before(oldest);
        self.lossy.forget_before(oldest);
        self.upstreams.forget_before(oldest);
        events
    }
}

#[cfg(test)]
mod tests;
