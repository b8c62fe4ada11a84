//! A workload's pods as a table.

use textwrap::core::display_width;

use super::lines::{WIDTH, clip_start, wrap};
use crate::render::view::workload::Replicas;

/// The pod and the node, which give way where a row is too long.
const NAMES: usize = 2;
const SHORTEST_NAME: usize = 8;

/// At most `most` pods, after `lead`.
pub fn rows(workload: &Replicas, lead: &str, most: usize) -> String {
    let shown = &workload.rows[..workload.rows.len().min(most + 1)];
    let longest = |column: usize| {
        let cells = shown
            .iter()
            .map(|row| display_width(&clip_start(&row[column], WIDTH)));
        cells.max().unwrap_or(0)
    };
    let mut widths: [usize; 7] = std::array::from_fn(longest);
    while lead.len() + widths.iter().map(|it| it + 2).sum::<usize>() > WIDTH + 2
        && let Some(width) = widths[..NAMES]
            .iter_mut()
            .max()
            .filter(|it| **it > SHORTEST_NAME)
    {
        *width -= 1;
    }
    let line = |row: &[String; 7]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            let cell = clip_start(cell, width);
            let padding = " ".repeat(width.saturating_sub(display_width(&cell)) + 2);
            cell + &padding
        });
        format!("{lead}{}\n", String::from_iter(cells).trim_end())
    };
    let mut out = String::from_iter(shown.iter().map(line));
    if let more @ 1.. = workload.rows.len() - shown.len() {
        out += &wrap(lead, &format!("{more} more pods are in --json."));
    }
    out
}
