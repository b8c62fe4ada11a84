//! The lines of `top`, for a pipe and for its screen.

use textwrap::core::display_width;

use super::{lines::clip_start, table};
use crate::{
    analysis::pods::ranking::{Row, WINDOW_NS},
    render::{
        view::failures,
        words::{count, duration},
    },
    report::{Cause, Certainty},
    units::SECOND,
};

/// The columns after the name.
const FIGURES_WIDTH: usize = 58;

pub const LEGEND: &str = "? suspected   ~ a timeout of 1 s is assumed";

fn line(width: usize, name: &str, [failed, restarts, margin, stalled, cause]: [&str; 5]) -> String {
    let room = width.saturating_sub(FIGURES_WIDTH).max(16);
    let name = clip_start(name, room);
    let padding = " ".repeat(room.saturating_sub(display_width(&name)));
    let line =
        format!("{name}{padding} {failed:>12} {restarts:>8} {margin:>9} {stalled:>8}  {cause}");
    line.trim_end().into()
}

pub fn title(rows: &[Row<'_>], elapsed_ns: u64, lost: u64) -> String {
    let failing = rows.iter().filter(|row| row.failed > 0).count();
    let mut title = format!(
        "{}, {failing} with failed probes, in the last {} s",
        count(rows.len() as u64, "container"),
        elapsed_ns.min(WINDOW_NS) / SECOND,
    );
    if lost > 0 {
        title += &format!("; {} lost since the start", count(lost, "record"));
    }
    title
}

pub fn heading(width: usize) -> String {
    line(
        width,
        "container",
        ["failed", "restarts", "margin", "stalled", "cause"],
    )
}

pub fn cause((cause, certainty): (Cause, Certainty)) -> String {
    let is_doubted = certainty == Certainty::Suspected && cause != Cause::Unknown;
    format!("{}{}", cause.name(), if is_doubted { "?" } else { "" })
}

pub fn row(row: &Row<'_>, width: usize) -> String {
    let name = row.subject.label() + if row.gone { " (gone)" } else { "" };
    let failed = match row.probes {
        0 => "no probes".into(),
        probes => format!("{} of {probes}", row.failed),
    };
    let assumed = if row.margin_assumes_timeout { "~" } else { "" };
    let margin = (row.margin_ns).map_or("-".into(), |ns| format!("{assumed}{}", duration(ns)));
    let cause = row.cause.zip(row.certainty).map(cause).unwrap_or_default();
    let (restarts, stalled) = (row.restarts.to_string(), duration(row.stalled_ns));
    line(
        width,
        &name,
        [&failed, &restarts, &margin, &stalled, &cause],
    )
}

/// A container's recent probes, and the evidence for its failures.
pub fn detail(row: &Row<'_>) -> String {
    if row.recent_probes.is_empty() {
        return "  No probe has been seen. It may have none, or a long period.\n".into();
    }
    let probes = &row.recent_probes;
    let failed = Vec::from_iter(
        probes
            .iter()
            .copied()
            .filter(|probe| probe.outcome.is_failure()),
    );
    table::rows(probes, probes.len() as u64)
        + "\n"
        + &table::explanations(&failures::groups(&failed))
}
