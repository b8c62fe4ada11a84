//! Narrows a stream to one pod, or to one workload's. The others stay only as names, as they may be its rivals.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    analysis::totals::MAX_CGROUPS,
    event::{Cgroup, Event, Names, Owner, Role, Step},
    family::{Family, is_made_by, kind_of},
    units::CgroupId,
};

/// `wanted` is a pod's name or the part before a dash, and may have `NAMESPACE/` or `pod/` in front.
pub fn is_called(wanted: &str, namespace: Option<&str>, pod: Option<&str>) -> bool {
    let (place, name) = match wanted.split_once('/') {
        Some((place, name)) => (Some(place), name),
        None => (None, wanted),
    };
    let rest = pod.and_then(|pod| pod.strip_prefix(name));
    place.is_none_or(|place| place == "pod" || namespace == Some(place))
        && (name.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-')))
}

/// The same, or else `[NAMESPACE/]KIND/NAME` of the pod's owner. Where that is not known, the pod's
/// name must be one that such a workload gives.
pub fn is_of(wanted: &str, namespace: &str, pod: &str, owner: Option<&Owner>) -> bool {
    let named = match Vec::from_iter(wanted.split('/'))[..] {
        [word, name] => kind_of(word).zip(Some(name)),
        [own, word, name] if own == namespace => kind_of(word).zip(Some(name)),
        _ => None,
    };
    is_called(wanted, Some(namespace), Some(pod))
        || named.is_some_and(|(kind, name)| match owner {
            Some(owner) => owner.kind == kind && owner.name == name,
            None => is_made_by(kind, name, pod),
        })
}

/// `NAMESPACE/NAME`, or the uid of a pod whose name was never found.
fn label(names: &Names) -> Option<String> {
    match (&names.namespace, &names.pod) {
        (Some(namespace), Some(pod)) => Some(format!("{namespace}/{pod}")),
        _ => names.pod.clone().or(names.pod_uid.clone()),
    }
}

/// No report is made of a level above the targets.
fn set_aside(cgroup: Cgroup) -> Event {
    Event::Cgroup(Box::new(Cgroup {
        role: Role::Ancestor,
        selected: false,
        ..cgroup
    }))
}

/// Each with the pods to choose from.
#[derive(Debug, PartialEq)]
pub enum Mismatch {
    None(Vec<String>),
    Several(Vec<String>),
}

pub struct OnePod {
    wanted: String,
    /// As last described, since a name may come late.
    cgroups: BTreeMap<CgroupId, Cgroup>,
}

impl OnePod {
    pub fn new(wanted: &str) -> Self {
        Self {
            wanted: wanted.into(),
            cgroups: BTreeMap::new(),
        }
    }

    fn family(&self, names: &Names) -> Option<Family> {
        Family::named(&self.wanted, names.namespace.as_ref()?, names.pod.as_ref()?)
    }

    fn fits(&self, names: &Names) -> bool {
        names.pod_uid.as_ref() == Some(&self.wanted)
            || self.family(names).is_some()
            || names.pod.is_some()
                && is_called(
                    &self.wanted,
                    names.namespace.as_deref(),
                    names.pod.as_deref(),
                )
    }

    /// Leaves out the bulk of what is already known to be another pod's.
    pub fn admit(&mut self, event: Event) -> Option<Event> {
        let cgroup = match &event {
            Event::Cgroup(cgroup) => {
                if self.cgroups.len() < MAX_CGROUPS || self.cgroups.contains_key(&cgroup.id) {
                    self.cgroups.insert(cgroup.id, (**cgroup).clone());
                }
                return Some(event);
            }
            Event::Window(window) => window.cgroup,
            Event::Probe(probe) => probe.cgroup,
            Event::Spending(spending) => spending.cgroup,
            Event::Requests(requests) => requests.cgroup,
            // The other steps mean nothing without it.
            Event::Experiment(Step::Planned(plan)) => {
                match self.cgroups.values().find(|it| plan.is_subject(it)) {
                    Some(subject) => subject.id,
                    None => return Some(event),
                }
            }
            _ => return Some(event),
        };
        let names = self.cgroups.get(&cgroup).map(|cgroup| &cgroup.names);
        let is_anothers = names.is_some_and(|names| names.pod.is_some() && !self.fits(names));
        (!is_anothers).then_some(event)
    }

    /// The last events, which take every other cgroup out of the report.
    pub fn finish(self) -> Result<impl Iterator<Item = Event>, Mismatch> {
        // One of a pod's cgroups may have gone before its name was found.
        let mut pods = BTreeMap::new();
        for Cgroup { names, .. } in self.cgroups.values().filter(|it| it.selected) {
            let known = pods.entry(names.pod_uid.clone().or_else(|| label(names)));
            let known: &mut &Names = known.or_insert(names);
            if known.pod.is_none() {
                *known = names;
            }
        }
        let labels = |keep: &dyn Fn(&Names) -> bool| {
            let kept = pods.values().filter(|names| keep(names));
            Vec::from_iter(BTreeSet::from_iter(kept.filter_map(|names| label(names))))
        };
        let name = self.wanted.rsplit('/').next();
        let mut found = labels(&|names| self.fits(names) && names.pod.as_deref() == name);
        let families = BTreeSet::from_iter(pods.values().filter_map(|it| self.family(it)));
        let is_a_workload = found.is_empty() && families.len() == 1;
        if found.is_empty() {
            found = labels(&|names| {
                self.fits(names) && (!is_a_workload || self.family(names).is_some())
            });
        }
        match found.len() {
            0 => return Err(Mismatch::None(labels(&|_| true))),
            2.. if !is_a_workload => return Err(Mismatch::Several(found)),
            _ => {}
        }
        pods.retain(|_, names| {
            self.fits(names) && label(names).is_some_and(|it| found.contains(&it))
        });
        let chosen = BTreeSet::from_iter(pods.into_keys());
        let others = self
            .cgroups
            .into_values()
            .filter(move |Cgroup { names, .. }| {
                !chosen.contains(&names.pod_uid.clone().or_else(|| label(names)))
            });
        Ok(others.map(set_aside))
    }
}
