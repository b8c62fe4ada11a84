//! Decides which connections are probes of the target, and joins the two hops of a sidecar's.

pub mod connection;
pub mod execs;
mod grpc;
mod http;
mod redirects;
mod sidecar;
mod unowned;

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use self::{connection::Connection, redirects::Redirects, unowned::Unowned};
use super::{
    Horizon, NodeFacts,
    arming::{Check, InFlight},
    path::{History, Origin},
    spells::Spells,
};
use crate::{
    event::{Anchor, Ignored, Overflows, Probe},
    record::abi::{MAX_FOLLOWED, Server, SocketRecord, kind, pod},
    units::{CgroupId, MS, Time},
};

const MAX_CONNECTIONS: usize = 2 * MAX_FOLLOWED as usize;
/// Distinct paths kept for each pod; the rest are reported as `OTHER_PATHS`.
const MAX_PATHS: usize = 64;
const MAX_PODS: usize = 4096;
/// A connection that has lasted this long is worth a look at its server.
const SLOW_NS: u64 = 200 * MS;
const OTHER_PATHS: &str = "(other)";

/// What a probe has shown of whether the idle tier would do for the next like it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sighting {
    /// It came from this cgroup of the v2 hierarchy.
    Prober {
        cgroup: CgroupId,
        start: Time,
        lacks_packets: bool,
    },
    /// A sidecar passed it on, by a connection of its own.
    Sidecar,
    /// Its address did not tell which container would answer.
    Listener,
}

pub struct Probes {
    probe_paths: Vec<String>,
    connections: HashMap<u64, Connection>,
    redirects: Redirects,
    unowned: Unowned,
    paths: HashMap<CgroupId, HashSet<String>>,
    ignored: Ignored,
    /// Taken after each round, and so no more than the connections that ended in one.
    lessons: Vec<(Server, u64)>,
    /// Of the same connections.
    sightings: Vec<Sighting>,
    /// Probes of which a hook missed a part.
    pub incomplete: u64,
}

impl Probes {
    pub fn new(probe_paths: Vec<String>) -> Self {
        Self {
            probe_paths,
            connections: HashMap::new(),
            redirects: Redirects::default(),
            unowned: Unowned::default(),
            paths: HashMap::new(),
            ignored: Ignored::default(),
            lessons: Vec::new(),
            sightings: Vec::new(),
            incomplete: 0,
        }
    }

    /// False if there is no room.
    pub fn push(&mut self, record: &SocketRecord, head: Bytes, idle: &Spells) -> bool {
        if record.kind != kind::CONNECT {
            if let Some(connection) = self.connections.get_mut(&record.probe) {
                let so_far = connection.start.to(Time(record.at));
                // What follows the prober's close changes nothing of how it was seen.
                if connection.is_open() {
                    connection.idle_until = idle.last_within(so_far).max(connection.idle_until);
                }
                connection.push(record, head);
            }
            return true;
        }
        let has_room = self.connections.len() < MAX_CONNECTIONS;
        if has_room {
            self.connections
                .insert(record.probe, Connection::new(record));
        }
        has_room
    }

    pub fn follows(&self, id: u64) -> bool {
        self.connections.contains_key(&id)
    }

    /// When each undecided one began, with its pod if the kernel knew that.
    pub fn undecided(&self) -> impl Iterator<Item = (Time, Option<CgroupId>)> {
        self.connections.values().map(|it| match it.gate.1 {
            pod::UNKNOWN_HOME | pod::FOREIGN_HOME => (it.start, None),
            home => (it.start, Some(CgroupId(home))),
        })
    }

    pub fn cgroups(&self) -> impl Iterator<Item = CgroupId> {
        self.connections.values().filter_map(Connection::served_by)
    }

    /// The connections to a traced pod that there is more to learn of.
    pub fn in_flight(&self, now: Time, node: &dyn NodeFacts) -> impl Iterator<Item = InFlight> {
        // A slow one counts until it is learnt from, as hooks just detached are slow to attach again.
        let open = (self.connections.values())
            .filter(move |it| it.ended_slowly() || !it.is_due(now, &self.probe_paths));
        open.filter_map(|it| {
            let cgroup = it.owner(node)?;
            let request = Some((it.destination.address.port(), it.path()));
            Some(InFlight::new(it.start, Check { cgroup, request }))
        })
    }

    pub fn take_lessons(&mut self) -> Vec<(Server, u64)> {
        std::mem::take(&mut self.lessons)
    }

    pub fn take_sightings(&mut self) -> Vec<Sighting> {
        std::mem::take(&mut self.sightings)
    }

    /// The cgroups that are slow to answer a connection.
    pub fn slow_servers(&self, now: Time, node: &dyn NodeFacts) -> HashSet<CgroupId> {
        let slow = self
            .connections
            .values()
            .filter(|it| now.since(it.start) > SLOW_NS);
        slow.filter_map(|it| it.owner(node)).collect()
    }

    pub fn ignored(&self) -> Ignored {
        Ignored {
            unowned: self.unowned.failures(),
            ..self.ignored
        }
    }

    pub fn settle(
        &mut self,
        horizon: Horizon,
        history: &History,
        node: &mut dyn NodeFacts,
    ) -> Vec<Probe> {
        self.look_around(horizon.now, node);
        let mut due = self.take_due(horizon);
        self.lessons = Vec::from_iter(due.iter().filter_map(|it| lesson(it, node)));
        self.sightings.clear();
        let mut probes = Vec::new();
        while let Some(connection) = due.pop() {
            let hop = connection
                .pick_hop(due.iter())
                .map(|index| due.remove(index));
            if let Some(probe) =
                self.conclude(&connection, hop.as_ref(), horizon.now, history, node)
            {
                probes.extend(self.redirects.join(probe, &connection));
            }
        }
        probes.extend(self.redirects.release(horizon, self.connections.values()));
        probes.extend(self.unowned.adopt(horizon.now, node));
        for probe in &mut probes {
            self.cap_paths(probe, node);
        }
        probes
    }

    /// Asks for what may be gone by the time that a connection ends.
    fn look_around(&mut self, now: Time, node: &mut dyn NodeFacts) {
        let mut waiting = HashMap::new();
        for connection in self.connections.values_mut() {
            if let Some(client) = connection.client {
                connection
                    .from_a_pod
                    .get_or_insert_with(|| node.is_in_a_pod(client.cgroup));
            }
            if connection.idle_until.is_some() && connection.listener.is_none() {
                connection.listener = node.owner(&connection.destination);
            }
            if connection.is_knocking(now) {
                let to = &connection.destination;
                connection.waiting = connection.waiting.max(
                    *waiting
                        .entry(to.address)
                        .or_insert_with(|| node.waiting(to)),
                );
            }
        }
    }

    /// The latest first. A connection and its possible second hops come out together.
    fn take_due(&mut self, horizon: Horizon) -> Vec<Connection> {
        let is_due = |connection: &Connection| {
            connection.start < horizon.overdue || connection.is_due(horizon.now, &self.probe_paths)
        };
        let inner: Vec<(&u64, &Connection)> = self
            .connections
            .iter()
            .filter(|(_, c)| c.is_from_target())
            .collect();
        let mut waiting = HashSet::new();
        for (id, connection) in &self.connections {
            let hops: Vec<_> = inner
                .iter()
                .filter(|(_, hop)| connection.may_have_made(hop))
                .collect();
            if !is_due(connection) || hops.iter().any(|(_, hop)| !is_due(hop)) {
                waiting.insert(*id);
                waiting.extend(hops.iter().map(|(id, _)| **id));
            }
        }
        // A due connection whose hop another still claims waits with it.
        for (id, connection) in &self.connections {
            if inner
                .iter()
                .any(|(hop_id, hop)| waiting.contains(hop_id) && connection.may_have_made(hop))
            {
                waiting.insert(*id);
            }
        }
        let due = self
            .connections
            .extract_if(|id, _| !waiting.contains(id))
            .map(|(_, connection)| connection);
        let mut due: Vec<Connection> = due
            .filter(|connection| connection.start < horizon.now)
            .collect();
        due.sort_by_key(|connection| std::cmp::Reverse(connection.start));
        due
    }

    fn conclude(
        &mut self,
        connection: &Connection,
        hop: Option<&Connection>,
        now: Time,
        history: &History,
        node: &mut dyn NodeFacts,
    ) -> Option<Probe> {
        let to = connection.destination;
        let Some((mut probe, origin)) = connection.conclude(now, &self.probe_paths) else {
            self.ignored.unread +=
                u64::from(connection.was_left_unread() && node.owner(&to).is_some());
            return None;
        };
        let watched = connection.start.to(origin.at);
        let owner = connection.served_by().or_else(|| node.owner(&to));
        if let Some(client) = connection
            .client
            .filter(|client| client.traced && !probe.other_client)
        {
            let at_home = owner.is_none_or(|owner| node.home(owner) == node.home(client.cgroup));
            self.ignored.from_inside += u64::from(at_home && owner.is_some());
            if at_home {
                return None;
            }
        }
        if connection.from_a_pod == Some(true) && !probe.other_client {
            return None;
        }
        let Some(cgroup) = owner else {
            let (_, home) = connection.gate;
            let may_be_traced =
                home != pod::FOREIGN_HOME && (home != pod::UNKNOWN_HOME || node.might_own(&to));
            if connection.idle_until.is_some() && to.server.is_some() && may_be_traced {
                self.sightings.push(Sighting::Listener);
            }
            probe.critical_path.time.unknown_ns = watched.len_ns();
            probe.lossy = history.lost_any(None, watched);
            self.unowned.hold(to, probe, node);
            return None;
        };
        probe.cgroup = cgroup;
        self.sightings.push(Sighting::Prober {
            cgroup: connection.prober_cgroup,
            start: connection.start,
            lacks_packets: connection.lacks_packets(),
        });
        if connection.served_by().is_some() && node.owner(&to) != owner {
            self.sightings.push(Sighting::Listener);
        }
        if connection.stalled_in_handshake(now) {
            probe.overflows = node.overflows(&to, watched).map(|found| Overflows {
                waiting: connection.waiting,
                ..found
            });
        }
        // With no full queue to explain, a SYN that nobody heard has nothing to do with any thread.
        let unheard = to.server.is_none() && probe.overflows.is_none_or(|found| found.rise == 0);
        let origin = if unheard && origin.thread.is_none() {
            Origin {
                anchor: Anchor::None,
                ..origin
            }
        } else {
            origin
        };
        let first = connection.leg(&origin, now);
        let legs = hop
            .and_then(|hop| sidecar::second_hop(&mut probe, &first, hop, now, node))
            .or_else(|| sidecar::diverted(&mut probe, &first, &to, node))
            .unwrap_or(vec![first]);
        if probe.hop.as_ref().is_some_and(|hop| !hop.unseen) {
            self.sightings.push(Sighting::Sidecar);
        }
        let home = node.home(cgroup).map(|home| home.0);
        if connection.gate.1 == pod::UNKNOWN_HOME || Some(connection.gate.1) == home {
            history.trace(&mut probe, &legs, node);
        } else {
            // Its address has changed hands, so its threads were not followed.
            (probe.lossy, probe.critical_path.time.unknown_ns) = (true, watched.len_ns());
        }
        let were_skipped = history.losses.skips.overlap_ns(connection.start.to(now)) > 0;
        if [connection]
            .into_iter()
            .chain(hop)
            .any(|it| it.is_incomplete(were_skipped))
        {
            (probe.lossy, self.incomplete) = (true, self.incomplete + 1);
        }
        Some(probe)
    }

    pub fn forget_cgroup(&mut self, cgroup: CgroupId) {
        self.paths.remove(&cgroup);
    }

    fn cap_paths(&mut self, probe: &mut Probe, node: &dyn NodeFacts) {
        let Some(path) = &mut probe.path else { return };
        if self.paths.len() >= MAX_PODS {
            self.paths.clear();
        }
        let known = self
            .paths
            .entry(node.home(probe.cgroup).unwrap_or(probe.cgroup))
            .or_default();
        if known.len() < MAX_PATHS {
            known.insert(path.clone());
        } else if !known.contains(path) {
            *path = OTHER_PATHS.into();
        }
    }
}

/// Whose its destination is, if the kernel did not have that right.
fn lesson(connection: &Connection, node: &dyn NodeFacts) -> Option<(Server, u64)> {
    let (destination, opened) = connection.gate;
    let owner = connection.owner(node);
    let home = match owner.and_then(|owner| node.home(owner)) {
        _ if connection.is_foreign() => pod::FOREIGN_HOME,
        Some(home) => home.0,
        None => pod::UNKNOWN_HOME,
    };
    // Only a read shows that a server is not traced.
    let is_sure = connection.idle_until.is_none() || home != pod::UNKNOWN_HOME;
    (home != opened && is_sure).then_some((destination, home))
}
