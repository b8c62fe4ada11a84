//! One container with all its instances, which the advice and the page treat as one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::{CgroupReport, ProbeReport, Report, Restart};

pub struct Container<'a> {
    pub latest: &'a CgroupReport,
    /// These three are in order of time.
    pub instances: Vec<&'a CgroupReport>,
    pub probes: Vec<&'a ProbeReport>,
    pub restarts: Vec<&'a Restart>,
}

impl<'a> Container<'a> {
    /// The most harmed first.
    pub fn all(report: &'a Report) -> Vec<Self> {
        let mut by_label: BTreeMap<String, Vec<&CgroupReport>> = BTreeMap::new();
        for cgroup in &report.cgroups {
            by_label.entry(cgroup.label()).or_default().push(cgroup);
        }
        let (mut all, mut places) = (Vec::new(), HashMap::new());
        for mut instances in by_label.into_values() {
            instances.sort_by_key(|it| (it.setup.life.start, it.setup.started));
            places.extend(instances.iter().map(|it| (it.id, all.len())));
            all.extend(instances.last().copied().map(|latest| Self {
                latest,
                instances,
                probes: Vec::new(),
                restarts: Vec::new(),
            }));
        }
        for probe in &report.probes {
            if let Some(it) = places.get(&probe.unit).and_then(|at| all.get_mut(*at)) {
                it.probes.push(probe);
            }
        }
        for restart in &report.restarts {
            if let Some(it) = places.get(&restart.unit).and_then(|at| all.get_mut(*at)) {
                it.restarts.push(restart);
            }
        }
        all.sort_by_cached_key(|it| {
            let (failed, stalled_ns) = (it.sum(|it| it.summary.failed), it.sum(|it| it.stalled_ns));
            Reverse((failed, it.restarts.len(), stalled_ns))
        });
        all
    }

    pub fn sum(&self, of: impl Fn(&CgroupReport) -> u64) -> u64 {
        let each = self.instances.iter().map(|instance| of(instance));
        each.fold(0, u64::saturating_add)
    }
}
