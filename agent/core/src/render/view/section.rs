//! All that a report says of one container.

use super::{
    answer, endings, experiment,
    failures::{self, Failures},
    fixes::Fixes,
    instance::Instance,
    requests, risk, throttling,
};
use crate::report::{Container, Fix, Report};

pub struct Section<'a> {
    pub label: String,
    /// Its pod, or its label if it has none.
    pub pod: String,
    /// It was hurt or tried. Where none was, the one that came nearest.
    pub needs_attention: bool,
    /// The phases of `try` are its evidence, and figures summed over their limits would mislead.
    pub is_tried: bool,
    /// Its workload has several pods, and the advice for them all.
    pub is_a_replica: bool,
    pub verdict: String,
    /// Its probes, its last ending and its throttling, on one line.
    pub summary: String,
    pub fixes: Fixes,
    pub failures: Failures<'a>,
    /// Like endings share one: the time of the first, and what is said of them.
    pub endings: Vec<(&'a str, String)>,
    /// How often it was throttled, and by what limit.
    pub throttling: String,
    /// What its quota went to, where throttling may have failed a probe and no fix says so.
    pub spending: Option<String>,
    /// Its ordinary requests, in the latest instance that had any.
    pub requests: Vec<String>,
    pub instances: Vec<Instance<'a>>,
    /// The figures, for what is drawn.
    pub container: Container<'a>,
}

impl<'a> Section<'a> {
    pub fn all(report: &'a Report, containers: Vec<Container<'a>>) -> Vec<Self> {
        let is_news = |it: &Container| it.is_hurt() || it.latest.setup.is_tried;
        let is_calm = !containers.iter().any(is_news);
        let section = |(place, container)| {
            let needs_attention = is_news(&container) || is_calm && place == 0;
            Self::of(report, container, needs_attention)
        };
        containers.into_iter().enumerate().map(section).collect()
    }

    fn of(report: &'a Report, container: Container<'a>, needs_attention: bool) -> Self {
        let (latest, label) = (container.latest, container.latest.label());
        let tried = (report.experiment.as_ref()).filter(|_| latest.setup.is_tried);
        let is_told = report
            .advice
            .iter()
            .any(|it| it.cgroup == container.latest.path && it.fix == Fix::Runtime && it.mends > 0);
        let is_a_replica =
            (report.workloads.iter()).any(|it| it.has_several_pods() && it.has(&container));
        let was_held_up = container.maybe_throttled().next().is_some();
        Self {
            pod: match (&latest.names.namespace, &latest.names.pod) {
                (Some(namespace), Some(pod)) => format!("{namespace}/{pod}"),
                _ => label.clone(),
            },
            label,
            needs_attention,
            is_tried: tried.is_some(),
            is_a_replica,
            verdict: tried.map_or_else(|| answer::of_container(&container), experiment::answer),
            summary: summary(&container),
            fixes: match is_a_replica {
                true => Fixes::of_a_replica(report, &container),
                false => Fixes::of(report, &container, needs_attention),
            },
            failures: Failures::of(&container),
            endings: endings::groups(&container.restarts),
            throttling: throttling::under_its_limit(&container),
            spending: throttling::spent_on(container.spenders())
                .filter(|_| was_held_up && !is_told),
            requests: requests::latest(report, &container),
            instances: Instance::all(report, &container),
            container,
        }
    }
}

fn summary(container: &Container) -> String {
    let tally = container.tally();
    let mut facts = vec![failures::tally(&tally)];
    facts.extend((tally.near_misses > 0).then(|| format!("{} nearly did", tally.near_misses)));
    facts.extend((container.restarts.last()).map(|it| endings::reason(it).to_string()));
    facts.extend(
        container
            .risk()
            .map(|it| format!("at risk ({})", risk::figures(&it))),
    );
    facts.push(throttling::share(container));
    facts.join(", ")
}
