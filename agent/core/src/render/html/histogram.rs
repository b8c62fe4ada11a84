//! A histogram as a table with bars, which needs no script and can be read aloud.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use hdrhistogram::{Histogram, serialization::Deserializer};
use maud::{Markup, html};

use crate::{
    render::words::{count, duration},
    report::HistogramReport,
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

fn merged<'a>(parts: impl Iterator<Item = &'a HistogramReport>) -> Option<(Histogram<u64>, u64)> {
    let (mut all, mut max_ns) = (Histogram::<u64>::new(3).ok()?, 0);
    for part in parts.filter(|part| part.count > 0) {
        let bytes = BASE64_STANDARD.decode(&part.hdr_base64).ok()?;
        let values: Histogram<u64> = Deserializer::new().deserialize(&mut &bytes[..]).ok()?;
        all.add(values).ok()?;
        max_ns = part.max_ns.max(max_ns);
    }
    Some((all, max_ns))
}

/// Nothing, if the parts are empty. `noun` is what they count.
pub fn figure<'a>(
    title: &str,
    noun: &str,
    caveat: Option<&str>,
    parts: impl Iterator<Item = &'a HistogramReport>,
) -> Markup {
    let Some((all, max_ns)) = merged(parts).filter(|(all, _)| !all.is_empty()) else {
        return html! {};
    };
    let mut bins: BTreeMap<u32, u64> = BTreeMap::new();
    for value in all.iter_recorded() {
        let bin = bin_of(value.value_iterated_to().min(max_ns));
        *bins.entry(bin).or_default() += value.count_at_value();
    }
    let first = bins.keys().copied().min().unwrap_or(0);
    let last = bins.keys().copied().max().unwrap_or(0);
    let tallest = bins.values().copied().max().unwrap_or(1);
    let at = |quantile| duration(all.value_at_quantile(quantile).min(max_ns));
    html! {
        table.histogram.(noun) {
            caption {
                strong { (title) }
                span.muted {
                    (count(all.len(), noun)) ": median " (at(0.5)) ", p99 " (at(0.99))
                    ", longest " (duration(max_ns))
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
        let parts = [&one, &two].map(|report| &report.cgroups[0].stall_histogram);
        let table = figure("", "stall", None, parts.into_iter()).into_string();
        assert_eq!(table.matches("<tr>").count(), 1);
        assert!(
            table.contains(r#"50 ms to 100 ms</th><td class="number">14<"#),
            "{table}"
        );
    }
}
