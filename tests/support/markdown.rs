//! Measured results, for a terminal and for the pages of docs/.

use std::fs;
use std::path::Path;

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

/// Replaces what is between the two `mark` comments in a page of docs/.
pub fn write_docs(name: &str, mark: &str, results: &str) -> Result<()> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../docs/{name}"));
    let page = fs::read_to_string(&path).with_context(|| format!("cannot read docs/{name}"))?;
    let (start, end) = (
        format!("<!-- {mark}: start -->\n"),
        format!("<!-- {mark}: end -->"),
    );
    let ((before, _), (_, after)) = (page.split_once(&start).zip(page.split_once(&end)))
        .with_context(|| format!("docs/{name} has no place marked {mark}"))?;
    Ok(fs::write(
        path,
        [before, &start, results, &end, after].concat(),
    )?)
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
