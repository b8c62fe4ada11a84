//! The moments from a container's last failures to its successor's start.

use super::{Ending, Finding, signal_name};
use crate::{
    event::Exit,
    render::{duration, percent},
    report::{Cause, Certainty, Moment},
    units::Time,
};

/// Failures shown before a kill.
const MAX_SHOWN: usize = 5;

impl Ending<'_> {
    pub(super) fn timeline(&self, found: &Finding, exit: &Exit) -> Vec<Moment> {
        let moment = |at: Time, text: String| Moment {
            time: self.clock.wall(at),
            text,
        };
        let skipped = found.failures.len().saturating_sub(MAX_SHOWN);
        let failures = found
            .failures
            .iter()
            .enumerate()
            .skip(skipped)
            .map(|(index, probe)| {
                let of = probe
                    .failure_threshold
                    .map_or(" in a row".into(), |threshold| format!(" of {threshold}"));
                let cause = probe.cause.unwrap_or(Cause::Unknown).name();
                let suspected = if probe.certainty == Certainty::Suspected {
                    ", suspected"
                } else {
                    ""
                };
                Moment {
                    time: probe.start.clone(),
                    text: format!(
                        "failure {}{of}: {} ({cause}{suspected})",
                        index + 1,
                        probe.title()
                    ),
                }
            });
        let mut moments: Vec<Moment> = failures.collect();
        let (stop, kill) = self.signals(exit);
        moments.extend(stop.map(|stop| moment(stop.at, signal_name(stop.number))));
        moments.extend(stop.zip(kill).map(|(stop, kill)| {
            moment(
                kill.at,
                format!(
                    "SIGKILL, after a grace period of {}",
                    duration(kill.at.since(stop.at))
                ),
            )
        }));
        moments.push(moment(exit.at, format!("exit {}", exit.code)));
        if let Some((start, next)) = self.next {
            let mut text = format!(
                "next start, after a back-off of {}",
                duration(start.since(exit.at))
            );
            if let Some((span, passed)) = next
                .startup(start)
                .filter(|(span, _)| next.stalled.overlap_ns(*span) > 0)
            {
                let until = if passed {
                    "until a probe passed"
                } else {
                    "traced, with no probe passed"
                };
                let share = percent(next.stalled.overlap_ns(span), span.len_ns());
                text += &format!(
                    "; throttled for {share} of the {} {until}",
                    duration(span.len_ns())
                );
            }
            moments.push(moment(start, text));
        }
        moments
    }
}
