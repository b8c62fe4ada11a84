//! The watched cgroups: reports as events when they come and go, their limits and their counters.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
};

use super::{
    hierarchy::Hierarchy,
    layout::{self, Level},
    names::Directory,
    procfs,
    target::{Target, outermost_scopes},
    usage::Usage,
};
use throttletrace_core::{
    event::{Cgroup, Counters, Event, Limit, LimitChange, Role},
    units::{CgroupId, SECOND, Time},
};

/// Further cgroups are not watched, and the report says that their windows were left out.
const MAX_CGROUPS: usize = 4096;
/// How long a removed cgroup is remembered, and a missing name looked for.
const PATIENCE_NS: u64 = 600 * SECOND;
/// Processes looked at in each cgroup.
const MAX_PROCESSES: usize = 32;

pub struct Watched {
    pub cgroup: Cgroup,
    pub home: CgroupId,
    pub found: Time,
    pub gone: Option<Time>,
    pub processes: Vec<u32>,
    pub path: PathBuf,
    pub limit: Option<Limit>,
    counters: Option<Counters>,
    usage: Usage,
    has_children: bool,
    described: bool,
}

impl Watched {
    /// A sandbox, whose counters no report shows. Any other cgroup may run at any time.
    pub fn is_idle(&self) -> bool {
        self.cgroup.role == Role::Infrastructure && self.was_never_limited()
    }

    fn read_counters(&mut self, hierarchy: &Hierarchy) -> Option<Counters> {
        let mut counters = hierarchy.counters(self.cgroup.id, &self.path)?;
        counters.usage_ns = match counters.usage_ns {
            _ if self.cgroup.role == Role::Ancestor => None,
            None if !self.has_children => self.usage.read(&hierarchy.files, &self.processes),
            found => found,
        };
        Some(counters)
    }

    /// A limit that was just lifted has left counts that no reading has seen.
    pub fn was_never_limited(&self) -> bool {
        self.limit.is_none() && self.counters.is_some_and(|last| last.periods == 0)
    }

    pub fn lacks_a_name(&self) -> bool {
        let names = &self.cgroup.names;
        self.cgroup.role != Role::Infrastructure
            && names.pod_uid.is_some()
            && (names.pod.is_none() || (names.container_id.is_some() && names.container.is_none()))
    }
}

pub struct Tree {
    pub hierarchy: Hierarchy,
    pub watched: BTreeMap<CgroupId, Watched>,
    directory: Directory,
    targets: Vec<Target>,
    scopes: Vec<(CgroupId, PathBuf)>,
    scanned: bool,
    events: Vec<Event>,
}

fn is_within(scopes: &[(CgroupId, PathBuf)], target: &Target) -> bool {
    scopes.iter().any(|(_, top)| target.scope.starts_with(top))
}

impl Tree {
    pub fn new(hierarchy: Hierarchy, host_root: &Path, targets: Vec<Target>) -> Self {
        let scopes = outermost_scopes(&targets).into_iter();
        let scopes = scopes
            .filter_map(|path| Some((hierarchy.id(&path)?, path)))
            .collect();
        Self {
            hierarchy,
            watched: BTreeMap::new(),
            directory: Directory::read(host_root),
            targets,
            scopes,
            scanned: false,
            events: Vec::new(),
        }
    }

    pub fn scopes(&self) -> Vec<CgroupId> {
        self.scopes.iter().map(|(id, _)| *id).collect()
    }

    /// Adds the targets that are new. Returns the cgroups that the kernel has to trace for them.
    pub fn adopt(&mut self, found: Vec<Target>) -> Vec<CgroupId> {
        let mut adopted = Vec::new();
        for target in found {
            if !self.targets.contains(&target)
                && let Some(id) = self.hierarchy.id(&target.scope)
            {
                self.forget_removed_scopes();
                if !is_within(&self.scopes, &target) {
                    self.scopes.push((id, target.scope.clone()));
                    adopted.push(id);
                }
                self.targets.push(target);
            }
        }
        adopted
    }

    /// A recorder sees rollouts without end.
    fn forget_removed_scopes(&mut self) {
        (self.scopes).retain(|(id, path)| self.hierarchy.id(path) == Some(*id));
        self.targets.retain(|it| is_within(&self.scopes, it));
    }

    /// The container, or whatever else, that `cgroup` is reported under.
    pub fn unit(&self, cgroup: CgroupId) -> Option<&Watched> {
        self.watched.get(&self.watched.get(&cgroup)?.cgroup.unit)
    }

    pub fn is_empty(&self, unit: &Watched) -> bool {
        let is_same = self.hierarchy.id(&unit.path) == Some(unit.cgroup.id);
        !is_same
            || self
                .hierarchy
                .walk(&unit.path)
                .iter()
                .all(|(_, path)| self.hierarchy.processes(path).is_empty())
    }

    fn set_start(&mut self, cgroup: CgroupId, started: Time) {
        let unit = self.unit(cgroup).map(|unit| unit.cgroup.id);
        if let Some(unit) = unit.and_then(|id| self.watched.get_mut(&id))
            // /proc rounds a start down, so a later word within one tick is the same start, exactly.
            && unit.cgroup.started.is_none_or(|known| (known..=known.plus(procfs::CLOCK_TICK_NS)).contains(&started))
        {
            unit.cgroup.started = Some(started);
            self.events
                .push(Event::Cgroup(Box::new(unit.cgroup.clone())));
        }
    }

    /// Takes the oldest process now in `cgroup` for the first, or `now` if their age is hidden.
    fn find_start(&mut self, cgroup: CgroupId, now: Time) {
        let wanted = self
            .unit(cgroup)
            .is_some_and(|unit| unit.cgroup.started.is_none());
        if let Some(watched) = self.watched.get(&cgroup).filter(|_| wanted) {
            let processes = self
                .hierarchy
                .processes(&watched.path)
                .into_iter()
                .take(MAX_PROCESSES);
            if let Some(oldest) = processes
                .map(|pid| procfs::started(pid).unwrap_or(now))
                .min()
            {
                self.set_start(cgroup, oldest);
            }
        }
    }

    /// Whether nothing in the container is older than a process that `started` then.
    pub fn claim_start(&mut self, cgroup: CgroupId, started: Time) -> bool {
        self.find_start(cgroup, started);
        self.set_start(cgroup, started);
        let first = self.unit(cgroup).and_then(|unit| unit.cgroup.started);
        first.is_some_and(|first| started <= first.plus(procfs::CLOCK_TICK_NS))
    }

    /// Changes what is known of the container that `cgroup` is part of, and tells of any news.
    pub fn learn(&mut self, cgroup: CgroupId, change: impl FnOnce(&mut Cgroup)) {
        let unit = self.unit(cgroup).map(|unit| unit.cgroup.id);
        if let Some(unit) = unit.and_then(|id| self.watched.get_mut(&id)) {
            let before = unit.cgroup.clone();
            change(&mut unit.cgroup);
            if unit.cgroup != before {
                (self.events).push(Event::Cgroup(Box::new(unit.cgroup.clone())));
            }
        }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Finds what has come and gone. Returns the cgroups whose processes changed.
    pub fn scan(&mut self, now: Time) -> Vec<CgroupId> {
        let mut present = HashSet::new();
        for (scope, top) in self.scopes.clone() {
            // A namesake made later is another cgroup, which the kernel is not tracing.
            if self.hierarchy.id(&top) != Some(scope) {
                continue;
            }
            let above: Vec<&Path> = top
                .ancestors()
                .skip(1)
                .filter(|path| path.parent().is_some())
                .collect();
            let above = above
                .iter()
                .rev()
                .filter_map(|path| Some((self.hierarchy.id(path)?, path.to_path_buf())));
            for (id, path) in above.chain(self.hierarchy.walk(&top)).collect::<Vec<_>>() {
                present.insert(id);
                if !self.watched.contains_key(&id) && self.hierarchy.has_controller(&path) {
                    self.add(id, path, (scope, &top), now);
                }
            }
        }
        self.forget_gone_before(now.minus(PATIENCE_NS));
        let all = self.ids();
        for id in all.iter().filter(|id| !present.contains(id)) {
            self.depart(*id, now);
        }
        self.scanned = true;
        self.examine(&all, now)
    }

    /// Parents first.
    pub fn ids(&self) -> Vec<CgroupId> {
        self.watched.keys().copied().collect()
    }

    pub fn forget_gone_before(&mut self, time: Time) {
        self.watched
            .retain(|_, watched| watched.gone.is_none_or(|gone| gone >= time));
    }

    pub fn depart(&mut self, cgroup: CgroupId, at: Time) {
        if let Some(watched) = self.watched.get_mut(&cgroup)
            && watched.gone.is_none()
        {
            watched.gone = Some(at);
            self.events.push(Event::Gone { at, cgroup });
        }
    }

    /// Starts to watch one cgroup, which is sent when it is examined. False if it is known or unfit.
    pub fn arrive(&mut self, id: CgroupId, path: PathBuf, now: Time) -> bool {
        let scope = self.scopes.iter().find(|(_, top)| path.starts_with(top));
        match scope.cloned() {
            Some((scope, top))
                if !self.watched.contains_key(&id) && self.hierarchy.has_controller(&path) =>
            {
                self.add(id, path, (scope, &top), now);
                self.watched.contains_key(&id)
            }
            _ => false,
        }
    }

    /// Looks at the processes and names of these cgroups. Returns those whose processes changed.
    pub fn examine(&mut self, ids: &[CgroupId], now: Time) -> Vec<CgroupId> {
        let changed = self.list_processes(ids);
        self.describe(ids, now);
        for cgroup in &changed {
            self.find_start(*cgroup, now);
        }
        changed
    }

    fn add(&mut self, id: CgroupId, path: PathBuf, (scope, top): (CgroupId, &Path), now: Time) {
        if self.watched.len() >= MAX_CGROUPS {
            let oldest = self
                .watched
                .iter()
                .filter_map(|(id, watched)| Some((watched.gone?, *id)))
                .min();
            let Some((_, oldest)) = oldest else { return };
            self.watched.remove(&oldest);
        }
        let id_in_scope =
            |level: &Path| level.starts_with(top).then(|| self.hierarchy.id(level))?;
        let pod = layout::pod_of(&path).and_then(|(pod, _)| id_in_scope(pod));
        let container =
            layout::container_of(&path).and_then(|(container, _)| id_in_scope(container));
        let role = match Level::of(&path) {
            _ if !path.starts_with(top) => Role::Ancestor,
            Level::Pod { .. } => Role::Pod,
            Level::Container { .. } => Role::Container,
            Level::Monitor => Role::Infrastructure,
            Level::Other => Role::Plain,
        };
        // A path inside a container, or inside another target, is reported as itself.
        let named = self
            .targets
            .iter()
            .filter_map(|target| target.path.as_deref());
        let named =
            named.filter(|named| path.starts_with(named) && Level::of(named) == Level::Other);
        let named = named.filter(|named| layout::pod_of(named) == layout::pod_of(&path));
        let named =
            named.filter(|named| layout::container_of(named) == layout::container_of(&path));
        let named = named
            .max_by_key(|named| named.iter().count())
            .and_then(id_in_scope);
        let unit = match role {
            Role::Ancestor | Role::Infrastructure => id,
            _ => named.or(container).or(pod).unwrap_or(scope),
        };
        let cgroup = Cgroup {
            id,
            parent: path.parent().and_then(|parent| self.hierarchy.id(parent)),
            path: path.to_string_lossy().into(),
            role,
            unit,
            new: self.scanned,
            ..Cgroup::default()
        };
        if let Some(parent) = cgroup.parent.and_then(|id| self.watched.get_mut(&id)) {
            parent.has_children = true;
        }
        let home = pod.or(container).unwrap_or(scope);
        let watched = Watched {
            cgroup,
            home,
            found: now,
            gone: None,
            processes: Vec::new(),
            path,
            limit: None,
            counters: None,
            usage: Usage::default(),
            has_children: false,
            described: false,
        };
        self.watched.insert(id, watched);
    }

    fn list_processes(&mut self, ids: &[CgroupId]) -> Vec<CgroupId> {
        let mut changed = Vec::new();
        for id in ids {
            if let Some(watched) = self.watched.get_mut(id)
                && watched.gone.is_none()
                && watched.cgroup.role != Role::Ancestor
            {
                let mut processes = self.hierarchy.processes(&watched.path);
                processes.sort_unstable();
                processes.truncate(MAX_PROCESSES);
                if processes != watched.processes {
                    watched.processes = processes;
                    changed.push(*id);
                }
            }
        }
        changed
    }

    /// Whether it is a container with no name, in which and below which only `pause` runs.
    fn holds_only_pause(&self, id: CgroupId) -> bool {
        let is_unnamed = |Watched { cgroup, .. }: &Watched| {
            cgroup.role == Role::Container && cgroup.names.container.is_none()
        };
        if !self.watched.get(&id).is_some_and(is_unnamed) {
            return false;
        }
        // A child is younger, so its id is higher.
        let members = (self.watched.range(id..)).filter(|(_, it)| it.cgroup.unit == id);
        let mut processes = members.flat_map(|(_, member)| &member.processes);
        matches!((processes.next(), processes.next()), (Some(only), None)
            if procfs::name(*only).is_some_and(|name| name == "pause"))
    }

    /// Sends each cgroup of which something new is known.
    fn describe(&mut self, ids: &[CgroupId], now: Time) {
        let mut is_current = false;
        for id in ids {
            let is_a_sandbox = self.holds_only_pause(*id);
            let Some(watched) = self.watched.get_mut(id) else {
                continue;
            };
            let is_new = !std::mem::replace(&mut watched.described, true);
            let mut cgroup = watched.cgroup.clone();
            let wanted = watched.lacks_a_name() && now.since(watched.found) < PATIENCE_NS;
            if is_new || wanted {
                if !std::mem::replace(&mut is_current, true) {
                    self.directory.refresh();
                }
                let names = self.directory.names(&watched.path);
                // kubelet removes the logs with the pod, which must not cost it its name.
                if names.pod.is_some() || cgroup.names.pod.is_none() {
                    cgroup.names = names;
                }
            }
            if is_a_sandbox && cgroup.names.container.is_none() {
                cgroup.role = Role::Infrastructure;
            }
            cgroup.mixed |= watched.has_children && !watched.processes.is_empty();
            cgroup.selected |= self
                .targets
                .iter()
                .any(|target| target.selects(&watched.path, &cgroup.names));
            if is_new || cgroup != watched.cgroup {
                self.events.push(Event::Cgroup(Box::new(cgroup.clone())));
                watched.cgroup = cgroup;
            }
        }
    }

    fn live(&mut self) -> impl Iterator<Item = (&Hierarchy, &mut Watched)> {
        let live = self
            .watched
            .values_mut()
            .filter(|watched| watched.gone.is_none());
        live.map(|watched| (&self.hierarchy, watched))
    }

    pub fn read_limits(&mut self, ids: &[CgroupId], at: Time) {
        let hierarchy = &self.hierarchy;
        for id in ids {
            if let Some(watched) = self.watched.get_mut(id)
                && watched.gone.is_none()
                && let Some(limit) = hierarchy
                    .limit(*id, &watched.path)
                    .filter(|limit| *limit != watched.limit)
            {
                watched.limit = limit;
                self.events.push(Event::Limit(LimitChange {
                    at,
                    cgroup: watched.cgroup.id,
                    limit,
                }));
            }
        }
    }

    /// One cgroup's counters, changed or not. With `may_reuse`, an earlier reading will do.
    pub fn counters_of(&mut self, id: CgroupId, may_reuse: bool) -> Option<Counters> {
        let watched = self.watched.get_mut(&id)?;
        if !may_reuse || watched.counters.is_none() {
            watched.counters = watched.read_counters(&self.hierarchy);
        }
        watched.counters
    }

    /// The counters that changed. Ancestors that have never had a limit are passed over.
    pub fn read_counters(&mut self) -> Vec<Counters> {
        let mut changed = Vec::new();
        for (hierarchy, watched) in self.live() {
            if watched.cgroup.role == Role::Ancestor && watched.was_never_limited() {
                continue;
            }
            if let Some(counters) = watched.read_counters(hierarchy)
                && watched.counters.replace(counters) != Some(counters)
            {
                changed.push(counters);
            }
        }
        changed
    }
}
