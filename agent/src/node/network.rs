//! Which addresses and ports are the target's, so that a probe nobody answered can be placed.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    net::{IpAddr, SocketAddr},
};

use anyhow::Result;

use super::procfs;
use crate::kernel::Tracer;
use throttletrace_core::{
    event::Overflows,
    reduce::Destination,
    units::{CgroupId, SECOND, Span, Time},
};

/// Listeners remembered in each network namespace.
const MAX_LISTENERS: usize = 256;
/// Rises of ListenOverflows remembered in each.
const MAX_RISES: usize = 256;
/// A rise since a reading this long before a probe may be older than the probe.
const STALE_NS: u64 = 3 * SECOND;

#[derive(Default)]
struct Namespace {
    /// The pods, or other targets, that have had a process in it.
    homes: HashSet<CgroupId>,
    pid: u32,
    addresses: HashSet<IpAddr>,
    /// The namespaces that its devices lead to, such as its node's; `None` until the kernel is asked.
    links: Option<Vec<u32>>,
    /// Kept after they close, so that a refused probe goes to whoever had the port last.
    listeners: VecDeque<(SocketAddr, CgroupId)>,
    /// The kernel has yet to be told of some of them.
    has_new_listeners: bool,
    overflows: Option<(Time, u64)>,
    /// Each between two readings.
    rises: VecDeque<(Span, u64)>,
}

impl Namespace {
    fn listen(&mut self, address: SocketAddr, cgroup: CgroupId) {
        self.listeners.retain(|(old, _)| *old != address);
        if self.listeners.len() == MAX_LISTENERS {
            self.listeners.pop_front();
        }
        self.listeners.push_back((address, cgroup));
        self.has_new_listeners = true;
    }

    /// Two clusters on one machine give out the same addresses, so only the pod's own node counts.
    /// A device that is wholly the pod's, as with SR-IOV, does not show which that is.
    fn is_reached_from(&self, netns: u32) -> bool {
        (self.links.as_ref()).is_some_and(|links| links.is_empty() || links.contains(&netns))
    }

    fn read_overflows(&mut self, netns: u32, now: Time) {
        let still_there = procfs::netns(self.pid) == Some(netns);
        let Some(count) = procfs::listen_overflows(self.pid).filter(|_| still_there) else {
            return;
        };
        if let Some((then, before)) = self.overflows.replace((now, count))
            && count > before
        {
            if self.rises.len() == MAX_RISES {
                self.rises.pop_front();
            }
            self.rises.push_back((then.to(now), count - before));
        }
    }
}

fn serves(bound: SocketAddr, to: &Destination) -> bool {
    let wanted = to.server.map_or(to.address, |(_, address)| address);
    let any_address = bound.ip().is_unspecified() && (bound.is_ipv6() || wanted.is_ipv4());
    bound.port() == wanted.port() && (any_address || bound.ip() == wanted.ip())
}

pub enum Owner {
    Listener(CgroupId),
    /// The address is this pod's, but nothing was seen to listen on the port.
    Home(CgroupId),
}

pub struct Network {
    namespaces: HashMap<u32, Namespace>,
    /// Ours and init's: whatever listens there need not be the target.
    of_host: Vec<u32>,
}

impl Network {
    pub fn new() -> Self {
        let of_host = [1, std::process::id()]
            .into_iter()
            .filter_map(procfs::netns)
            .collect();
        Self {
            namespaces: HashMap::new(),
            of_host,
        }
    }

    /// Learns the namespaces and addresses of these (pid, cgroup, home). Their listeners cost a walk
    /// of the kernel's whole table of sockets.
    pub fn survey(
        &mut self,
        processes: &[(u32, CgroupId, CgroupId)],
        with_listeners: bool,
        now: Time,
    ) {
        let mut listening: HashMap<u32, Vec<procfs::Listener>> = HashMap::new();
        for &(pid, cgroup, home) in processes {
            let Some(netns) = procfs::netns(pid) else {
                continue;
            };
            let namespace = self.namespaces.entry(netns).or_default();
            namespace.homes.insert(home);
            let unclaimed = listening.entry(netns).or_insert_with(|| {
                if procfs::netns(namespace.pid) != Some(netns) {
                    namespace.pid = pid;
                }
                let known = namespace.addresses.len();
                namespace.addresses.extend(procfs::addresses(pid));
                if namespace.addresses.len() > known {
                    namespace.links = None;
                }
                if namespace
                    .overflows
                    .is_none_or(|(at, _)| now.since(at) >= SECOND)
                {
                    namespace.read_overflows(netns, now);
                }
                match with_listeners {
                    true => procfs::listeners(pid),
                    false => Vec::new(),
                }
            });
            if !unclaimed.is_empty() {
                let held = procfs::socket_inodes(pid);
                for listener in unclaimed.extract_if(.., |listener| held.contains(&listener.inode))
                {
                    namespace.listen(listener.address, cgroup);
                }
            }
        }
    }

    /// Tells the kernel of new listeners, and asks it where new addresses are reached from.
    pub fn confer(&mut self, tracer: &Tracer) -> Result<()> {
        for (netns, namespace) in &mut self.namespaces {
            if std::mem::take(&mut namespace.has_new_listeners) {
                let mut listeners = namespace.listeners.iter();
                listeners.try_for_each(|(address, _)| tracer.add_port(*netns, address.port()))?;
            }
            if namespace.links.is_none() {
                let file = procfs::open_netns(namespace.pid, *netns);
                namespace.links = Some(file.map_or(Ok(Vec::new()), |it| tracer.links(&it))?);
            }
        }
        Ok(())
    }

    /// Those that it listens on, in order.
    pub fn ports(&self, cgroup: CgroupId) -> BTreeSet<u16> {
        let listeners = self.namespaces.values().flat_map(|found| &found.listeners);
        let own = listeners.filter(|(_, owner)| *owner == cgroup);
        own.map(|(address, _)| address.port()).collect()
    }

    pub fn read_overflows(&mut self, now: Time) {
        for (netns, namespace) in &mut self.namespaces {
            namespace.read_overflows(*netns, now);
        }
    }

    pub fn note_listener(
        &mut self,
        netns: u32,
        address: SocketAddr,
        cgroup: CgroupId,
        home: CgroupId,
    ) {
        let namespace = self.namespaces.entry(netns).or_default();
        namespace.homes.insert(home);
        namespace.listen(address, cgroup);
    }

    /// Addresses and namespace numbers are reused, so they go with their pod.
    pub fn forget(&mut self, home: CgroupId) {
        self.namespaces.retain(|_, namespace| {
            namespace.homes.remove(&home);
            !namespace.homes.is_empty()
        });
    }

    fn netns_of(&self, to: &Destination) -> Option<u32> {
        let ip = to.address.ip();
        let holds = |found: &Namespace| found.addresses.contains(&ip);
        let is_local = ip.is_loopback() || self.namespaces.get(&to.client_netns).is_some_and(holds);
        let netns = match to.server {
            Some((netns, _)) => netns,
            None if is_local => to.client_netns,
            None => {
                let mut holders = self.namespaces.iter().filter(|(_, found)| holds(found));
                *holders
                    .find(|(_, it)| it.is_reached_from(to.client_netns))?
                    .0
            }
        };
        self.namespaces.contains_key(&netns).then_some(netns)
    }

    fn is_shared(&self, netns: u32, to: &Destination) -> bool {
        let several = self
            .namespaces
            .get(&netns)
            .is_some_and(|namespace| namespace.homes.len() > 1);
        several || netns == to.client_netns || self.of_host.contains(&netns)
    }

    pub fn owner(&self, to: &Destination) -> Option<Owner> {
        let netns = self.netns_of(to)?;
        let namespace = self.namespaces.get(&netns)?;
        match namespace
            .listeners
            .iter()
            .rfind(|(bound, _)| serves(*bound, to))
        {
            Some((_, cgroup)) => Some(Owner::Listener(*cgroup)),
            None if self.is_shared(netns, to) => None,
            None => namespace.homes.iter().next().copied().map(Owner::Home),
        }
    }

    pub fn waiting(&self, to: &Destination) -> Option<u32> {
        let netns = self.netns_of(to)?;
        let pid = self.namespaces.get(&netns)?.pid;
        let listeners = procfs::listeners(pid)
            .into_iter()
            .filter(|_| procfs::netns(pid) == Some(netns));
        listeners
            .filter(|listener| serves(listener.address, to))
            .map(|listener| listener.waiting)
            .max()
    }

    pub fn might_own(&self, to: &Destination) -> bool {
        self.netns_of(to)
            .is_some_and(|netns| self.is_shared(netns, to))
    }

    pub fn overflows(&mut self, to: &Destination, span: Span, now: Time) -> Option<Overflows> {
        let netns = self.netns_of(to)?;
        let shared = self.is_shared(netns, to);
        let namespace = self.namespaces.get_mut(&netns)?;
        namespace.read_overflows(netns, now);
        let rises = namespace
            .rises
            .iter()
            .filter(|(between, _)| between.within(span).is_some());
        let rise = rises.clone().map(|(_, rise)| rise).sum();
        // Like another server's, an old rise needs the queue itself to bear it out.
        let is_stale = |(between, _): &(Span, u64)| span.start.since(between.start) > STALE_NS;
        let shared = shared || (rise > 0 && rises.clone().all(is_stale));
        // With no reading after the SYN was sent, "no rise" would be a guess.
        let (last_read, _) = namespace.overflows?;
        (rise > 0 || last_read > span.start).then_some(Overflows {
            rise,
            shared,
            waiting: None,
        })
    }
}
