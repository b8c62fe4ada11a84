//! What `compare` prints.

use super::lines::{strong, wrap};
use crate::{
    analysis::compare::BeforeAndAfter,
    render::view::compare::{answer, figures, of_pair, remarks},
};

const MAX_CONTAINERS: usize = 12;

pub fn comparison(comparison: &BeforeAndAfter) -> String {
    let row =
        |name: &str, before: &str, after: &str| format!("  {name:24}{before:>10}{after:>10}\n");
    let mut out = strong(&answer(comparison));
    for pair in comparison.containers.iter().take(MAX_CONTAINERS) {
        out += &format!("\n{}", strong(&pair.container));
        if comparison.containers.len() > 1 {
            out += &wrap("  ", &of_pair(pair));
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
    out.extend(remarks(comparison).iter().map(|note| wrap("Note: ", note)));
    out
}
