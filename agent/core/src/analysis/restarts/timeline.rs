//! The moments from a container's last failures to its successor's start.

use super::{Ending, Explanation};
use crate::{
    event::Exit,
    report::{Moment, StartUp, Step},
    units::Time,
};

/// Failures shown before a kill.
const MAX_SHOWN: usize = 5;

impl Ending<'_> {
    pub(super) fn timeline(&self, found: &Explanation, exit: &Exit) -> Vec<Moment> {
        let moment = |at: Time, step| Moment {
            time: self.clock.wall(at),
            step,
        };
        let skipped = found.failures.len().saturating_sub(MAX_SHOWN);
        let failures = (1..).zip(&found.failures).skip(skipped);
        let mut moments = Vec::from_iter(failures.map(|(place, probe)| Moment {
            time: probe.start.clone(),
            step: Step::Failure(place, Box::new((*probe).clone())),
        }));
        let (stop, kill) = self.signals(exit);
        moments.extend(stop.map(|stop| moment(stop.at, Step::Signal(stop.number))));
        if let Some((stop, kill)) = stop.zip(kill) {
            let grace_ns = kill.at.since(stop.at);
            moments.push(moment(kill.at, Step::Kill { grace_ns }));
        }
        moments.push(moment(exit.at, Step::Exit(exit.code)));
        if let Some((start, next)) = self.next {
            let start_up = next.startup(start).map(|(span, passed)| StartUp {
                len_ns: span.len_ns(),
                stalled_ns: next.stalled.overlap_ns(span),
                passed,
            });
            let step = Step::NextStart {
                backoff_ns: start.since(exit.at),
                throttled: start_up.filter(|it| it.stalled_ns > 0),
            };
            moments.push(moment(start, step));
        }
        moments
    }
}
