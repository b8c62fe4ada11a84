//! The report of `--details`: the answer, the evidence for each container, then what limits it.

mod throttling;

use self::throttling::{histograms, throttling};
use super::{
    advice, experiment, requests, strip, table,
    words::{STRONG, count, duration, paint, percent, time_of_day, wrap},
};
use super::{
    answer::answer,
    compare::phases,
    notes::notes,
    restart::{evidence, reason, step},
};
use crate::{
    event::{Cost, HookSet, Limit, SpecSource},
    report::{CgroupReport, Container, Report},
};

const MAX_CONTAINERS: usize = 12;
const MAX_INSTANCES: usize = 8;
const MAX_LIMITS: usize = 4;

pub fn text(report: &Report) -> String {
    let mut out = strong(&answer(report));
    out.extend(requests::remarks(report).iter().map(|it| wrap("", it)));
    out.extend(report.experiment.as_ref().map(experiment::text));
    let containers = Container::all(report);
    let cgroups = Vec::from_iter(containers.iter().flat_map(|it| {
        // The latest of a long loop, so that the others are not crowded out.
        let older = it.instances.len().saturating_sub(MAX_INSTANCES);
        it.instances.iter().skip(older)
    }));
    for cgroup in cgroups.iter().take(MAX_CONTAINERS) {
        out += &format!("\n{}", container(report, cgroup));
    }
    if let more @ 1.. = report.cgroups.len() - cgroups.len().min(MAX_CONTAINERS) {
        out += &format!("\n{more} more containers, older or with no more harm, are in --json.\n");
    }

    out += &strip::worst_probe(report);
    out += "\n";
    out += &advice::advice(report);
    for note in notes(report) {
        out += &wrap("Note: ", &note.text);
    }
    let hooks = match report.hooks {
        HookSet::Functions => "functions",
        HookSet::Tracepoints => "tracepoints",
        HookSet::Mixed => "mixed",
    };
    let start = report.start.get(..19).unwrap_or_default().replace('T', " ");
    let traced = duration(report.duration_ns);
    let (kernel, mode) = (&report.kernel, &report.cgroup_mode);
    out += &wrap(
        "",
        &format!(
            "From {start} UTC, traced for {traced}. Linux {kernel}, cgroup {mode}, hooks: {hooks}."
        ),
    );
    out.extend(
        report
            .cost
            .map(|it| wrap("", &cost(it, report.duration_ns))),
    );
    out + &advice::proposals(report)
}

fn cost(cost: Cost, traced_ns: u64) -> String {
    let of_a_core = |ns: u64| {
        format!(
            "{:.2}% of a core",
            100.0 * ns as f64 / traced_ns.max(1) as f64
        )
    };
    let memory =
        (cost.resident_bytes).map_or(String::new(), |bytes| format!(" and {} MiB", bytes >> 20));
    let hooks = match cost.hook_ns {
        Some(ns) => format!("its kernel hooks used {}", of_a_core(ns)),
        None => "its kernel hooks were not timed".into(),
    };
    format!(
        "The tracer used {}{memory}; {hooks}.",
        of_a_core(cost.cpu_ns)
    )
}

pub fn strong(text: &str) -> String {
    wrap("", text)
        .lines()
        .map(|line| paint(STRONG, line) + "\n")
        .collect()
}

fn limit(limit: Limit) -> String {
    let us = |us: u64| duration(us.saturating_mul(1000));
    let burst = if limit.burst_us > 0 {
        format!(", burst {}", us(limit.burst_us))
    } else {
        String::new()
    };
    format!(
        "{:.0}m ({} per {}{burst})",
        limit.millicores(),
        us(limit.quota_us),
        us(limit.period_us)
    )
}

fn container(report: &Report, cgroup: &CgroupReport) -> String {
    let mut title = cgroup.label();
    let restarted = report
        .cgroups
        .iter()
        .filter(|other| other.label() == title)
        .count()
        > 1;
    if let Some(id) = cgroup
        .names
        .container_id
        .as_deref()
        .and_then(|id| id.get(..12))
        .filter(|_| restarted)
    {
        title += &format!(" ({id})");
    }
    title += &match (cgroup.quota_us, cgroup.period_us) {
        (Some(quota_us), Some(period_us)) => {
            format!(
                "   limit {}",
                limit(Limit {
                    quota_us,
                    period_us,
                    burst_us: cgroup.burst_us.unwrap_or(0)
                })
            )
        }
        _ if cgroup.limits.is_empty() => "   no CPU limit".into(),
        _ => "   limits below it".into(),
    };
    if let Some(removed) = &cgroup.removed {
        title += &format!("   gone by {}", time_of_day(removed));
    }

    strong(&title)
        + &probes(report, cgroup)
        + &restart(report, cgroup)
        + &throttling(report, cgroup)
        + &String::from_iter(
            requests::lines(report, cgroup)
                .iter()
                .map(|it| wrap("  ", it)),
        )
        + &specs(cgroup)
        + &execs(report, cgroup)
        + &histograms(cgroup)
}

fn probes(report: &Report, cgroup: &CgroupReport) -> String {
    let own = report.probes.iter().filter(|probe| probe.unit == cgroup.id);
    let failed: Vec<_> = own
        .clone()
        .filter(|probe| probe.outcome.is_failure())
        .collect();
    let near: Vec<_> = own.filter(|probe| probe.near_miss).collect();
    // Near misses get rows only where they would not crowd failures out.
    let (rows, total) = if failed.is_empty() {
        (&near, cgroup.summary.near_misses)
    } else {
        (&failed, cgroup.summary.failed)
    };
    if rows.is_empty() {
        return String::new();
    }
    let comparisons: String = cgroup
        .comparisons
        .iter()
        .take(MAX_LIMITS)
        .map(|found| wrap("  - ", &phases(found)))
        .collect();
    format!(
        "\n{}\n{}{}{comparisons}\n",
        table::rows(rows, total),
        table::explanations(&failed),
        table::near_misses(&near)
    )
}

fn restart(report: &Report, cgroup: &CgroupReport) -> String {
    let Some(restart) = report
        .restarts
        .iter()
        .find(|restart| restart.unit == cgroup.id)
    else {
        return String::new();
    };
    let verb = if restart.restarted {
        "Restarted"
    } else {
        "Ended"
    };
    let (reason, evidence) = (reason(restart), evidence(restart));
    let mut out = wrap("  ", &format!("{verb}: {reason}. {evidence}"));
    for moment in &restart.timeline {
        out += &wrap(
            &format!("    {}  ", time_of_day(&moment.time)),
            &step(&moment.step),
        );
    }
    if restart.looping {
        out += "    The next container was killed by its probes too: this is a loop.\n";
    }
    out + "\n"
}

fn specs(cgroup: &CgroupReport) -> String {
    let lines = cgroup
        .probe_specs
        .iter()
        .take(MAX_LIMITS)
        .filter_map(|spec| {
            let facts = [
                spec.period_ns.map(|ns| format!("every {}", duration(ns))),
                spec.timeout_ns
                    .map(|ns| format!("timeout {}", duration(ns))),
                spec.failure_threshold
                    .map(|threshold| format!("threshold {threshold}")),
            ];
            let facts: Vec<String> = facts.into_iter().flatten().collect();
            let source = match spec.source {
                SpecSource::File => "--pod-spec",
                SpecSource::Api => "API server",
                SpecSource::Manifest => "static manifest",
                SpecSource::Inferred => "inferred",
            };
            let role = spec
                .role
                .map_or(String::new(), |role| format!("{} ", role.name()));
            (!facts.is_empty()).then(|| {
                wrap(
                    "  ",
                    &format!(
                        "Probe {role}{}: {} ({source}).",
                        spec.probe,
                        facts.join(", ")
                    ),
                )
            })
        });
    let unready = cgroup
        .unready_ns
        .filter(|ns| *ns > 0)
        .map(|ns| format!("  Unready for {}.\n", duration(ns)));
    lines.chain(unready).collect()
}

fn execs(report: &Report, cgroup: &CgroupReport) -> String {
    let mut out = String::new();
    if cgroup.exec_cpu_ns > 0 {
        let allowed = cgroup
            .quota_us
            .zip(cgroup.period_us)
            .map(|(quota_us, period_us)| {
                let allowed_ns =
                    report.duration_ns as f64 * quota_us as f64 / period_us.max(1) as f64;
                format!(
                    ", {} of the quota",
                    percent(cgroup.exec_cpu_ns, allowed_ns as u64)
                )
            });
        out += &wrap(
            "  ",
            &format!(
                "Exec probes used {} of CPU{}.",
                duration(cgroup.exec_cpu_ns),
                allowed.unwrap_or_default()
            ),
        );
    }
    let others: Vec<_> = report
        .other_execs
        .iter()
        .filter(|run| run.unit == cgroup.id)
        .collect();
    if !others.is_empty() {
        let named = others.iter().take(MAX_LIMITS).map(|run| {
            format!(
                "{} at {}",
                run.program.as_deref().unwrap_or("a process"),
                time_of_day(&run.start)
            )
        });
        let more = if others.len() > MAX_LIMITS {
            ", ..."
        } else {
            ""
        };
        let named = named.collect::<Vec<_>>().join(", ");
        out += &wrap(
            "  ",
            &format!(
                "{}, with no regular period and so not counted: {named}{more}.",
                count(others.len() as u64, "other exec")
            ),
        );
    }
    out
}
