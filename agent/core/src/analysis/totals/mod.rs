//! Each cgroup's totals: what was traced, and what the kernel counted over the same span.

mod agreement;

use std::collections::{BTreeMap, VecDeque};

use super::histogram::Histogram;
use crate::{
    event::{Cgroup, Counters, INNER_LEVEL, Limit, LimitChange, Role, Window},
    report::LimitChangeReport,
    units::{CgroupId, MS, Span, Time},
};

/// Later cgroups are left out, and the report says so.
pub const MAX_CGROUPS: usize = 65_536;
const MAX_LIMIT_CHANGES: usize = 64;
/// Two minutes of ticks.
const MAX_HITS: usize = 1200;
const MAX_UNCONFIRMED: usize = 4096;
const TICK_NS: u64 = 100 * MS;
/// Between two readings of a throttled pod.
const LONGEST_GAP_NS: u64 = 5000 * MS;
const MAX_DEPTH: usize = 32;
/// A window that closes this near a reading of the counter may fall on either side of it.
const READING_NS: u64 = 5 * MS;

#[derive(Default)]
pub struct CgroupTotals {
    pub cgroup: Cgroup,
    pub removed: Option<String>,
    gone: Option<Time>,
    /// The last that was set, even if lifted since.
    limit: Option<Limit>,
    changes: Vec<LimitChangeReport>,
    /// The latest limits, each with its start.
    history: VecDeque<(Time, Option<Limit>)>,
    /// The latest rises of the counter of its own limit.
    hits: VecDeque<(Time, u64)>,
    first: Option<Counters>,
    last: Option<Counters>,
    /// When that was.
    read: Time,
    /// The counters of the levels above it when it was made, and when it was removed.
    above: [Vec<Counters>; 2],
    windows: u64,
    traced_ns: u64,
    stalls: Histogram,
    /// (end, length) of the windows since the counter was last seen to move.
    unconfirmed: VecDeque<(Time, u64)>,
}

impl CgroupTotals {
    fn limit_at(&self, time: Time) -> Option<Limit> {
        self.history.iter().rfind(|(from, _)| *from <= time)?.1
    }

    /// How much one of its counters rose within the life of `unit`, which may lie below it.
    fn rise_during(&self, unit: &Self, of: fn(&Counters) -> u64) -> u64 {
        let own = |all: &Vec<Counters>| all.iter().find(|it| it.cgroup == self.cgroup.id).map(of);
        let last = self.last.as_ref().map_or(0, of);
        let first = last.saturating_sub(self.rise(|it| Some(of(it))).unwrap_or(0));
        let [born, removed] = unit.above.each_ref().map(own);
        removed
            .unwrap_or(last)
            .saturating_sub(born.unwrap_or(first))
    }

    fn rise(&self, of: impl Fn(&Counters) -> Option<u64>) -> Option<u64> {
        let first = if self.cgroup.new {
            0
        } else {
            of(self.first.as_ref()?)?
        };
        Some(of(self.last.as_ref()?)?.saturating_sub(first))
    }
}

#[derive(Default)]
pub struct CgroupTree {
    accounts: BTreeMap<CgroupId, CgroupTotals>,
    children: BTreeMap<CgroupId, Vec<CgroupId>>,
}

impl CgroupTree {
    pub fn get(&self, id: CgroupId) -> Option<&CgroupTotals> {
        self.accounts.get(&id)
    }

    /// The account that `cgroup` is reported under.
    pub fn unit_of(&self, cgroup: CgroupId) -> Option<&CgroupTotals> {
        self.get(self.get(cgroup)?.cgroup.unit)
    }

    /// The container for which the runtime made `level`: its cgroup, or crun's within that.
    fn container_at(&self, level: CgroupId) -> Option<CgroupId> {
        let mut cgroup = &self.get(level)?.cgroup;
        if cgroup.path.rsplit('/').next() == Some(INNER_LEVEL) {
            cgroup = &self.get(cgroup.parent?)?.cgroup;
        }
        (cgroup.role == Role::Container).then_some(cgroup.id)
    }

    /// The deepest level that holds all of `unit`.
    pub fn innermost(&self, unit: CgroupId) -> CgroupId {
        let mut children = self.children(unit).map(|child| child.cgroup.id);
        let inner = children.find(|child| self.container_at(*child) == Some(unit));
        inner.unwrap_or(unit)
    }

    pub fn all(&self) -> impl Iterator<Item = &CgroupTotals> {
        self.accounts.values()
    }

    pub fn describe(&mut self, cgroup: Cgroup) {
        if let Some(account) = self.accounts.get_mut(&cgroup.id) {
            account.cgroup = Cgroup {
                parent: account.cgroup.parent,
                ..cgroup
            };
        } else if self.accounts.len() < MAX_CGROUPS {
            // Parents come first, which also keeps a damaged capture from making a cycle.
            let parent = cgroup
                .parent
                .filter(|parent| self.accounts.contains_key(parent));
            if let Some(parent) = parent {
                self.children.entry(parent).or_default().push(cgroup.id);
            }
            let above = self.counters_from(parent.filter(|_| cgroup.new));
            self.accounts.insert(
                cgroup.id,
                CgroupTotals {
                    above: [above, Vec::new()],
                    cgroup: Cgroup { parent, ..cgroup },
                    ..CgroupTotals::default()
                },
            );
        }
    }

    /// The last counters of `level` and of those above it.
    fn counters_from(&self, level: Option<CgroupId>) -> Vec<Counters> {
        let levels = level.and_then(|id| self.get(id)).into_iter();
        let levels = levels.flat_map(|level| self.chain(level));
        levels.filter_map(|level| level.last).collect()
    }

    pub fn remove(&mut self, id: CgroupId, at: Time, time: String) {
        let above = self.counters_from(self.get(id).and_then(|own| own.cgroup.parent));
        if let Some(account) = self.accounts.get_mut(&id) {
            account.above[1] = above;
            (account.gone, account.removed) = (Some(at), Some(time));
        }
    }

    /// Drops an account and all below it.
    pub fn forget(&mut self, id: CgroupId) {
        let parent = self.accounts.remove(&id).and_then(|old| old.cgroup.parent);
        if let Some(siblings) = parent.and_then(|parent| self.children.get_mut(&parent)) {
            siblings.retain(|sibling| *sibling != id);
        }
        for child in self.children.remove(&id).unwrap_or_default() {
            self.forget(child);
        }
    }

    pub fn set_limit(
        &mut self,
        LimitChange {
            at,
            cgroup: id,
            limit,
        }: LimitChange,
        time: String,
    ) {
        let is_a_containers = self.container_at(id).is_some();
        let Some(account) = self.accounts.get_mut(&id) else {
            return;
        };
        // The first limit of all is how the cgroup was found, and no change.
        // A runtime sets a container's a moment after making its cgroup.
        let is_birth = account.cgroup.new && is_a_containers && account.limit.is_none();
        if account.last.is_some() && !is_birth && account.changes.len() < MAX_LIMIT_CHANGES {
            account.changes.push(LimitChangeReport { time, limit });
        }
        account.limit = limit.or(account.limit);
        if account.history.len() == MAX_LIMIT_CHANGES {
            account.history.pop_front();
        }
        // It was set some time before it was first read.
        account
            .history
            .push_back((if account.last.is_some() { at } else { Time(0) }, limit));
    }

    pub fn add_window(&mut self, window: &Window) {
        let Some(account) = self.accounts.get_mut(&window.cgroup) else {
            return;
        };
        account.windows += 1;
        account.traced_ns = account.traced_ns.saturating_add(window.len_ns);
        account.stalls.record(window.len_ns);
        if account.unconfirmed.len() == MAX_UNCONFIRMED {
            account.unconfirmed.pop_front();
        }
        account
            .unconfirmed
            .push_back((window.span().end, window.len_ns));
    }

    pub fn add_counters(&mut self, at: Time, counters: Counters) {
        let Some(account) = self.accounts.get_mut(&counters.cgroup) else {
            return;
        };
        let rise_ns = counters
            .throttled_ns
            .saturating_sub(account.last.unwrap_or(counters).throttled_ns);
        if rise_ns > 0 {
            if account.hits.len() == MAX_HITS {
                account.hits.pop_front();
            }
            account.hits.push_back((at, rise_ns));
        }
        account.first.get_or_insert(counters);
        (account.last, account.read) = (Some(counters), at);
        account
            .unconfirmed
            .retain(|(end, _)| end.plus(READING_NS) > at);
    }

    fn children(&self, id: CgroupId) -> impl Iterator<Item = &CgroupTotals> {
        self.children
            .get(&id)
            .into_iter()
            .flatten()
            .filter_map(|child| self.accounts.get(child))
    }

    /// `account` and the levels above it.
    fn chain<'a>(&'a self, account: &'a CgroupTotals) -> impl Iterator<Item = &'a CgroupTotals> {
        std::iter::successors(Some(account), |below| {
            self.accounts.get(&below.cgroup.parent?)
        })
        .take(MAX_DEPTH)
    }

    /// The level over `cgroup` whose own limit was hit most within `span`.
    pub fn tightest_within(&self, cgroup: CgroupId, span: Span) -> Option<(&Cgroup, Limit)> {
        // The recorder may not have read the counters since just before a pod's first slow probe.
        let is_unread = self.get(cgroup)?.read <= span.start;
        let from = span.start.minus(if is_unread { LONGEST_GAP_NS } else { 0 });
        let hit_ns = |level: &CgroupTotals| {
            let hits = level.hits.iter().rev().take_while(|(at, _)| *at > from);
            hits.filter(|(at, _)| *at < span.end.plus(TICK_NS))
                .map(|(_, ns)| *ns)
                .fold(0, u64::saturating_add)
        };
        let levels = self
            .chain(self.get(cgroup)?)
            .map(|level| (hit_ns(level), level));
        let (_, level) = levels.filter(|(ns, _)| *ns > 0).max_by_key(|(ns, _)| *ns)?;
        Some((&level.cgroup, level.limit_at(span.start).or(level.limit)?))
    }

    /// The limit that governed `cgroup` within `span`, with its level.
    ///
    /// kubelet gives a pod the sum of its containers' limits, so that one follows the container's.
    pub fn limit_to_raise(&self, cgroup: CgroupId, span: Span) -> Option<(CgroupId, Limit)> {
        let cgroup = self.innermost(cgroup);
        let millicores = |account: &CgroupTotals| Some(account.limit_at(span.start)?.millicores());
        let levels = self.chain(self.get(cgroup)?);
        let lowest = levels
            .filter_map(|level| Some((level.cgroup.id, level.limit_at(span.start)?)))
            .min_by(|a, b| a.1.millicores().total_cmp(&b.1.millicores()));
        let is_a_sum = |pod: &Cgroup, limit: Limit| {
            // An init container is not in the sum, and is gone before the others start.
            let present =
                (self.children(pod.id)).filter(|it| it.gone.is_none_or(|at| at > span.start));
            let containers = present.filter_map(|container| {
                Some((&container.cgroup.names.container, millicores(container)?))
            });
            let sum: f64 = containers.collect::<BTreeMap<_, _>>().values().sum();
            sum <= limit.millicores() * 1.02
        };
        match self.tightest_within(cgroup, span) {
            Some((level, limit)) if !is_a_sum(level, limit) => Some((level.id, limit)),
            Some((level, limit)) => lowest.or(Some((level.id, limit))),
            None => lowest,
        }
    }

    /// The limit over `cgroup` throughout `span`; `None` if it changed about then.
    pub fn limit_throughout(&self, cgroup: CgroupId, span: Span) -> Option<Option<Limit>> {
        let levels: Vec<&CgroupTotals> = self.chain(self.get(self.innermost(cgroup))?).collect();
        let near = span.start.minus(TICK_NS)..span.end.plus(TICK_NS);
        let changed = levels
            .iter()
            .flat_map(|level| &level.history)
            .any(|(at, _)| *at > Time(0) && near.contains(at));
        let limits = levels.iter().filter_map(|level| level.limit_at(span.start));
        (!changed).then(|| limits.min_by(|a, b| a.millicores().total_cmp(&b.millicores())))
    }

    /// The millicores of the tightest limit above, on or below `top`, as last read.
    pub fn tightest_around(&self, top: &CgroupTotals) -> f64 {
        let levels = self.chain(top).chain(self.below(top));
        let limits = levels
            .filter(|level| level.removed.is_none())
            .filter_map(|level| level.history.back()?.1);
        limits.map(Limit::millicores).fold(f64::INFINITY, f64::min)
    }

    /// The CPU time used in and below `top` while tracing.
    pub fn usage_below(&self, top: &CgroupTotals) -> Option<u64> {
        let used = |account: &CgroupTotals| account.rise(|it| it.usage_ns);
        // Where no counter covers the level, only the leaves have a figure.
        used(top).or_else(|| {
            self.below(top)
                .into_iter()
                .filter_map(used)
                .reduce(u64::saturating_add)
        })
    }

    /// The same since it was made, as last read.
    pub fn usage_in_all(&self, top: &CgroupTotals) -> Option<u64> {
        let used = |account: &CgroupTotals| account.last?.usage_ns;
        used(top).or_else(|| self.below(top).into_iter().filter_map(used).max())
    }

    /// The cgroups under `top`, itself left out.
    pub fn below<'a>(&'a self, top: &'a CgroupTotals) -> Vec<&'a CgroupTotals> {
        let mut found: Vec<&CgroupTotals> = self.children(top.cgroup.id).collect();
        let mut next = 0;
        while let Some(account) = found.get(next).copied() {
            found.extend(self.children(account.cgroup.id));
            next += 1;
        }
        found
    }

    fn members<'a>(&'a self, top: &'a CgroupTotals) -> impl Iterator<Item = &'a CgroupTotals> {
        self.below(top)
            .into_iter()
            .filter(|account| account.cgroup.unit == top.cgroup.unit)
    }

    pub fn has_own_limit(&self, account: &CgroupTotals) -> bool {
        account.limit.is_some() || self.has_limit_inside(account)
    }

    pub fn has_limit_inside(&self, top: &CgroupTotals) -> bool {
        // One that was set and lifted between two readings shows only in its counter.
        let was_hit = |account: &CgroupTotals| account.rise(|it| Some(it.throttled_ns)) > Some(0);
        self.members(top)
            .any(|account| account.limit.is_some() || was_hit(account))
    }

    /// The cgroups whose windows make up a unit's total. A cgroup's own windows cover its
    /// children's unless one of those has a limit too; adding both would count twice.
    pub fn counted<'a>(&'a self, unit: &'a CgroupTotals) -> Vec<&'a CgroupTotals> {
        let (mut counted, mut open) = (Vec::new(), vec![unit]);
        while let Some(account) = open.pop() {
            let split = self.has_limit_inside(account);
            if split {
                open.extend(
                    self.children(account.cgroup.id)
                        .filter(|child| child.cgroup.unit == unit.cgroup.id),
                );
            }
            if !split || account.cgroup.mixed {
                counted.push(account);
            }
        }
        counted
    }
}
