//! Keeps a [`Node`] up to date at a cost that follows what changes, not how many pods there are.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
};

use super::{
    Node,
    notices::{Notice, Notices},
};
use throttletrace_core::{
    event::{Event, Role},
    units::{CgroupId, SECOND, Time},
};

/// In case a change gave no notice, as a write through io_uring or a rename would not.
const RESCAN_NS: u64 = 120 * SECOND;
/// The least time between scans for cgroups that the kernel spoke of and no notice did.
const STRANGER_GAP_NS: u64 = 10 * SECOND;
/// Time enough for the last probes of a removed cgroup.
const REMEMBER_NS: u64 = 45 * SECOND;
/// Seconds after a container's first process at which its address is looked for again.
const LOOKS: [u64; 3] = [1, 3, 30];
/// Seconds at which a missing name is looked for, besides those.
const NAMINGS: [u64; 4] = [2, 5, 9, 14];

pub struct Updater {
    /// Without them, the tree is scanned each second.
    notices: io::Result<Notices>,
    scanned: Time,
    beat: Time,
    scan_is_owed: bool,
    /// Seconds since each cgroup was made or got its first process, up to the last of `LOOKS`.
    young: BTreeMap<CgroupId, u64>,
}

#[derive(Default)]
struct Changes {
    processes: BTreeSet<CgroupId>,
    limits: BTreeSet<CgroupId>,
    missed: bool,
}

impl Updater {
    pub fn new(node: &mut Node, now: Time) -> Self {
        let mut updater = Self {
            notices: Notices::new(),
            scanned: now,
            beat: now,
            scan_is_owed: false,
            young: BTreeMap::new(),
        };
        // The first scan has surveyed them all.
        node.settling.clear();
        updater.scan(node, now);
        updater
    }

    /// Why it has had to fall back on scanning.
    pub fn handicap(&self) -> Option<&io::Error> {
        self.notices.as_ref().err()
    }

    /// Takes in what has changed.
    pub fn refresh(&mut self, node: &mut Node, now: Time) {
        let mut changes = Changes::default();
        let notices = self.notices.as_mut().map(Notices::take).unwrap_or_default();
        for notice in notices {
            self.follow(notice, node, &mut changes, now);
        }
        // Each has just opened a port.
        changes
            .processes
            .extend(node.settling.drain().map(|(id, _)| id));
        let is_beat = now.since(self.beat) >= SECOND;
        if is_beat {
            self.beat = now;
            self.look_again(node, &mut changes, now);
            node.forget_networks(now);
            node.tree.forget_gone_before(now.minus(REMEMBER_NS));
        }
        self.apply(node, &changes, now);

        let gap_ns = match self.notices {
            Err(_) => SECOND,
            Ok(_) if self.scan_is_owed => STRANGER_GAP_NS,
            Ok(_) => RESCAN_NS,
        };
        if std::mem::take(&mut node.owes_a_scan)
            || changes.missed
            || now.since(self.scanned) >= gap_ns
        {
            self.scan(node, now);
        } else if is_beat {
            // The folder above a target may be the root, which is not watched.
            let is_gone = |id: &CgroupId| {
                let scope = node.tree.watched.get(id);
                scope.is_some_and(|scope| {
                    scope.gone.is_none() && node.tree.hierarchy.id(&scope.path) != Some(*id)
                })
            };
            if node.scopes().iter().any(is_gone) {
                self.scan(node, now);
            }
        }
    }

    /// The kernel has spoken of a cgroup that is still not known. With notices, it was short-lived.
    pub fn look_for_strangers(&mut self, node: &mut Node, now: Time) {
        match self.notices {
            Ok(_) => self.scan_is_owed = true,
            Err(_) => self.scan(node, now),
        }
    }

    pub fn observe(&mut self, events: &[Event]) {
        for event in events {
            if let (Event::Gone { cgroup, .. }, Ok(notices)) = (event, &mut self.notices) {
                notices.unwatch(*cgroup);
            }
        }
    }

    fn follow(&mut self, notice: Notice, node: &mut Node, changes: &mut Changes, now: Time) {
        let path_of = |node: &Node, id| Some(node.tree.watched.get(&id)?.path.clone());
        match notice {
            Notice::Made(parent, name) => {
                let path = path_of(node, parent).map(|path| path.join(name));
                let found = path.and_then(|path| Some((node.tree.hierarchy.id(&path)?, path)));
                self.adopt(node, Vec::from_iter(found), changes, now);
            }
            Notice::Delegated(parent) => {
                let children =
                    path_of(node, parent).map(|path| node.tree.hierarchy.children(&path));
                self.adopt(node, children.unwrap_or_default(), changes, now);
            }
            Notice::Removed(parent, name) => {
                let tree = &mut node.tree;
                let removed = tree.watched.values().find(|child| {
                    child.cgroup.parent == Some(parent)
                        && child.gone.is_none()
                        && child.path.ends_with(&name)
                        && tree.hierarchy.id(&child.path) != Some(child.cgroup.id)
                });
                if let Some(id) = removed.map(|child| child.cgroup.id) {
                    tree.depart(id, now);
                }
            }
            Notice::Limit(id) => drop(changes.limits.insert(id)),
            Notice::Processes(id) => drop(changes.processes.insert(id)),
            Notice::Missed => changes.missed = true,
        }
    }

    /// Takes in these cgroups, and whatever was made below them before they were watched.
    fn adopt(
        &mut self,
        node: &mut Node,
        mut found: Vec<(CgroupId, PathBuf)>,
        changes: &mut Changes,
        now: Time,
    ) {
        while let Some((id, path)) = found.pop() {
            if node.tree.arrive(id, path.clone(), now) {
                self.young.insert(id, 0);
                changes.processes.insert(id);
                changes.limits.insert(id);
                self.watch(node, id);
                found.extend(node.tree.hierarchy.children(&path));
            }
        }
    }

    /// Whether it was not watched before.
    fn watch(&mut self, node: &Node, id: CgroupId) -> bool {
        let watched = node
            .tree
            .watched
            .get(&id)
            .filter(|found| found.gone.is_none());
        let (Ok(notices), Some(watched)) = (&mut self.notices, watched) else {
            return false;
        };
        let outcome = notices.watch(id, &node.tree.hierarchy.folder(&watched.path));
        outcome.unwrap_or_else(|error| {
            self.notices = Err(error);
            false
        })
    }

    fn apply(&mut self, node: &mut Node, changes: &Changes, now: Time) {
        let ids = Vec::from_iter(changes.processes.iter().copied());
        self.examine(node, &ids, now, |node| node.tree.examine(&ids, now));
        let limits = Vec::from_iter(changes.limits.iter().copied());
        node.tree.read_limits(&limits, now);
    }

    /// Surveys each cgroup that `look` finds with none of the processes that it had. An exec probe
    /// changes the list too, but not the network.
    fn examine(
        &mut self,
        node: &mut Node,
        ids: &[CgroupId],
        now: Time,
        look: impl FnOnce(&mut Node) -> Vec<CgroupId>,
    ) {
        let processes = |node: &Node, id: &CgroupId| {
            let watched = node.tree.watched.get(id);
            watched
                .map(|found| found.processes.clone())
                .unwrap_or_default()
        };
        let before: BTreeMap<_, _> = ids.iter().map(|id| (*id, processes(node, id))).collect();
        for id in look(node) {
            let after = processes(node, &id);
            let is_old = |pid| before.get(&id).is_some_and(|before| before.contains(pid));
            if !after.is_empty() && !after.iter().any(is_old) {
                self.young.insert(id, 0);
                survey(node, id, false, now);
            }
        }
    }

    fn look_again(&mut self, node: &mut Node, changes: &mut Changes, now: Time) {
        self.young.retain(|id, age_s| {
            let Some(watched) = node
                .tree
                .watched
                .get(id)
                .filter(|found| found.gone.is_none())
            else {
                return false;
            };
            *age_s += 1;
            let is_look = LOOKS.contains(age_s);
            let wants_name = NAMINGS.contains(age_s) && watched.lacks_a_name();
            if is_look || wants_name {
                changes.processes.insert(*id);
            }
            if is_look {
                // The kernel reports each listen, so this is only for a socket that was inherited.
                let is_deaf = *age_s == LOOKS[1]
                    && watched.cgroup.role != Role::Infrastructure
                    && node.network.ports(*id).is_empty();
                survey(node, *id, is_deaf, now);
            }
            LOOKS.iter().any(|later| later > age_s)
        });
    }

    fn scan(&mut self, node: &mut Node, now: Time) {
        (self.scanned, self.scan_is_owed) = (now, false);
        let known = node.tree.ids();
        self.examine(node, &known, now, |node| node.tree.scan(now));
        let mut changes = Changes::default();
        for id in node.tree.ids() {
            if self.watch(node, id) {
                // It may have changed between the scan and the watch.
                self.young.entry(id).or_insert(LOOKS[1]);
                self.follow(Notice::Delegated(id), node, &mut changes, now);
            }
        }
        self.apply(node, &changes, now);
        node.tree.read_limits(&node.tree.ids(), now);
        node.network.read_overflows(now);
    }
}

fn survey(node: &mut Node, id: CgroupId, with_listeners: bool, now: Time) {
    if let Some(watched) = node.tree.watched.get(&id) {
        let processes = watched.processes.iter().map(|pid| (*pid, id, watched.home));
        node.network
            .survey(&Vec::from_iter(processes), with_listeners, now);
    }
}
