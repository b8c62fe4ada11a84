//! The README's table of costs. It is made from docs/results/cost.md, so a run that renews one
//! part of that page leaves the other parts' figures as they were.

use anyhow::{Context, Result};
use throttletrace_tests::markdown;

use crate::{RESULTS, node};

const README: &str = "../README.md";

pub fn write() -> Result<()> {
    markdown::write_docs(README, "cost", &table()?)
}

fn table() -> Result<String> {
    let bench = markdown::read_docs(RESULTS, "bench")?;
    let recorder = markdown::read_docs(RESULTS, "recorder")?;
    let switch = |resting, armed| -> Result<String> {
        // The kernel's figure, as noise can be larger than the time that a hook adds.
        let us = |tracer, case| {
            let in_hooks = cell(&bench, tracer, case)?.rsplit("; ").next();
            anyhow::Ok(figure(in_hooks.unwrap_or_default())? / 1000.0)
        };
        Ok(format!(
            "{:.2} µs, but {:.2} µs while a probe is late; `runqlat -c` takes {:.2} µs",
            us("throttletrace", resting)?,
            us("throttletrace", armed)?,
            us("runqlat -c", resting)?,
        ))
    };
    let agent = |what| figure(cell(&bench, what, "Figure")?);
    let recording = |node| -> Result<String> {
        let quarters = cell(&recorder, node, "Resident MiB after each quarter")?;
        Ok(format!(
            "{:.1}% of a core and {:.0} MiB",
            figure(cell(&recorder, node, "Of a core")?)?,
            figure(quarters.rsplit(", ").next().unwrap_or_default())?,
        ))
    };
    let rows = [
        [
            "A switch in the traced pod, inside our hooks".into(),
            switch("Resting, traced pod", "Armed, late pod")?,
        ],
        [
            "The same in any other pod".into(),
            switch("Resting, bystander", "Armed, bystander")?,
        ],
        [
            "A bystander nginx at full load, in our hooks".into(),
            format!(
                "{:.2}% of its CPU under an idle recorder, or {:.2}% with no keep-alive",
                agent("Idle, bystander, keep-alive: CPU in BPF")?,
                agent("Idle, bystander, no keep-alive: CPU in BPF")?,
            ),
        ],
        [
            "Tracing one pod".into(),
            format!(
                "{:.2}% of a core, or {:.2}% when it is throttled, and {:.1} MiB",
                agent("The agent's CPU, for a calm pod")?,
                agent("The agent's CPU, for a throttled pod")?,
                agent("The agent's resident memory")?,
            ),
        ],
        [
            format!(
                "Recording {} pods, {} of them always late",
                node::PODS,
                node::ALWAYS_LATE
            ),
            format!(
                "{}, but {} with 125 throttled on a simulated node of 192 CPUs",
                recording("This machine")?,
                recording("192 CPUs, 125 pods throttled on all")?,
            ),
        ],
    ];
    Ok(markdown::table(["What", "[Cost](docs/cost.md)"], &rows))
}

fn cell<'a>(tables: &'a str, row: &str, column: &str) -> Result<&'a str> {
    let in_table = |table: &'a str| {
        let mut rows = table
            .lines()
            .map(|line| line.split('|').skip(1).map(str::trim));
        let index = rows.next()?.position(|head| head == column)?;
        rows.find(|cells| cells.clone().next() == Some(row))?
            .nth(index)
    };
    (tables.split("\n\n").find_map(in_table))
        .with_context(|| format!("docs/{RESULTS} has no row {row:?} with a column {column:?}"))
}

/// The number that a cell begins with.
fn figure(cell: &str) -> Result<f64> {
    let number = cell.split([' ', '%']).next().unwrap_or_default();
    (number.parse()).with_context(|| format!("{cell:?} does not begin with a number"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_found_by_its_row_and_column() -> Result<()> {
        let tables = "| What | CPU |\n|-|-|\n| ours | 1% |\n\nText.\n\n\
                      | Tracer | Idle | Busy |\n|-|-|-|\n| peer | 2 | 3 |\n| ours | 4 | -5.5% (1 to 9) |\n";
        assert_eq!(figure(cell(tables, "ours", "Busy")?)?, -5.5);
        assert!(cell(tables, "peer", "CPU").is_err());
        Ok(())
    }

    #[test]
    fn the_saved_results_have_every_figure() -> Result<()> {
        table().map(|table| print!("{table}"))
    }
}
