//! What the node's file system tells: cgroups, limits, counters, names and addresses.

mod files;
mod go_programs;
pub mod hierarchy;
mod index;
pub mod kubelet;
pub mod layout;
mod lead;
pub mod name;
pub mod names;
mod network;
mod notices;
mod pools;
pub mod probers;
mod procfs;
mod readings;
pub mod replicas;
pub mod target;
mod threads;
mod tree;
mod updater;
mod usage;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

pub use self::{go_programs::GoProcess, readings::Readings, updater::Updater};
use self::{
    go_programs::GoPrograms,
    hierarchy::Hierarchy,
    index::Index,
    network::{Network, Owner},
    replicas::{Lookout, Replicas},
    target::Target,
    tree::{Tree, Watched},
};
use crate::{
    kernel::{Tracer, now},
    requirement::UnmetRequirement,
};
use throttletrace_core::{
    event::{Counters, Event, Overflows, Role},
    record::abi::GoLayout,
    reduce::{Destination, NodeFacts},
    units::{CgroupId, SECOND, Span, Time},
};

/// A new process is looked at again after these many scans: it may get its address or port late.
const RESURVEYS: [u32; 5] = [0, 1, 3, 10, 30];
/// Go processes whose programs are read as tracing starts. Others wait for their first probe.
const MAX_GO_AT_START: usize = 16;
/// Of those that a container listens on, a capture names this many.
const MAX_PORTS: usize = 8;

/// Where `kubectl debug node/…` mounts the node, if it is there.
pub fn default_host_root() -> PathBuf {
    let is_node = ["/host/sys/fs/cgroup", "/host/var/log/pods"]
        .iter()
        .any(|path| Path::new(path).is_dir());
    PathBuf::from(if is_node { "/host" } else { "/" })
}

/// For `check`: whether pods can be named here.
pub fn check_names(host_root: &Path) -> Result<String, UnmetRequirement> {
    let directory = names::Directory::read(host_root);
    let folder = directory.logs.join("pods");
    if directory.is_empty() {
        let remedy = "Name targets by cgroup path or id; or, if the node is mounted elsewhere, give --host-root.";
        return Err(UnmetRequirement::new(
            format!("none in {}", folder.display()),
            remedy,
        ));
    }
    Ok(format!(
        "{} in {}",
        directory.pods().count(),
        folder.display()
    ))
}

pub struct Node {
    tree: Tree,
    network: Network,
    scanned: Time,
    /// Scans since each cgroup's processes last changed.
    settling: HashMap<CgroupId, u32>,
    index: Index,
    sampler: threads::Sampler,
    go_programs: GoPrograms,
    lookout: Option<Lookout>,
    /// A pod has been adopted, and no scan has been made since.
    owes_a_scan: bool,
}

impl Node {
    pub fn new(
        hierarchy: Hierarchy,
        host_root: &Path,
        targets: Vec<Target>,
        followed: Vec<Replicas>,
    ) -> Self {
        let mut node = Self {
            tree: Tree::new(hierarchy, host_root, targets),
            network: Network::new(),
            scanned: Time(0),
            settling: HashMap::new(),
            index: Index::default(),
            sampler: threads::Sampler::default(),
            go_programs: GoPrograms::default(),
            lookout: Lookout::new(followed, host_root),
            owes_a_scan: false,
        };
        node.adopt_replicas();
        node.refresh(true);
        node
    }

    /// Takes in the new pods of the workloads that are followed, and returns their cgroups.
    pub fn adopt_replicas(&mut self) -> Vec<CgroupId> {
        let found = (self.lookout.as_mut()).map(|it| it.look(&self.tree.hierarchy, now()));
        let adopted = self.tree.adopt(found.unwrap_or_default());
        self.owes_a_scan |= !adopted.is_empty();
        adopted
    }

    pub fn scopes(&self) -> Vec<CgroupId> {
        self.tree.scopes()
    }

    /// The pods, and the targets that are in none.
    pub fn homes(&self) -> impl Iterator<Item = CgroupId> {
        let is_home = |it: &&Watched| {
            it.home == it.cgroup.id && it.gone.is_none() && it.cgroup.role != Role::Ancestor
        };
        self.tree.watched.values().filter(is_home).map(|it| it.home)
    }

    pub fn knows(&self, cgroup: CgroupId) -> bool {
        self.tree.watched.contains_key(&cgroup)
    }

    pub fn is_all_gone(&self) -> bool {
        let gone = |scope| {
            self.tree
                .watched
                .get(scope)
                .is_none_or(|watched| watched.gone.is_some())
        };
        self.lookout.is_none() && self.scopes().iter().all(gone)
    }

    /// Reads the limits; and the tree itself each second, or at once if `urgent`.
    pub fn refresh(&mut self, urgent: bool) {
        let now = now();
        if std::mem::take(&mut self.owes_a_scan) || urgent || now.since(self.scanned) >= SECOND {
            self.scanned = now;
            self.settling
                .extend(self.tree.scan(now).into_iter().map(|cgroup| (cgroup, 0)));
            self.survey(now);
        }
        self.tree.read_limits(&self.tree.ids(), now);
    }

    fn survey(&mut self, now: Time) {
        let (mut processes, mut with_listeners) = (Vec::new(), false);
        self.settling.retain(|cgroup, scans| {
            let watched = self.tree.watched.get(cgroup);
            if let Some(watched) = watched.filter(|_| RESURVEYS.contains(scans))
                && !watched.processes.is_empty()
            {
                let own = watched.processes.iter();
                processes.extend(own.map(|pid| (*pid, *cgroup, watched.home)));
                // The kernel reports each listen, so later on this is only for an inherited socket.
                let is_deaf = watched.cgroup.role != Role::Infrastructure
                    && self.network.ports(*cgroup).is_empty();
                with_listeners |= *scans <= RESURVEYS[1] || is_deaf;
            }
            *scans += 1;
            RESURVEYS.iter().any(|later| later >= scans)
        });
        self.network.survey(&processes, with_listeners, now);
        for cgroup in BTreeSet::from_iter(processes.iter().map(|(_, cgroup, _)| *cgroup)) {
            let ports = self.network.ports(cgroup).into_iter().take(MAX_PORTS);
            let ports = Vec::from_iter(ports);
            if !ports.is_empty() {
                self.tree.learn(cgroup, |unit| unit.ports = ports);
            }
        }
        self.network.read_overflows(now);
        self.forget_networks(now);
    }

    fn forget_networks(&mut self, now: Time) {
        for (id, watched) in &self.tree.watched {
            // Not at once: its last probes are still to be placed.
            if watched.home == *id
                && watched
                    .gone
                    .is_some_and(|gone| now.since(gone) > 15 * SECOND)
            {
                self.network.forget(*id);
            }
        }
    }

    /// Exchanges with the kernel what only one of the two knows of the pods' networks.
    pub fn confer(&mut self, tracer: &Tracer) -> anyhow::Result<()> {
        self.network.confer(tracer)
    }

    /// Starts to read the programs of the Go processes that are there already.
    pub fn find_go_processes(&mut self) {
        let processes = self.tree.watched.iter().flat_map(|(id, watched)| {
            let process = |pid: &u32| GoProcess {
                pid: *pid,
                cgroup: *id,
                is_probed: false,
            };
            watched.processes.iter().map(process)
        });
        let found = processes.filter(|process| procfs::Status::of(process.pid).is_go());
        found
            .take(MAX_GO_AT_START)
            .for_each(|process| self.go_programs.ask(process));
    }

    pub fn read_go_program(&mut self, process: GoProcess) {
        self.go_programs.ask(process);
    }

    /// The processes whose programs have been read by the end of `patience`.
    pub fn take_go_layouts(&mut self, patience: Duration) -> Vec<(u32, GoLayout)> {
        let mut layouts = Vec::new();
        for (process, found) in self.go_programs.take(patience) {
            match found {
                Ok(program) => {
                    layouts.push((process.pid, program.layout));
                    self.tree.learn(process.cgroup, |unit| {
                        unit.go_follows_the_limit |= program.follows_the_limit
                    });
                }
                Err(why) if process.is_probed => self.tree.learn(process.cgroup, |unit| {
                    unit.go_unreadable = unit.go_unreadable.or(Some(why))
                }),
                Err(_) => {}
            }
        }
        layouts
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        self.tree.take_events()
    }

    /// Who is using the CPU of the containers that have windows among `events`.
    pub fn spending(
        &mut self,
        events: &[Event],
        is_sampled: impl Fn(CgroupId) -> bool,
    ) -> Vec<Event> {
        let windows = events.iter().filter_map(|event| event.windows().first());
        let units = windows.filter_map(|window| self.tree.unit(window.cgroup));
        let units = units.filter(|unit| is_sampled(unit.home));
        self.sampler
            .sample(&self.tree, units.map(|unit| unit.cgroup.id), now())
    }

    /// The counters that changed.
    pub fn counters(&mut self) -> Vec<Counters> {
        self.tree.read_counters()
    }

    pub fn counters_of(&mut self, cgroups: &[CgroupId]) -> Vec<Counters> {
        let read = |id: &CgroupId| self.tree.counters_of(*id, false);
        cgroups.iter().filter_map(read).collect()
    }

    /// The live cgroups, each in one set with all that share a limit with it.
    pub fn throttled_together(&self) -> Vec<Vec<CgroupId>> {
        let watched = &self.tree.watched;
        let mut sets: BTreeMap<Option<CgroupId>, Vec<CgroupId>> = BTreeMap::new();
        for own in watched.values().filter(|it| it.gone.is_none()) {
            let levels = std::iter::successors(Some(own), |it| watched.get(&it.cgroup.parent?));
            let outermost = levels.filter(|level| level.limit.is_some()).last();
            let set = sets.entry(outermost.map(|level| level.cgroup.id));
            set.or_default().push(own.cgroup.id);
        }
        sets.into_values().collect()
    }

    fn path_of(&mut self, cgroup: CgroupId) -> Option<&Path> {
        match self.tree.watched.get(&cgroup) {
            Some(watched) => Some(&watched.path),
            None => self.index.path(&self.tree.hierarchy, cgroup),
        }
    }

    /// The newest container of a pod among those that `fits`.
    fn newest(&self, home: CgroupId, fits: impl Fn(&Watched) -> bool) -> Option<CgroupId> {
        let containers = self.containers(home).filter(|watched| fits(watched));
        containers
            .max_by_key(|watched| (watched.gone.is_none(), watched.found))
            .map(|watched| watched.cgroup.id)
    }

    fn containers(&self, home: CgroupId) -> impl Iterator<Item = &Watched> {
        let of_pod = self
            .tree
            .watched
            .values()
            .filter(move |watched| watched.home == home);
        of_pod.filter(|watched| watched.cgroup.role == Role::Container)
    }
}

impl NodeFacts for Node {
    fn home(&self, cgroup: CgroupId) -> Option<CgroupId> {
        self.tree.watched.get(&cgroup).map(|watched| watched.home)
    }

    fn path(&mut self, cgroup: CgroupId) -> Option<String> {
        Some(self.path_of(cgroup)?.to_string_lossy().into())
    }

    fn is_in_a_pod(&mut self, cgroup: CgroupId) -> bool {
        self.path_of(cgroup).and_then(layout::pod_of).is_some()
    }

    fn is_first_process(&mut self, cgroup: CgroupId, started: Time) -> bool {
        self.tree.claim_start(cgroup, started)
    }

    fn container(&self, cgroup: CgroupId) -> Option<(CgroupId, bool)> {
        let unit = self.tree.unit(cgroup)?;
        Some((unit.cgroup.id, self.tree.is_empty(unit)))
    }

    fn is_frozen(&self, cgroup: CgroupId) -> bool {
        let watched = self.tree.watched.get(&cgroup);
        watched.is_some_and(|watched| self.tree.hierarchy.is_frozen(cgroup, &watched.path))
    }

    fn note_listener(&mut self, netns: u32, address: SocketAddr, cgroup: CgroupId) -> Option<Time> {
        self.network
            .note_listener(netns, address, cgroup, self.home(cgroup)?);
        self.settling.insert(cgroup, 0);
        self.tree.unit(cgroup)?.cgroup.started
    }

    fn waiting(&self, destination: &Destination) -> Option<u32> {
        self.network.waiting(destination)
    }

    fn owner(&self, destination: &Destination) -> Option<CgroupId> {
        match self.network.owner(destination)? {
            Owner::Listener(cgroup) => {
                let listener = self.tree.watched.get(&cgroup)?;
                let name = &listener.cgroup.names.container;
                let restarted = listener.gone.is_some() && name.is_some();
                let is_namesake = |other: &Watched| other.cgroup.names.container == *name;
                let successor = restarted.then(|| self.newest(listener.home, is_namesake));
                Some(successor.flatten().unwrap_or(cgroup))
            }
            Owner::Home(home) => {
                let names: HashSet<_> = self
                    .containers(home)
                    .filter_map(|c| c.cgroup.names.container.as_ref())
                    .collect();
                let only = match names.len() {
                    0 if self.containers(home).count() == 1 => self.newest(home, |_| true),
                    1 => self.newest(home, |watched| watched.cgroup.names.container.is_some()),
                    _ => None,
                };
                Some(only.unwrap_or(home))
            }
        }
    }

    fn might_own(&self, destination: &Destination) -> bool {
        self.network.might_own(destination)
    }

    fn overflows(&mut self, destination: &Destination, span: Span) -> Option<Overflows> {
        self.network.overflows(destination, span, now())
    }
}
