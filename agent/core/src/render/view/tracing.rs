//! Where a trace was made, and what it cost.

use crate::{
    event::{Cost, HookSet},
    report::Report,
};

pub fn setting(report: &Report) -> Vec<String> {
    let hooks = match report.hooks {
        HookSet::Functions => "functions",
        HookSet::Tracepoints => "tracepoints",
        HookSet::Mixed => "mixed",
    };
    let (kernel, mode) = (&report.kernel, &report.cgroup_mode);
    let mut sentences = vec![format!("Linux {kernel}, cgroup {mode}, hooks: {hooks}.")];
    sentences.extend(report.cost.map(|it| cost(it, report.duration_ns)));
    sentences
}

fn cost(cost: Cost, traced_ns: u64) -> String {
    let of_a_core = |ns: u64| {
        let share = 100.0 * ns as f64 / traced_ns.max(1) as f64;
        format!("{share:.2}% of a core")
    };
    let memory =
        (cost.resident_bytes).map_or(String::new(), |bytes| format!(" and {} MiB", bytes >> 20));
    let hooks = match cost.hook_ns {
        Some(ns) => format!("used {}", of_a_core(ns)),
        None => "were not timed".into(),
    };
    let own = of_a_core(cost.cpu_ns);
    format!("The tracer used {own}{memory}; its kernel hooks {hooks}.")
}
