//! What a capture must be told first, if it is to start in the middle of a pod's stream.

use std::collections::BTreeMap;

use crate::{
    event::{Cgroup, Event, Header, Limit, LimitChange, Role, Spec, SpecKey, Tick},
    removed::RemovedCgroups,
    units::CgroupId,
};

/// Bounded by the pod's cgroups that are there.
#[derive(Clone, Default)]
pub struct Preamble {
    pub header: Header,
    /// Parents first.
    cgroups: Vec<Cgroup>,
    /// The name of a short-lived container can come after its end.
    removed: RemovedCgroups,
    limits: BTreeMap<CgroupId, Limit>,
    specs: BTreeMap<SpecKey, Spec>,
    /// The checkpoint that it stands at. The stream's own start has none.
    tick: Option<Tick>,
}

impl Preamble {
    pub fn is_changed_by(event: &Event) -> bool {
        use Event::{Cgroup, Exit, Gone, Limit, Spec};
        matches!(
            event,
            Cgroup(_) | Limit(_) | Gone { .. } | Exit(_) | Spec(_)
        )
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Cgroup(cgroup) if self.removed.contains(cgroup.id) => {}
            Event::Cgroup(cgroup) => {
                // Its counters no longer start from zero.
                let cgroup = Cgroup {
                    new: false,
                    ..(**cgroup).clone()
                };
                match self.cgroups.iter_mut().find(|old| old.id == cgroup.id) {
                    Some(old) => *old = cgroup,
                    None => self.cgroups.push(cgroup),
                }
            }
            Event::Limit(change) => match change.limit {
                Some(limit) => drop(self.limits.insert(change.cgroup, limit)),
                None => drop(self.limits.remove(&change.cgroup)),
            },
            Event::Gone { cgroup, .. } => {
                self.cgroups.retain(|old| old.id != *cgroup);
                self.limits.remove(cgroup);
                self.removed.add(*cgroup);
            }
            // Left in, its removal would look like an end that was not seen.
            Event::Exit(exit) => {
                (self.cgroups).retain(|old| old.id != exit.cgroup || old.role != Role::Container);
            }
            Event::Spec(spec) => {
                self.specs.insert(spec.key(), (**spec).clone());
            }
            _ => {}
        }
    }

    pub fn stand_at(&mut self, tick: Tick) {
        (self.header.at, self.header.wall) = (tick.at, tick.wall.clone());
        self.tick = Some(tick);
    }

    /// All but the header.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        let specs = self.specs.values().cloned().map(Box::new).map(Event::Spec);
        let cgroups = self.cgroups.iter().cloned().map(Box::new);
        let limits = self.limits.iter().map(|(cgroup, limit)| {
            Event::Limit(LimitChange {
                at: self.header.at,
                cgroup: *cgroup,
                limit: Some(*limit),
            })
        });
        let all = specs.chain(cgroups.map(Event::Cgroup)).chain(limits);
        all.chain(self.tick.clone().map(Event::Tick))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{APP, POD, START, Story};

    #[test]
    fn a_name_that_comes_after_the_end_leaves_no_ghost() {
        let (mut preamble, arrival) = (Preamble::default(), Story::pod().events);
        let gone = Event::Gone {
            at: START,
            cgroup: APP,
        };
        for event in arrival.iter().chain([&gone]).chain(&arrival) {
            preamble.apply(event);
        }
        assert_eq!(
            Vec::from_iter(preamble.cgroups.iter().map(|it| it.id)),
            [POD]
        );
    }
}
