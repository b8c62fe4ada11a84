//! A histogram as a table with bars, which needs no script and can be read aloud.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::{
    render::words::{count, duration},
    report::Spread,
    units::MS,
};

/// The upper edge of a bin. They go 1, 2, 5, 10 ms and so on.
fn edge(bin: u32) -> u64 {
    let step = [1, 2, 5][bin as usize % 3];
    10u64.saturating_pow(bin / 3).saturating_mul(step * MS)
}

fn bin_of(ns: u64) -> u32 {
    (0..u32::from(u8::MAX))
        .find(|bin| ns < edge(*bin))
        .unwrap_or(0)
}

fn label(bin: u32) -> String {
    match bin.checked_sub(1) {
        Some(below) => format!("{} to {}", duration(edge(below)), duration(edge(bin))),
        None => format!("under {}", duration(edge(bin))),
    }
}

/// `noun` is what it counts.
pub fn figure(title: &str, noun: &str, caveat: Option<&str>, spread: &Spread) -> Markup {
    let mut bins: BTreeMap<u32, u64> = BTreeMap::new();
    for (ns, times) in spread.values() {
        *bins.entry(bin_of(ns)).or_default() += times;
    }
    let first = bins.keys().copied().min().unwrap_or(0);
    let last = bins.keys().copied().max().unwrap_or(0);
    let tallest = bins.values().copied().max().unwrap_or(1);
    let at = |quantile| duration(spread.at(quantile));
    html! {
        table.histogram.(noun) {
            caption {
                strong { (title) }
                span.muted {
                    (count(spread.count(), noun)) ": median " (at(0.5)) ", p99 " (at(0.99))
                    ", longest " (at(1.0))
                }
                @if let Some(caveat) = caveat { p.muted { (caveat) } }
            }
            @for bin in first..=last {
                @let number = bins.get(&bin).copied().unwrap_or(0);
                // A lone outlier must still show.
                @let width = (number as f64 * 100.0 / tallest as f64).max(number.min(1) as f64);
                tr {
                    th scope="row" { (label(bin)) }
                    td.number { (number) }
                    td.bar {
                        svg aria-hidden="true" { rect width=(format!("{width:.1}%")) height="100%" {} }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Story;

    #[test]
    fn the_instances_of_a_container_are_added_up_bin_by_bin() {
        let [one, two] = [3, 4].map(|periods| Story::pod().throttled(periods).report());
        let spread = Spread::of([&one, &two].map(|it| &it.cgroups[0].stall_histogram)).unwrap();
        let table = figure("", "stall", None, &spread).into_string();
        assert_eq!(table.matches("<tr>").count(), 1);
        assert!(
            table.contains(r#"50 ms to 100 ms</th><td class="number">14<"#),
            "{table}"
        );
    }
}
