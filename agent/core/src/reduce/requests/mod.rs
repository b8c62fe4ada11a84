//! Turns the sampled steps on the ports of `--requests` into timed requests, and finds their owners.

mod connection;
mod extent;
mod odds;
mod tls;
mod wire;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::SocketAddr,
};

use self::{
    connection::{Connection, Context, Finding},
    extent::Pauses,
    odds::Odds,
    tls::Tickets,
};
use super::{Destination, NodeFacts};
use crate::{
    event::Requests,
    record::abi::{MAX_REQUEST_CONNECTIONS, StepRecord, kind},
    units::{CgroupId, MS, Time},
};

const MAX_SERVERS: usize = 4096;
/// Findings that wait for the next event.
const MAX_HELD: usize = 65_536;
const EVENT_GAP_NS: u64 = 500 * MS;
/// HTTP/2 under TLS shows itself only after its first exchange, which must then be taken back.
const TLS_HELD_NS: u64 = 500 * MS;

/// A network namespace, and an address in it.
type Address = (u32, SocketAddr);
/// A socket, and when it was first seen.
type Id = (u64, u64);

/// What is known of the server at an address.
#[derive(Default)]
struct Server {
    writer: Option<CgroupId>,
    tickets: Tickets,
    pauses: Pauses,
    /// Whether connections under TLS have been found to multiplex, and not to.
    multiplexes: bool,
    takes_turns: bool,
    /// Up to when its accept queue has been looked at.
    checked: Option<Time>,
}

struct Followed {
    id: Id,
    address: Address,
    writer: Option<CgroupId>,
    turn: u32,
    connection: Connection,
}

struct Held {
    finding: Finding,
    due: Time,
    id: Id,
    address: Address,
    writer: Option<CgroupId>,
    is_tls: bool,
    has_shaken_hands: bool,
}

#[derive(Default)]
struct Findings {
    start: Time,
    servers: HashMap<Address, Server>,
    held: Vec<Held>,
    losses: u32,
}

impl Findings {
    /// Keeps what `judge` finds. False if there is no room.
    fn gather(
        &mut self,
        followed: &mut Followed,
        at: Time,
        judge: impl FnOnce(&mut Connection, &mut Context),
    ) -> bool {
        if self.servers.len() >= MAX_SERVERS {
            self.servers.clear();
        }
        let server = self.servers.entry(followed.address).or_default();
        server.writer = followed.writer.or(server.writer);
        let mut found = Vec::new();
        let mut context = Context {
            tickets: &mut server.tickets,
            pauses: &mut server.pauses,
            losses: self.losses,
            found: &mut found,
        };
        judge(&mut followed.connection, &mut context);
        let is_tls = followed.connection.is_tls;
        server.multiplexes |= is_tls && found.contains(&Finding::Multiplexed);
        let has_room = self.held.len() + found.len() <= MAX_HELD;
        let held = found.into_iter().map(|finding| Held {
            finding,
            due: at.plus(if is_tls { TLS_HELD_NS } else { 0 }),
            id: followed.id,
            address: followed.address,
            writer: followed.writer,
            is_tls,
            has_shaken_hands: followed.connection.has_shaken_hands,
        });
        self.held.extend(held.filter(|_| has_room));
        has_room
    }

    /// One event for each cgroup and port, of all that was due by `due`.
    fn take(&mut self, now: Time, due: Time, node: &mut dyn NodeFacts) -> Vec<Requests> {
        let multiplexed = self.held.iter();
        let multiplexed = multiplexed.filter(|it| it.is_tls && it.finding == Finding::Multiplexed);
        let multiplexed: HashSet<Id> = multiplexed.map(|it| it.id).collect();
        self.held
            .retain(|it| it.finding == Finding::Multiplexed || !multiplexed.contains(&it.id));
        let mut events = BTreeMap::new();
        for held in self.held.extract_if(.., |held| held.due <= due) {
            let (mut server, port) = (self.servers.get_mut(&held.address), held.address.1.port());
            let writer = held.writer.or(server.as_ref().and_then(|it| it.writer));
            let Some(cgroup) = writer.or_else(|| node.owner(&destination(held.address))) else {
                continue;
            };
            let event = events.entry((cgroup, port)).or_insert(Requests {
                at: now,
                cgroup,
                port,
                whole: true,
                ..Requests::default()
            });
            let checked = server
                .as_mut()
                .map_or(Some(now), |it| it.checked.replace(now));
            let from = checked.unwrap_or(self.start);
            event.overflowed |= from < now
                && (node.overflows(&destination(held.address), from.to(now)))
                    .is_some_and(|it| it.rise > 0);
            let is_unvetted = held.is_tls && !held.has_shaken_hands;
            let is_suspect = is_unvetted
                && (server.as_ref()).is_some_and(|it| it.multiplexes && !it.takes_turns);
            match held.finding {
                Finding::Timed(request) if !is_suspect => {
                    event.arrived += u64::from(request.one_in);
                    event.unvetted += u64::from(is_unvetted);
                    event.timed.push(request);
                    server.into_iter().for_each(|it| {
                        it.takes_turns |= held.has_shaken_hands && !request.unanswered;
                    });
                }
                Finding::Timed(_) | Finding::Untimed => event.untimed += 1,
                Finding::Multiplexed => event.multiplexed += 1,
            }
        }
        events.into_values().collect()
    }
}

fn destination((netns, address): Address) -> Destination {
    Destination {
        address,
        client_netns: 0,
        server: Some((netns, address)),
    }
}

pub struct Sample {
    /// By socket.
    followed: HashMap<u64, Followed>,
    findings: Findings,
    odds: Odds,
    last_event: Time,
}

impl Sample {
    pub fn new(start: Time) -> Self {
        Self {
            followed: HashMap::new(),
            findings: Findings {
                start,
                ..Findings::default()
            },
            odds: Odds::new(start),
            last_event: start,
        }
    }

    /// False if there is no room.
    pub fn push(&mut self, step: &StepRecord) -> bool {
        let (id, at) = ((step.socket, step.since), Time(step.at));
        let Some(address) = step.server.end.socket_address() else {
            return true;
        };
        let address = (step.server.netns, address);
        self.findings.losses = self.findings.losses.max(step.losses);
        let known = self.followed.remove(&step.socket);
        let mut followed = known.filter(|it| it.id == id).unwrap_or(Followed {
            id,
            address,
            writer: None,
            turn: 0,
            connection: Connection::default(),
        });
        if std::mem::replace(&mut followed.turn, step.turn) != step.turn {
            self.odds.count_turn(step.one_in);
        }
        match step.kind {
            kind::STEP_FOREIGN => return true,
            kind::STEP_NO_ROOM => {
                return self.findings.gather(&mut followed, at, |_, context| {
                    context.found.push(Finding::Untimed);
                });
            }
            kind::STEP_WROTE => followed.writer = Some(CgroupId(step.cgroup)),
            _ => {}
        }
        let kept = self
            .findings
            .gather(&mut followed, at, |connection, context| {
                connection.push(step, context);
            });
        let has_room = self.followed.len() < MAX_REQUEST_CONNECTIONS as usize;
        if step.kind != kind::STEP_CLOSED && has_room {
            self.followed.insert(step.socket, followed);
        }
        kept && has_room
    }

    pub fn new_odds(&mut self, now: Time) -> Option<u32> {
        self.odds.adjust(now)
    }

    pub fn cgroups(&self) -> impl Iterator<Item = CgroupId> {
        self.findings.held.iter().filter_map(|held| held.writer)
    }

    /// At the end, every request that still waits is given as unanswered.
    pub fn settle(&mut self, now: Time, is_end: bool, node: &mut dyn NodeFacts) -> Vec<Requests> {
        if !is_end && now.since(self.last_event) < EVENT_GAP_NS {
            return Vec::new();
        }
        self.last_event = now;
        let waiting = self.followed.values_mut();
        let mut waiting: Vec<_> = waiting
            .filter(|it| it.connection.is_waiting() || it.connection.is_replying())
            .collect();
        // So that a tape replays to the same events.
        waiting.sort_by_key(|it| it.id);
        for followed in waiting {
            self.findings.gather(followed, now, |connection, context| {
                connection.age(now, context);
                if is_end {
                    connection.end(now, context);
                }
            });
        }
        let due = if is_end { Time(u64::MAX) } else { now };
        self.findings.take(now, due, node)
    }
}

#[cfg(test)]
mod tests;
