//! What is shown while tracing.

use super::{
    table::{cause, result},
    words::{clip, count, duration, time_of_day},
};
use crate::{
    analysis::{Failure, Progress},
    units::SECOND,
};

pub fn failure(Failure { container, probe }: &Failure) -> String {
    // The end of a name tells replicas and containers apart.
    let skipped = container.chars().count().saturating_sub(27);
    let container = if skipped > 1 {
        format!("…{}", container.chars().skip(skipped).collect::<String>())
    } else {
        container.clone()
    };
    format!(
        "{}  {}  {}  {}: {}",
        time_of_day(&probe.start),
        clip(&container, 28),
        clip(&probe.endpoint(), 20),
        result(probe),
        cause(probe, " (suspected)"),
    )
}

pub fn status(progress: &Progress, width: usize) -> String {
    let Progress {
        elapsed_ns,
        stalled_ns,
        tally,
    } = progress;
    let line = format!(
        "{} s  stalled {}  {}, {} failed, {} by throttling  (Ctrl-C for the report)",
        elapsed_ns / SECOND,
        duration(*stalled_ns),
        count(tally.probes, "probe"),
        tally.failed,
        tally.timeouts_caused,
    );
    clip(&line, width)
}
