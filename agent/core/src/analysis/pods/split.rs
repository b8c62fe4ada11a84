//! Splits a node's events into a stream for each pod, as if that pod alone were traced.

use std::collections::{BTreeMap, HashMap};

use crate::event::Round;
use crate::{
    analysis::{clock::Clock, specs},
    event::{
        Cgroup, Counters, Event, Header, Ignored, LimitChange, Names, Role, Spec, SpecSource, Tick,
    },
    removed::RemovedCgroups,
    units::{CgroupId, SECOND, Time},
};

/// How long a removed pod is kept for its last probes, and the last word on its containers.
const LINGER_NS: u64 = 20 * SECOND;
/// A new cgroup is found sooner than this.
const DISCOVERY_NS: u64 = 2 * SECOND;
const MAX_DEPTH: usize = 32;

/// What a round adds to one pod's stream. The first starts with a header.
#[derive(Default)]
pub struct Share {
    pub events: Vec<Event>,
    /// It ends with a tick at which a capture can start or end, and agree with the kernel.
    pub is_checkpoint: bool,
    /// The stream ends here.
    pub is_last: bool,
}

struct Member {
    cgroup: Cgroup,
    /// `None` above the targets.
    home: Option<CgroupId>,
    limit: Option<LimitChange>,
    gone: Option<Time>,
}

/// A pod, a container outside any pod, or the rest of a target.
#[derive(Default)]
struct Home {
    /// The levels over it, the highest first.
    above: Vec<CgroupId>,
    /// The splitter's, as of its last tick.
    epoch: u64,
    /// The names that the given specs were last offered to.
    offered: Option<(Option<String>, Option<String>)>,
}

/// Bounded by the cgroups that the node watches.
#[derive(Default)]
pub struct PodSplitter {
    header: Header,
    clock: Clock,
    tick: Tick,
    /// Rises when every stream needs a tick: records were lost, or the clock was set.
    epoch: u64,
    members: HashMap<CgroupId, Member>,
    /// No second `Gone` would come for one that was taken in again.
    removed: RemovedCgroups,
    homes: BTreeMap<CgroupId, Home>,
    given: Vec<Spec>,
    swept: Time,
}

type Shares = BTreeMap<CgroupId, Share>;

fn send(shares: &mut Shares, home: CgroupId, event: Event) {
    shares.entry(home).or_default().events.push(event);
}

impl PodSplitter {
    /// The last tick.
    pub fn now(&self) -> &Tick {
        &self.tick
    }

    pub fn wall(&self, time: Time) -> String {
        self.clock.wall(time)
    }

    /// By home. Most pods have no share in most rounds.
    pub fn split(&mut self, round: Round) -> Shares {
        let mut shares = Shares::new();
        for event in round.events {
            self.send_to_its_pod(event, &mut shares);
        }
        let mut counters = BTreeMap::new();
        for reading in round.readings {
            if self.homes.contains_key(&reading.home) {
                shares.entry(reading.home).or_default();
                counters.insert(reading.home, reading.counters);
            }
        }
        self.sweep(&mut shares);
        shares.retain(|home, share| {
            let is_gone = self.members.get(home).is_none_or(|own| own.gone.is_some());
            let counters = counters.remove(home).or(is_gone.then(Vec::new));
            self.close(*home, share, counters);
            !share.events.is_empty()
        });
        shares
    }

    /// A tick for a pod that has gone, whose counters will never be read again.
    pub fn last_checkpoint(&mut self, home: CgroupId) -> Option<Share> {
        self.members.get(&home)?.gone?;
        let mut share = Share::default();
        self.close(home, &mut share, Some(Vec::new()));
        Some(share)
    }

    fn close(&mut self, home: CgroupId, share: &mut Share, counters: Option<Vec<Counters>>) {
        // Open windows are sent for the sake of a probe, which may be another pod's.
        if !share.events.iter().any(|e| matches!(e, Event::Probe(_))) {
            share
                .events
                .retain(|event| !matches!(event, Event::Window(window) if window.open));
        }
        let is_routine = |event: &Event| {
            matches!(
                event,
                Event::Window(_) | Event::Windows(_) | Event::Probe(_) | Event::Spending(_)
            )
        };
        let is_behind = self
            .homes
            .get_mut(&home)
            .is_some_and(|home| std::mem::replace(&mut home.epoch, self.epoch) != self.epoch);
        share.is_checkpoint = counters.is_some();
        if share.is_checkpoint || is_behind || !share.events.iter().all(is_routine) {
            share.events.push(Event::Tick(Tick {
                counters: counters.unwrap_or_default(),
                ..self.tick.clone()
            }));
        }
    }

    fn send_to_its_pod(&mut self, event: Event, shares: &mut Shares) {
        let cgroup = match event {
            Event::Header(header) => {
                self.clock.set(header.at, &header.wall);
                self.tick.at = header.at;
                self.header = *header;
                return;
            }
            Event::Tick(tick) => return self.advance(tick),
            Event::Cgroup(cgroup) => return self.describe(*cgroup, shares),
            Event::Spec(spec) if spec.source == SpecSource::File => return self.given.push(*spec),
            Event::Spec(ref spec) => {
                let fits = |names: &Names| names.pod.is_some() && specs::fit(spec, names).is_some();
                return self.send_by_name(&event, fits, shares);
            }
            Event::PodEvent(ref said) => {
                let fits = |names: &Names| {
                    names.pod.as_ref() == Some(&said.pod)
                        && names.namespace.as_ref() == Some(&said.namespace)
                };
                return self.send_by_name(&event, fits, shares);
            }
            Event::Limit(change) => {
                if let Some(member) = self.members.get_mut(&change.cgroup) {
                    member.limit = Some(change);
                }
                let below = self.homes.iter();
                for (home, _) in below.filter(|(_, home)| home.above.contains(&change.cgroup)) {
                    send(shares, *home, event.clone());
                }
                change.cgroup
            }
            Event::Gone { at, cgroup } => {
                if let Some(member) = self.members.get_mut(&cgroup) {
                    member.gone = Some(at);
                }
                cgroup
            }
            Event::Listen(ref listen) => listen.cgroup,
            Event::Signal(ref signal) => signal.cgroup,
            Event::Exit(ref exit) => exit.cgroup,
            Event::Window(_) | Event::Windows(_) => match event.windows().first() {
                Some(window) => window.cgroup,
                None => return,
            },
            Event::Requests(ref requests) => requests.cgroup,
            Event::Spending(ref spending) => spending.cgroup,
            Event::Probe(ref probe) => probe.cgroup,
            Event::Untraced(_) | Event::Experiment(_) | Event::End { .. } | Event::Unknown => {
                return;
            }
        };
        let home = self.members.get(&cgroup).and_then(|member| member.home);
        if let Some(home) = home.filter(|home| self.homes.contains_key(home)) {
            send(shares, home, event);
        }
    }

    fn advance(&mut self, tick: Tick) {
        let was_set = self.clock.set(tick.at, &tick.wall);
        self.epoch += u64::from(was_set || tick.lost != self.tick.lost);
        self.tick = Tick {
            // Of the whole node, only these may be any pod's.
            ignored: Ignored {
                unowned: tick.ignored.unowned,
                ..Ignored::default()
            },
            counters: Vec::new(),
            ..tick
        };
    }

    fn send_by_name(&self, event: &Event, fits: impl Fn(&Names) -> bool, shares: &mut Shares) {
        let named = self
            .members
            .values()
            .filter(|member| fits(&member.cgroup.names));
        let mut homes = Vec::from_iter(named.filter_map(|member| member.home));
        homes.sort_unstable();
        homes.dedup();
        for home in homes
            .into_iter()
            .filter(|home| self.homes.contains_key(home))
        {
            send(shares, home, event.clone());
        }
    }

    /// As the node decides it.
    fn home_for(&self, cgroup: &Cgroup) -> Option<CgroupId> {
        let parent = cgroup.parent.and_then(|id| self.members.get(&id));
        let inherited = parent.and_then(|parent| parent.home);
        let is_pod = |id: &CgroupId| {
            let home = self.members.get(id);
            home.is_some_and(|home| home.cgroup.role == Role::Pod)
        };
        match cgroup.role {
            Role::Ancestor => None,
            Role::Pod => Some(cgroup.id),
            Role::Container => inherited.filter(is_pod).or(Some(cgroup.id)),
            Role::Infrastructure | Role::Plain => inherited.or(Some(cgroup.id)),
        }
    }

    fn describe(&mut self, cgroup: Cgroup, shares: &mut Shares) {
        let id = cgroup.id;
        let home = match self.members.get_mut(&id) {
            Some(member) => {
                member.cgroup = cgroup.clone();
                member.home
            }
            None if self.removed.contains(id) => return,
            None => {
                let member = Member {
                    home: self.home_for(&cgroup),
                    cgroup: cgroup.clone(),
                    limit: None,
                    gone: None,
                };
                let home = self.members.entry(id).or_insert(member).home;
                if home == Some(id) {
                    self.open(&cgroup, shares);
                }
                home
            }
        };
        let Some((id, home)) = home.and_then(|id| Some((id, self.homes.get_mut(&id)?))) else {
            return;
        };
        let names = &cgroup.names;
        // A pod with no name yet would fit every file.
        let name = Some((names.namespace.clone(), names.pod.clone()));
        if (names.pod.is_some() || names.pod_uid.is_none()) && home.offered != name {
            home.offered = name;
            for spec in self
                .given
                .iter()
                .filter(|spec| specs::fit(spec, names).is_some())
            {
                send(shares, id, Event::Spec(Box::new(spec.clone())));
            }
        }
        send(shares, id, Event::Cgroup(Box::new(cgroup)));
    }

    fn open(&mut self, own: &Cgroup, shares: &mut Shares) {
        let at = self.header.at.max(self.tick.at.minus(DISCOVERY_NS));
        let header = Header {
            at,
            wall: self.clock.wall(at),
            targets: vec![own.path.clone()],
            ..self.header.clone()
        };
        send(shares, own.id, Event::Header(Box::new(header)));
        let parent = |cgroup: &Cgroup| self.members.get(&cgroup.parent?);
        let levels = std::iter::successors(parent(own), |level| parent(&level.cgroup));
        let mut above = Vec::from_iter(levels.take(MAX_DEPTH));
        above.reverse();
        for level in &above {
            let ancestor = Cgroup {
                role: Role::Ancestor,
                unit: level.cgroup.id,
                selected: false,
                new: false,
                started: None,
                ..level.cgroup.clone()
            };
            send(shares, own.id, Event::Cgroup(Box::new(ancestor)));
            if let Some(limit) = level.limit {
                send(shares, own.id, Event::Limit(LimitChange { at, ..limit }));
            }
        }
        let home = Home {
            above: above.iter().map(|level| level.cgroup.id).collect(),
            ..Home::default()
        };
        self.homes.insert(own.id, home);
    }

    fn sweep(&mut self, shares: &mut Shares) {
        let now = self.tick.at;
        if now.since(self.swept) < SECOND {
            return;
        }
        self.swept = now;
        self.members.retain(|id, member| {
            let stays = member.gone.is_none_or(|gone| now.since(gone) < LINGER_NS);
            if !stays {
                self.removed.add(*id);
                if self.homes.remove(id).is_some() {
                    shares.entry(*id).or_default().is_last = true;
                }
            }
            stays
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{APP, POD, START, Story};

    #[test]
    fn late_word_of_a_removed_pod_does_not_bring_it_back() {
        let mut splitter = PodSplitter::default();
        let mut round = |mut events: Vec<Event>, second: u64| {
            events.push(Event::Tick(Tick {
                at: START.plus(second * SECOND),
                ..Tick::default()
            }));
            let readings = Vec::new();
            let shares = splitter.split(Round { events, readings });
            Vec::from_iter(shares.iter().map(|(home, share)| (*home, share.is_last)))
        };
        let mut arrival = Story::pod().events;
        assert_eq!(round(arrival.clone(), 1), [(POD, false)]);
        let gone = [APP, POD].map(|cgroup| Event::Gone { at: START, cgroup });
        assert_eq!(round(gone.into(), 2), [(POD, false)]);
        assert_eq!(round(Vec::new(), 30), [(POD, true)]);

        arrival.retain(|event| matches!(event, Event::Cgroup(_)));
        assert_eq!(round(arrival, 31), []);
        assert_eq!((splitter.members.len(), splitter.homes.len()), (0, 0));
    }
}
