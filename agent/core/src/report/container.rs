//! One container with all its instances, which the advice and the reports treat as one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use hdrhistogram::{Histogram, serialization::Deserializer};

use super::{CgroupReport, HistogramReport, ProbeReport, Reason, Report, Restart, Tally};

pub struct Container<'a> {
    pub latest: &'a CgroupReport,
    /// These three are in order of time.
    pub instances: Vec<&'a CgroupReport>,
    pub probes: Vec<&'a ProbeReport>,
    pub restarts: Vec<&'a Restart>,
    /// Only for the advice, which takes these out of `probes`.
    pub half_seen: Vec<&'a ProbeReport>,
}

impl<'a> Container<'a> {
    /// The most harmed first: those that a probe killed, then by failed probes.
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
                half_seen: Vec::new(),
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
            let (tally, stalled_ns) = (it.tally(), it.sum(|it| it.stalled_ns));
            let was_killed = it.restarts.iter().any(|it| it.reason.is_a_probes());
            let harm = (it.is_hurt(), was_killed, tally.failed, it.restarts.len());
            Reverse((
                harm,
                it.risk().is_some(),
                tally.near_misses,
                tally.probes > 0,
                stalled_ns,
            ))
        });
        all
    }

    /// A probe failed, or it ended otherwise than by an ordinary stop.
    pub fn is_hurt(&self) -> bool {
        self.sum(|it| it.summary.failed) > 0
            || self.restarts.iter().any(|it| it.reason != Reason::Stopped)
    }

    /// The namespace, kind and name of what makes its pod.
    pub fn workload(&self) -> Option<(&'a str, &'a str, &'a str)> {
        let CgroupReport { names, setup, .. } = self.latest;
        let owner = (setup.owner.as_ref()).filter(|it| it.kind != "Pod" && names.pod.is_some())?;
        Some((names.namespace.as_deref()?, &owner.kind, &owner.name))
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        (self.instances.iter()).for_each(|it| tally.merge(&it.summary));
        tally
    }

    pub fn was_throttled(&self) -> bool {
        self.instances.iter().any(|it| it.was_throttled())
    }

    /// In how many it was throttled, and how many there were.
    pub fn periods(&self) -> (u64, u64) {
        (self.sum(|it| it.own_periods().0), self.sum(|it| it.periods))
    }

    /// Of all its instances together.
    pub fn spread(&self, of: impl Fn(&CgroupReport) -> &HistogramReport) -> Option<Spread> {
        Spread::of(self.instances.iter().map(|it| of(it)))
    }

    pub fn sum(&self, of: impl Fn(&CgroupReport) -> u64) -> u64 {
        let each = self.instances.iter().map(|instance| of(instance));
        each.fold(0, u64::saturating_add)
    }
}

/// Histograms of lengths of time, added up.
pub struct Spread {
    all: Histogram<u64>,
    /// Exact, where the histogram rounds up.
    max_ns: u64,
}

impl Spread {
    /// `None` if they are all empty.
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a HistogramReport>) -> Option<Self> {
        let (mut all, mut max_ns) = (Histogram::<u64>::new(3).ok()?, 0);
        for part in parts.into_iter().filter(|part| part.count > 0) {
            let bytes = BASE64_STANDARD.decode(&part.hdr_base64).ok()?;
            let values: Histogram<u64> = Deserializer::new().deserialize(&mut &bytes[..]).ok()?;
            all.add(values).ok()?;
            max_ns = part.max_ns.max(max_ns);
        }
        (!all.is_empty()).then_some(Self { all, max_ns })
    }

    pub fn count(&self) -> u64 {
        self.all.len()
    }

    pub fn at(&self, quantile: f64) -> u64 {
        self.all.value_at_quantile(quantile).min(self.max_ns)
    }

    /// Each length, with how often it came.
    pub fn values(&self) -> impl Iterator<Item = (u64, u64)> {
        let each = self.all.iter_recorded();
        each.map(|it| (it.value_iterated_to().min(self.max_ns), it.count_at_value()))
    }
}
