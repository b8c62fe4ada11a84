//! The metrics in Prometheus's text format. Their names are a promise (docs/recorder.md).

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};

use crate::analysis::pods::{
    follow::ContainerName,
    metrics::{Buckets, Containers, Totals},
    standing::{Seen, Standings},
};
use crate::{
    event::Owner,
    report::{Cause, Certainty},
    units::Time,
};

pub struct Metrics {
    pub containers: Containers,
    pub standings: Standings,
    pub lost_events: u64,
    pub incidents_saved: u64,
    pub save_errors: u64,
    pub warnings_posted: u64,
    pub warnings_lost: u64,
    /// The time in each tier of hooks.
    pub tiers_ns: Vec<(&'static str, u64)>,
    pub not_idle_because: Option<&'static str>,
    pub updated: Time,
}

/// A clone shares the metrics.
#[derive(Clone)]
pub struct Exporter(Arc<Mutex<Metrics>>);

impl Exporter {
    pub fn new(now: Time) -> Self {
        Self(Arc::new(Mutex::new(Metrics {
            containers: Containers::default(),
            standings: Standings::default(),
            lost_events: 0,
            incidents_saved: 0,
            save_errors: 0,
            warnings_posted: 0,
            warnings_lost: 0,
            tiers_ns: Vec::new(),
            not_idle_because: None,
            updated: now,
        })))
    }

    pub fn metrics(&self) -> MutexGuard<'_, Metrics> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn text(&self) -> Result<String, fmt::Error> {
        let (mut registry, mut text) = (Registry::with_prefix("throttletrace"), String::new());
        registry.register_collector(Box::new(self.clone()));
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }
}

impl fmt::Debug for Exporter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Exporter")
    }
}

type Labels<'a> = Vec<(&'static str, &'a str)>;
/// A container's series of one counter: the labels beyond its own, and the value.
type Series = fn(&Totals) -> Vec<(Labels<'static>, f64)>;
type Histogram = fn(&Totals) -> &Buckets;
/// A container's series of one gauge, if it has one.
type Gauge = fn(&Seen) -> Option<(Labels<'static>, f64)>;

const COUNTERS: [(&str, &str, Series); 7] = [
    ("probes", "Probes, by result.", |it| {
        let all = [
            ("passed", it.passed),
            ("failed", it.failed),
            ("unknown", it.undecided),
        ];
        let shown = all
            .into_iter()
            .filter(|(result, count)| *count > 0 || *result != "unknown");
        Vec::from_iter(shown.map(|(result, count)| (vec![("result", result)], count as f64)))
    }),
    (
        "probe_failures",
        "Failed probes, by cause and certainty.",
        |it| by_cause(&it.failures),
    ),
    (
        "probe_near_misses",
        "Probes that passed, but took over half of their timeout.",
        |it| vec![(Vec::new(), it.near_misses as f64)],
    ),
    (
        "restarts",
        "Containers that were restarted, killed or evicted, or that crashed.",
        |it| {
            let all = it.restarts.iter();
            Vec::from_iter(
                all.map(|(reason, count)| (vec![("reason", reason.name())], *count as f64)),
            )
        },
    ),
    (
        "probe_kills",
        "Kills by a probe, by the cause of its failures and certainty.",
        |it| by_cause(&it.kills),
    ),
    (
        "throttling_restarts",
        "Kills by a probe that throttling caused or led to, by certainty.",
        |it| {
            let all = it.kills.iter().filter(|(it, _)| it.0 == Cause::Throttling);
            Vec::from_iter(
                all.map(|((_, how), count)| (vec![("certainty", how.name())], *count as f64)),
            )
        },
    ),
    (
        "stalled_seconds",
        "Wall time with at least one CPU throttled.",
        |it| vec![(Vec::new(), it.stalled_ns as f64 / 1e9)],
    ),
];

const HISTOGRAMS: [(&str, &str, Histogram); 2] = [
    (
        "stall_duration_seconds",
        "Length of each stall on one CPU.",
        |it| &it.stalls,
    ),
    (
        "probe_duration_seconds",
        "Time to each probe's result, failed probes too.",
        |it| &it.latencies,
    ),
];

/// These also name the workload. The counters do not, as it is learnt after they have begun.
const GAUGES: [(&str, &str, Gauge); 6] = [
    ("workload_info", "The workload of each container.", |_| {
        Some((Vec::new(), 1.0))
    }),
    ("standing", "How it fared in the last five minutes.", |it| {
        Some((vec![("standing", it.standing.name())], 1.0))
    }),
    (
        "probe_margin_seconds",
        "What the probe nearest to its timeout had left, in the last five minutes.",
        |it| Some((Vec::new(), it.figures.margin?.left_ns() as f64 / 1e9)),
    ),
    (
        "cpu_used_cores",
        "CPU use while it was busiest, in the last five minutes.",
        |it| cores(it.figures.used_millicores),
    ),
    ("cpu_limit_cores", "The tightest CPU limit over it.", |it| {
        cores(it.figures.limit_millicores)
    }),
    (
        "advised_cpu_limit_cores",
        "The CPU limit to set, for a container that its own hurts or puts at risk.",
        |it| cores(it.figures.advised.map(|it| it.millicores)),
    ),
];

fn cores(millicores: Option<u64>) -> Option<(Labels<'static>, f64)> {
    Some((Vec::new(), millicores? as f64 / 1e3))
}

fn by_cause(counts: &BTreeMap<(Cause, Certainty), u64>) -> Vec<(Labels<'static>, f64)> {
    Vec::from_iter(counts.iter().map(|((cause, certainty), count)| {
        let labels = vec![("cause", cause.name()), ("certainty", certainty.name())];
        (labels, *count as f64)
    }))
}

fn labels<'a>(subject: &'a ContainerName, more: Labels<'a>) -> Labels<'a> {
    let own = [
        ("namespace", &subject.namespace),
        ("pod", &subject.pod),
        ("container", &subject.container),
    ];
    own.map(|(name, value)| (name, value.as_str()))
        .into_iter()
        .chain(more)
        .collect()
}

impl Collector for Exporter {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let metrics = self.metrics();
        let containers = &metrics.containers.0;
        for (name, help, series) in COUNTERS {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (subject, totals) in containers {
                for (more, value) in series(totals) {
                    (family.encode_family(&labels(subject, more))?)
                        .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
                }
            }
        }
        for (name, help, histogram) in HISTOGRAMS {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
            let all = containers
                .iter()
                .map(|(subject, totals)| (subject, histogram(totals)));
            for (subject, buckets) in all.filter(|(_, buckets)| buckets.count() > 0) {
                let (sum, count) = (buckets.sum_ns as f64 / 1e9, buckets.count());
                (family.encode_family(&labels(subject, Vec::new()))?)
                    .encode_histogram::<NoLabelSet>(sum, count, &buckets.in_seconds(), None)?;
            }
        }
        let mut all = metrics.standings.view().containers;
        all.retain(|it| containers.contains_key(&it.name));
        for it in all.iter_mut().filter(|it| !it.name.pod.is_empty()) {
            it.owner.get_or_insert_with(|| Owner::pod(&it.name.pod));
        }
        for (name, help, gauge) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (seen, (more, value)) in all.iter().filter_map(|it| Some((it, gauge(it)?))) {
                let workload = (seen.owner.iter())
                    .flat_map(|it| [("workload_kind", &*it.kind), ("workload", &*it.name)]);
                (family.encode_family(&labels(&seen.name, workload.chain(more).collect()))?)
                    .encode_gauge(&value)?;
            }
        }
        for (name, help, value) in [
            (
                "lost_events",
                "Records that the kernel side dropped.",
                metrics.lost_events,
            ),
            (
                "incidents_saved",
                "Incidents that were saved.",
                metrics.incidents_saved,
            ),
            (
                "save_errors",
                "Times that an incident could not be saved.",
                metrics.save_errors,
            ),
            (
                "warnings_posted",
                "Kubernetes Events that were posted.",
                metrics.warnings_posted,
            ),
            (
                "warnings_lost",
                "Kubernetes Events that were given up.",
                metrics.warnings_lost,
            ),
        ] {
            (encoder.encode_descriptor(name, help, None, MetricType::Counter)?)
                .encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        encode_tiers(&metrics, &mut encoder)
    }
}

fn encode_tiers(metrics: &Metrics, encoder: &mut DescriptorEncoder) -> fmt::Result {
    let help = "Time with each tier of hooks attached.";
    let mut family = encoder.encode_descriptor("tier_seconds", help, None, MetricType::Counter)?;
    for (tier, ns) in &metrics.tiers_ns {
        (family.encode_family(&[("tier", *tier)])?)
            .encode_counter::<NoLabelSet, _, u64>(&(*ns as f64 / 1e9), None)?;
    }
    let help = "1 while the idle tier cannot be had, with the reason.";
    let mut family =
        encoder.encode_descriptor("idle_unavailable", help, None, MetricType::Gauge)?;
    (metrics.not_idle_because).map_or(Ok(()), |reason| {
        (family.encode_family(&[("reason", reason)])?).encode_gauge(&1i64)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{analysis::pods::follow::Finding, units::CgroupId};

    #[test]
    fn a_name_stays_within_its_label() {
        let subject = Arc::new(ContainerName {
            pod: "a\"} 1\nfake{b=\"\\".into(),
            ..ContainerName::default()
        });
        let exporter = Exporter::new(Time(0));
        let findings = vec![(subject, Finding::Stalled(1_500_000_000))];
        exporter.metrics().containers.add(CgroupId(1), &findings);
        let text = exporter.text().unwrap();
        let line = r#"throttletrace_stalled_seconds_total{namespace="",pod="a\"} 1\nfake{b=\"\\",container=""} 1.5"#;
        assert!(text.lines().any(|found| found == line), "{text}");
    }
}
