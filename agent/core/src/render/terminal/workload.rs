//! A workload's pods as a table.

use textwrap::core::display_width;

use super::lines::{WIDTH, clip_start, wrap};
use crate::render::view::workload::Replicas;

/// The pod and the node, which give way where a row is too long.
const NAMES: usize = 2;
const CAUSE: usize = 5;
const SHORTEST_NAME: usize = 8;

/// At most `most` pods, after `lead`.
pub fn rows(workload: &Replicas, lead: &str, most: usize) -> String {
    let mut shown = Vec::from_iter(workload.rows.iter().take(most + 1).cloned());
    let fits = |widths: &[usize; 7]| {
        lead.len() + widths.iter().map(|it| it + 2).sum::<usize>() <= WIDTH + 2
    };
    if !fits(&widths_of(&shown)) {
        (shown.iter_mut()).for_each(|row| row[CAUSE] = row[CAUSE].replace(" (suspected)", "?"));
    }
    let mut widths = widths_of(&shown);
    while !fits(&widths)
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

fn widths_of(rows: &[[String; 7]]) -> [usize; 7] {
    std::array::from_fn(|column| {
        let cells = rows
            .iter()
            .map(|row| display_width(&clip_start(&row[column], WIDTH)));
        cells.max().unwrap_or(0)
    })
}
