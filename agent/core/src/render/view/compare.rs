//! Probes before and after a change: in two captures, or under two limits in one.

use super::notes::notes;
use crate::{
    analysis::compare::{BeforeAndAfter, Caveat, Change, Pair, Side},
    render::words::{count, duration, percent},
    report::{Comparison, Pattern},
};

/// One endpoint's probes under two limits within a capture.
pub fn phases(found: &Comparison) -> String {
    let meaning = match found.pattern {
        Pattern::TooFew => "That is too few to tell",
        Pattern::PassButWereNotThrottled => {
            "But it was not throttled before, so something else changed"
        }
        Pattern::PassButMostlyDidBefore => "That fits throttling, but most passed before too",
        Pattern::Pass => "So the limit was the cause",
        Pattern::MostFailUnthrottled => "It fails unthrottled too, so the limit is not the cause",
        Pattern::SomeFailUnthrottled => {
            "Some fail unthrottled too, so the limit is not the only cause"
        }
        Pattern::StillThrottled => "It is still throttled, so try a higher limit",
    };
    let [lower, higher] = [found.lower, found.higher].map(|phase| match phase.millicores {
        Some(limit) => format!("{} of {} at {limit}m", phase.timeouts, phase.probes),
        None => format!("{} of {} with no limit", phase.timeouts, phase.probes),
    });
    format!("Timeouts of {}: {lower}, {higher}. {meaning}.", found.probe)
}

pub fn of_pair(pair: &Pair) -> String {
    let (old, new) = (&pair.before, &pair.after);
    let caveat = match &pair.caveat {
        None => String::new(),
        Some(Caveat::NoProbeBefore) => ". No probe was seen before".into(),
        Some(Caveat::NoProbeAfter) => ". No probe was seen after".into(),
        Some(Caveat::Restarted) => ", but it restarted".into(),
        Some(Caveat::StillRestarted) => ", but it still restarted".into(),
        Some(Caveat::NearMisses) => {
            format!(", but the slowest took {}", duration(new.slowest_probe_ns))
        }
        Some(Caveat::TooFewPasses {
            endpoint,
            passes,
            needed,
        }) => format!(
            ". But {endpoint} was seen to pass {}, and it takes {needed} to rule out luck",
            count(*passes, "time")
        ),
        Some(Caveat::NoStartUpAfter) => {
            ". But the failures came at start-up, and no start-up was traced after".into()
        }
    };
    let (failed, all) = (old.failed, count(old.probes, "probe"));
    format!(
        "{failed} of {all} failed before, and {} of {} after{caveat}.",
        new.failed, new.probes
    )
}

pub fn answer(comparison: &BeforeAndAfter) -> String {
    let verdict = match comparison.result {
        Change::Worse => "Worse",
        Change::NotFixed => "Not fixed",
        Change::Improved => "Better, but not fixed",
        Change::Inconclusive => "Inconclusive",
        Change::Fixed => "Fixed",
        Change::NothingToFix => "Nothing to fix",
    };
    match &comparison.containers[..] {
        [] => format!("{verdict}: Neither capture holds a container."),
        [only] => format!("{verdict}: {}", of_pair(only)),
        [worst, ..] => format!("{verdict} in {}: {}", worst.container, of_pair(worst)),
    }
}

pub fn remarks(comparison: &BeforeAndAfter) -> Vec<String> {
    let (before, after, mut remarks) = (comparison.before, comparison.after, Vec::new());
    if after.start < before.start {
        remarks
            .push("AFTER was captured earlier than BEFORE. Are they the wrong way round?".into());
    }
    if let Some((was, is)) = &comparison.renamed {
        remarks.push(format!("{is} is taken to be what was {was}."));
    }
    for (which, report) in [("Before", before), ("After", after)] {
        let limiting = (notes(report).into_iter()).filter(|note| {
            note.about_capture || ["lost_events", "probes_omitted"].contains(&note.code)
        });
        remarks.extend(limiting.map(|note| format!("{which}: {}", note.text)));
    }
    remarks
}

pub fn figures(side: &Side) -> [(&'static str, String); 9] {
    let limit = side.millicores.map(|millicores| format!("{millicores}m"));
    [
        ("traced for", duration(side.traced_ns)),
        ("CPU limit", limit.unwrap_or_else(|| "none".into())),
        (
            "periods throttled",
            percent(side.throttled_periods, side.periods),
        ),
        ("probes", side.probes.to_string()),
        ("failed", side.failed.to_string()),
        ("timeouts by throttling", side.timeouts_caused.to_string()),
        ("near misses", side.near_misses.to_string()),
        ("slowest probe", duration(side.slowest_probe_ns)),
        ("restarts", side.restarts.to_string()),
    ]
}
