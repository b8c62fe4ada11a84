//! Measured results, for a terminal and for the pages of docs/.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::workload;

/// Aligned, so that it reads well as plain text too.
pub fn table<const N: usize>(head: [&str; N], rows: &[[String; N]]) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        let cells = rows.iter().map(|row| row[column].len());
        cells.fold(head[column].len(), usize::max)
    });
    let top = [
        head.map(String::from),
        widths.map(|width| "-".repeat(width)),
    ];
    String::from_iter(top.iter().chain(rows).map(|row| {
        let cells = row.iter().zip(widths);
        String::from_iter(cells.map(|(cell, width)| format!("| {cell:width$} "))) + "|\n"
    }))
}

/// What is between the two `mark` comments in a page of docs/.
pub fn read_docs(name: &str, mark: &str) -> Result<String> {
    let (page, place) = marked(name, mark)?;
    Ok(page[place].into())
}

/// Replaces what is between the two `mark` comments in a page of docs/.
pub fn write_docs(name: &str, mark: &str, results: &str) -> Result<()> {
    let (mut page, place) = marked(name, mark)?;
    page.replace_range(place, results);
    Ok(fs::write(path(name), page)?)
}

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../docs/{name}"))
}

fn marked(name: &str, mark: &str) -> Result<(String, Range<usize>)> {
    let page =
        fs::read_to_string(path(name)).with_context(|| format!("cannot read docs/{name}"))?;
    let opening = format!("<!-- {mark}: start -->\n");
    let start = page.find(&opening).map(|at| at + opening.len());
    let end = page.find(&format!("<!-- {mark}: end -->"));
    let (start, end) = (start.zip(end).filter(|(start, end)| start <= end))
        .with_context(|| format!("docs/{name} has no place marked {mark}"))?;
    Ok((page, start..end))
}

/// What figures were measured on.
pub fn machine() -> Result<String> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!(
        "{} CPUs ({}), Linux {}",
        workload::cpus()?.len(),
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
        release.trim().split(['-', '+']).next().unwrap_or_default(),
    ))
}
