//! One run of a container, from a start to an end.

use super::{requests, throttling};
use crate::{
    event::SpecSource,
    render::words::{count, duration, percent, time_of_day},
    report::{CgroupReport, Container, ProbeSpecReport, Report, Restart},
};

const MAX_LISTED: usize = 4;

pub struct Instance<'a> {
    /// Its name, its limit, and when it went.
    pub title: String,
    pub ending: Option<&'a Restart>,
    /// Its throttling, requests, probes' settings and execs.
    pub facts: Vec<String>,
}

impl<'a> Instance<'a> {
    pub fn all(report: &Report, container: &Container<'a>) -> Vec<Self> {
        let instance = |cgroup: &&CgroupReport| {
            let mut facts = throttling::in_full(report, cgroup);
            facts.extend(requests::lines(report, cgroup));
            facts.extend(cgroup.probe_specs.iter().take(MAX_LISTED).filter_map(spec));
            let unready_ns = cgroup.unready_ns.filter(|ns| *ns > 0);
            facts.extend(unready_ns.map(|ns| format!("Unready for {}.", duration(ns))));
            facts.extend(exec_cpu(report, cgroup));
            facts.extend(other_execs(report, cgroup));
            let mut endings = container.restarts.iter().copied();
            Self {
                title: title(cgroup, container.instances.len() > 1),
                ending: endings.find(|it| it.unit == cgroup.id),
                facts,
            }
        };
        container.instances.iter().map(instance).collect()
    }
}

fn title(cgroup: &CgroupReport, is_one_of_several: bool) -> String {
    let id = (cgroup.names.container_id.as_deref()).and_then(|id| id.get(..12));
    let id = (id.filter(|_| is_one_of_several)).map_or(String::new(), |id| format!(" ({id})"));
    let gone = (cgroup.removed.as_ref()).map_or(String::new(), |it| {
        format!("   gone by {}", time_of_day(it))
    });
    format!(
        "{}{id}   {}{gone}",
        cgroup.label(),
        throttling::limit_in_full(cgroup)
    )
}

fn spec(spec: &ProbeSpecReport) -> Option<String> {
    let facts = [
        (spec.period_ns).map(|ns| format!("every {}", duration(ns))),
        (spec.timeout_ns).map(|ns| format!("timeout {}", duration(ns))),
        (spec.failure_threshold).map(|threshold| format!("threshold {threshold}")),
    ];
    let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
    let source = match spec.source {
        SpecSource::File => "--pod-spec",
        SpecSource::Api => "API server",
        SpecSource::Manifest => "static manifest",
        SpecSource::Inferred => "inferred",
    };
    let role = (spec.role).map_or(String::new(), |role| format!("{} ", role.name()));
    (!facts.is_empty()).then(|| format!("Probe {role}{}: {facts} ({source}).", spec.probe))
}

fn exec_cpu(report: &Report, cgroup: &CgroupReport) -> Option<String> {
    let used_ns = Some(cgroup.exec_cpu_ns).filter(|ns| *ns > 0)?;
    let of_the_quota = cgroup.limit().map_or(String::new(), |limit| {
        let allowed_ns = cgroup.traced_ns(report) as f64 * limit.millicores() / 1000.0;
        format!(", {} of the quota", percent(used_ns, allowed_ns as u64))
    });
    Some(format!(
        "Exec probes used {} of CPU{of_the_quota}.",
        duration(used_ns)
    ))
}

fn other_execs(report: &Report, cgroup: &CgroupReport) -> Option<String> {
    let own = report.other_execs.iter().filter(|it| it.unit == cgroup.id);
    let total = Some(own.clone().count()).filter(|it| *it > 0)?;
    let named = own.take(MAX_LISTED).map(|run| {
        let program = run.program.as_deref().unwrap_or("a process");
        format!("{program} at {}", time_of_day(&run.start))
    });
    Some(format!(
        "{}, with no regular period and so not counted: {}{}.",
        count(total as u64, "other exec"),
        Vec::from_iter(named).join(", "),
        if total > MAX_LISTED { ", ..." } else { "" },
    ))
}
