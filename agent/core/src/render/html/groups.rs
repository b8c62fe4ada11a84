//! Which containers the page shows. A container and its restarts share one timeline.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    report::{CgroupReport, ProbeReport, Report, Restart},
    units::CgroupId,
};

const MAX_SHOWN: usize = 30;

#[derive(Default)]
pub struct Group<'a> {
    pub label: String,
    /// These three are in order of time.
    pub instances: Vec<&'a CgroupReport>,
    pub probes: Vec<&'a ProbeReport>,
    pub restarts: Vec<&'a Restart>,
}

impl Group<'_> {
    pub fn sum(&self, of: impl Fn(&CgroupReport) -> u64) -> u64 {
        let each = self.instances.iter().map(|instance| of(instance));
        each.fold(0, u64::saturating_add)
    }
}

/// The most harmed first, and how many more there are.
pub fn most_harmed(report: &Report) -> (Vec<Group<'_>>, usize) {
    let mut by_label: BTreeMap<String, Vec<&CgroupReport>> = BTreeMap::new();
    for cgroup in &report.cgroups {
        by_label.entry(cgroup.label()).or_default().push(cgroup);
    }
    let mut groups = Vec::new();
    let mut places: BTreeMap<CgroupId, usize> = BTreeMap::new();
    for (label, mut instances) in by_label {
        instances.sort_by_key(|instance| &instance.started);
        places.extend(instances.iter().map(|instance| (instance.id, groups.len())));
        groups.push(Group {
            label,
            instances,
            ..Group::default()
        });
    }
    for probe in &report.probes {
        if let Some(group) = places.get(&probe.unit).and_then(|at| groups.get_mut(*at)) {
            group.probes.push(probe);
        }
    }
    for restart in &report.restarts {
        if let Some(group) = places.get(&restart.unit).and_then(|at| groups.get_mut(*at)) {
            group.restarts.push(restart);
        }
    }
    groups.sort_by_cached_key(|group| {
        Reverse((
            group.sum(|instance| instance.summary.failed),
            group.restarts.len(),
            group.sum(|instance| instance.stalled_ns),
        ))
    });
    let left_out = groups.len().saturating_sub(MAX_SHOWN);
    groups.truncate(MAX_SHOWN);
    (groups, left_out)
}
