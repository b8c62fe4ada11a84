//! Where a trace was made, and what it cost.

use std::collections::BTreeSet;

use crate::{
    event::{Cost, HookSet},
    render::words::{count, some_of},
    report::{Report, Source},
};

pub fn setting(report: &Report) -> Vec<String> {
    match &report.captures[..] {
        [only] => {
            let node = only.node.iter().map(|name| format!("Node {name}."));
            let cost = only.cost.map(|it| cost(it, only.duration_ns));
            node.chain([system(only)]).chain(cost).collect()
        }
        all => {
            let nodes = BTreeSet::from_iter(all.iter().filter_map(|it| it.node.clone()));
            let from = match nodes.is_empty() {
                true => String::new(),
                false => format!(" from {}", some_of(nodes.into_iter())),
            };
            let captures = format!(
                "{}{from}, lined up by their clocks.",
                count(all.len() as u64, "capture")
            );
            let systems = BTreeSet::from_iter(all.iter().map(system));
            [captures].into_iter().chain(systems).collect()
        }
    }
}

fn system(capture: &Source) -> String {
    let hooks = match capture.hooks {
        HookSet::Functions => "functions",
        HookSet::Tracepoints => "tracepoints",
        HookSet::Mixed => "mixed",
    };
    let (kernel, mode) = (&capture.kernel, &capture.cgroup_mode);
    format!("Linux {kernel}, cgroup {mode}, hooks: {hooks}.")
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
