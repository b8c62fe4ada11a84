//! Gathers what the rest of its pod tells of a container's end.

use super::Ending;
use crate::{
    analysis::observer::Observer,
    event::{Cgroup, Role},
    report::Restart,
    units::{CgroupId, SECOND, Time},
};

/// How long before an exit a lost record could have been its signal.
const STOPPING_NS: u64 = 35 * SECOND;
/// From the end of a stopped pod's last container to that of its sandbox or cgroup.
const TEARDOWN_NS: u64 = 15 * SECOND;

impl Observer {
    /// The first container of the same name to start after this one.
    pub fn successor(&self, container: &Cgroup) -> Option<(Time, CgroupId)> {
        let namesakes = self.siblings(container).filter(|other| {
            other.role == Role::Container
                && other.names.container.is_some()
                && other.names.container == container.names.container
        });
        namesakes
            .filter(|other| other.started > container.started)
            .filter_map(|other| Some((other.started?, other.id)))
            .min()
    }

    /// Not so for a container that was killed, and whose pod was deleted during its back-off.
    fn ended_with_its_pod(&self, container: &Cgroup) -> bool {
        let end_of = |cgroup: &Cgroup| self.units.get(&cgroup.id)?.end();
        let sandboxes = self.siblings(container).filter(|other| {
            other.role == Role::Infrastructure && other.names.container_id.is_some()
        });
        let pod = self.pod_of(container).map(|pod| &pod.cgroup);
        let pods_end = sandboxes.chain(pod).filter_map(end_of).min();
        let Some((own_end, pods_end)) = end_of(container).zip(pods_end) else {
            return false;
        };
        // The sandbox waits for the slowest container, but all are told to stop at about one time.
        let near = own_end.minus(STOPPING_NS)..own_end.plus(TEARDOWN_NS);
        let mut signals = (self.siblings(container))
            .filter(|other| other.names.container != container.names.container)
            .filter_map(|other| self.units.get(&other.id))
            .flat_map(|unit| &unit.signals);
        pods_end < near.end || signals.any(|signal| near.contains(&signal.at))
    }

    pub fn restart(&self, cgroup: &Cgroup) -> Option<Restart> {
        let unit = self
            .units
            .get(&cgroup.id)
            .filter(|_| cgroup.role == Role::Container)?;
        let next = self.successor(cgroup);
        let names = &cgroup.names;
        let pod_events = self.pod_events.iter().filter(|(_, said)| {
            (names.namespace.as_ref(), names.pod.as_ref())
                == (Some(&said.namespace), Some(&said.pod))
                && (said.container.is_none() || said.container == names.container)
        });
        // What was said of an earlier container of its name is not about it.
        let pod_events = pod_events.filter(|(at, _)| {
            cgroup
                .started
                .is_none_or(|started| at.plus(SECOND) >= started)
        });
        let ending = Ending {
            cgroup,
            unit,
            next: next.and_then(|(start, id)| Some((start, self.units.get(&id)?))),
            pod_stopped: next.is_none() && self.ended_with_its_pod(cgroup),
            pod_events: pod_events.map(|(at, said)| (*at, &said.says)).collect(),
            lossy: unit.exit.is_some_and(|exit| {
                self.lossy
                    .overlap_ns(exit.at.minus(STOPPING_NS).to(exit.at))
                    > 0
            }),
            clock: &self.clock,
        };
        ending.explain()
    }
}
