//! Two captures side by side, for a terminal.

use super::{
    text::strong,
    words::{duration, percent, wrap},
};
use crate::analysis::compare::{Comparison, Side};

const MAX_CONTAINERS: usize = 12;

fn figures(side: &Side) -> [(&'static str, String); 9] {
    let limit = side.millicores.map(|millicores| format!("{millicores}m"));
    [
        ("traced for", duration(side.traced_ns)),
        ("CPU limit", limit.unwrap_or_else(|| "none".into())),
        (
            "periods throttled",
            percent(side.throttled_periods, side.periods),
        ),
        ("probes", side.probes.to_string()),
        ("failed", side.failed.to_string()),
        ("timeouts by throttling", side.timeouts_caused.to_string()),
        ("near misses", side.near_misses.to_string()),
        ("slowest probe", duration(side.slowest_probe_ns)),
        ("restarts", side.restarts.to_string()),
    ]
}

pub fn comparison(comparison: &Comparison) -> String {
    let row =
        |name: &str, before: &str, after: &str| format!("  {name:24}{before:>10}{after:>10}\n");
    let mut out = strong(&comparison.answer);
    for pair in comparison.containers.iter().take(MAX_CONTAINERS) {
        out += &format!("\n{}", strong(&pair.container));
        if comparison.containers.len() > 1 {
            out += &wrap("  ", &pair.text);
        }
        out += &row("", "before", "after");
        for ((name, before), (_, after)) in figures(&pair.before).iter().zip(figures(&pair.after)) {
            let [before, after] = [(&pair.before, before), (&pair.after, &after)]
                .map(|(side, text)| if side.traced_ns == 0 { "-" } else { text });
            out += &row(name, before, after);
        }
    }
    if let more @ 1.. = comparison.containers.len().saturating_sub(MAX_CONTAINERS) {
        out += &format!("\n{more} more containers, none worse than these, are in --json.\n");
    }
    out.extend(comparison.notes.iter().map(|note| wrap("Note: ", note)));
    out
}
