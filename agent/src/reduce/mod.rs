//! Turns the kernel's records into events: windows, and probes with their paths. Pure.

mod connection;
mod http;
mod path;
mod threads;
mod windows;

use std::{
    collections::{HashMap, VecDeque},
    net::SocketAddr,
};

use self::{connection::Connection, path::Walk, threads::Threads, windows::Windows};
use crate::{
    event::{Ending, Event, Ignored, Overflows, Probe},
    kernel::{
        abi::{MAX_SOCKETS, SocketRecord, kind},
        record::Record,
    },
    spans::SpanSet,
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
pub trait Surroundings {
    /// The pod, or else the target, that a traced cgroup belongs to.
    fn home(&self, cgroup: CgroupId) -> Option<CgroupId>;
    fn is_in_a_pod(&mut self, cgroup: CgroupId) -> bool;
    fn note_listener(&mut self, netns: u32, address: SocketAddr, cgroup: CgroupId);
    /// The traced cgroup that should have answered.
    fn owner(&self, destination: &Destination) -> Option<CgroupId>;
    /// Whether it lies in a network namespace that the target shares with others.
    fn might_own(&self, destination: &Destination) -> bool;
    fn overflows(&mut self, destination: &Destination, span: Span) -> Option<Overflows>;
}

/// Failed probes of no known owner are kept, as a slow starter has yet to open its port.
const MAX_UNOWNED: usize = 256;
const UNOWNED_FOR_NS: u64 = 600 * SECOND;
/// A record may be stamped a moment before it takes its place in the ring.
const DISORDER_NS: u64 = 20 * MS;

pub struct Reducer {
    start: Time,
    /// All records up to this time have been read.
    synced: Time,
    windows: Windows,
    threads: Threads,
    connections: HashMap<u64, Connection>,
    listeners: Vec<SocketRecord>,
    unowned: VecDeque<(Destination, Probe)>,
    lossy: SpanSet,
    lost_in_kernel: u64,
    dropped: u64,
    loss_checked: (Time, u64),
    ignored: Ignored,
}

impl Reducer {
    pub fn new(start: Time) -> Self {
        Self {
            start,
            synced: start,
            windows: Windows::new(start),
            threads: Threads::default(),
            connections: HashMap::new(),
            listeners: Vec::new(),
            unowned: VecDeque::new(),
            lossy: SpanSet::default(),
            lost_in_kernel: 0,
            dropped: 0,
            loss_checked: (start, 0),
            ignored: Ignored::default(),
        }
    }

    pub fn push(&mut self, record: Record) {
        match record {
            Record::Window(window) => self.windows.push(&window),
            Record::Sched(step) => self.dropped += u64::from(!self.threads.push(&step)),
            Record::Sync(at) => self.synced = at,
            Record::Socket(socket, head) => match socket.kind {
                kind::LISTEN if self.listeners.len() < MAX_SOCKETS as usize => {
                    self.listeners.push(socket);
                }
                kind::CONNECT => self.connect(&socket),
                _ => {
                    if let Some(connection) = self.connections.get_mut(&socket.probe) {
                        connection.push(&socket, head);
                    }
                }
            },
        }
    }

    fn connect(&mut self, socket: &SocketRecord) {
        if Time(socket.at) < self.start {
            return;
        }
        if socket.traced != 0 {
            self.ignored.from_inside += 1;
        } else if self.connections.len() < 4 * MAX_SOCKETS as usize {
            self.connections
                .insert(socket.probe, Connection::new(socket));
        } else {
            self.dropped += 1;
        }
    }

    pub fn open_windows(&self) -> impl Iterator<Item = (CgroupId, Cpu)> {
        self.windows.open()
    }

    /// The traced cgroups that the next `settle` may speak of.
    pub fn cgroups(&self) -> impl Iterator<Item = CgroupId> {
        let servers = self.connections.values().filter_map(Connection::served_by);
        let listeners = self.listeners.iter().map(|socket| CgroupId(socket.cgroup));
        self.windows.cgroups().chain(servers).chain(listeners)
    }

    pub fn is_over(&self, probe: u64, start: Time) -> bool {
        start.plus(DISORDER_NS) < self.synced && !self.connections.contains_key(&probe)
    }

    pub fn forget_cgroup(&mut self, cgroup: CgroupId) {
        self.windows.forget_cgroup(cgroup);
    }

    pub fn lost(&self) -> u64 {
        self.lost_in_kernel + self.dropped
    }

    pub fn ignored(&self) -> Ignored {
        self.ignored
    }

    /// Takes the kernel's count of lost records, as read at `at`.
    pub fn note_losses(&mut self, at: Time, lost_in_kernel: u64) {
        self.lost_in_kernel = lost_in_kernel;
        let (checked, before) =
            std::mem::replace(&mut self.loss_checked, (at, lost_in_kernel + self.dropped));
        if self.lost() > before {
            self.lossy.add(checked.to(at));
        }
    }

    /// Everything that can be decided by now. With `end`, tracing is over and nothing waits.
    pub fn settle(&mut self, node: &mut impl Surroundings, end: Option<Time>) -> Vec<Event> {
        for socket in self.listeners.drain(..) {
            node.note_listener(
                socket.netns,
                connection::address_of(&socket),
                CgroupId(socket.cgroup),
            );
        }
        let now = end.unwrap_or(self.synced.minus(DISORDER_NS));
        let is_due = |_: &u64, connection: &mut Connection| end.is_some() || connection.is_due(now);
        let mut due: Vec<Connection> = self
            .connections
            .extract_if(is_due)
            .map(|(_, due)| due)
            .collect();
        due.retain(|connection| connection.start < now);
        due.sort_by_key(|connection| connection.start);

        let mut events = self.windows.take_closed(end);
        let open = self.windows.open_until(now);
        let mut probes: Vec<Probe> = due
            .iter()
            .filter_map(|due| self.conclude(due, now, node))
            .collect();
        probes.extend(self.adopt_unowned(now, node));
        if end.is_some() || !probes.is_empty() {
            events.extend(open);
        }
        events.extend(
            probes
                .into_iter()
                .map(|probe| Event::Probe(Box::new(probe))),
        );

        let oldest = self
            .connections
            .values()
            .map(|connection| connection.start)
            .min();
        let oldest = oldest.unwrap_or(now).min(now);
        self.threads.forget_before(oldest);
        self.windows.forget_before(oldest);
        self.lossy.forget_before(oldest);
        events
    }

    fn conclude(
        &mut self,
        connection: &Connection,
        now: Time,
        node: &mut impl Surroundings,
    ) -> Option<Probe> {
        let (mut probe, origin) = connection.conclude(now)?;
        if node.is_in_a_pod(connection.client) {
            return None;
        }
        let destination = connection.destination;
        let watched = connection.start.to(origin.at);
        probe.lossy = self
            .lossy
            .overlap_ns(Span::new(probe.start, watched.len_ns().max(probe.end_ns)))
            > 0;
        probe.route.time.unknown_ns = watched.len_ns();

        let Some(cgroup) = connection.served_by().or_else(|| node.owner(&destination)) else {
            if !matches!(probe.ending, Ending::Answered | Ending::Open) {
                self.hold(destination, probe, node);
            }
            return None;
        };
        probe.cgroup = cgroup;
        if connection.stalled_in_handshake(now) {
            probe.overflows = node.overflows(&destination, watched);
        }
        let home = node.home(cgroup);
        let same_pod =
            |other: CgroupId| other == cgroup || (home.is_some() && node.home(other) == home);
        probe.route = Walk::new(&self.threads, &self.windows, &same_pod).route(&probe, &origin);
        Some(probe)
    }

    fn hold(&mut self, destination: Destination, probe: Probe, node: &impl Surroundings) {
        if self.unowned.len() == MAX_UNOWNED {
            self.unowned.pop_front();
        }
        let failed = probe.ending != Ending::Connected;
        if failed && node.might_own(&destination) {
            self.ignored.unowned += 1;
        }
        self.unowned.push_back((destination, probe));
    }

    fn adopt_unowned(&mut self, now: Time, node: &impl Surroundings) -> Vec<Probe> {
        let mut adopted = Vec::new();
        self.unowned.retain(|(destination, probe)| {
            let Some(cgroup) = node.owner(destination) else {
                // One that reached a listener belongs to whoever was listening then.
                let patience = if destination.server.is_some() {
                    3 * SECOND
                } else {
                    UNOWNED_FOR_NS
                };
                return now.since(probe.start.plus(probe.route.time.total_ns())) < patience;
            };
            if probe.ending != Ending::Connected && node.might_own(destination) {
                self.ignored.unowned = self.ignored.unowned.saturating_sub(1);
            }
            adopted.push(Probe {
                cgroup,
                ..probe.clone()
            });
            false
        });
        adopted
    }
}

#[cfg(test)]
mod tests;
