//! The part of the report about what `try` found.

use serde::Serialize;

use super::{Cause, HistogramReport, Needs, Phase, WaitedFor};
use crate::event::{Goal, Halt, Left, Plan, Reach, Requests};

#[derive(Clone, Debug, Serialize)]
pub struct Experiment {
    pub result: Cure,
    /// The limit to set.
    pub millicores: Option<u64>,
    /// What it used under the highest limit, once it had caught up.
    pub wanted_millicores: Option<u64>,
    pub goal: Option<Goal>,
    /// Where longer phases would settle it: how long.
    pub phase_needed_ns: Option<u64>,
    /// `None` if the capture ends before that is known.
    pub restored: Option<bool>,
    pub phases: Vec<PhaseReport>,
    #[serde(skip)]
    pub plan: Plan,
    #[serde(skip)]
    pub conclusion: Conclusion,
    /// The failures at the old limit that throttling is known to have caused.
    #[serde(skip)]
    pub certainly_throttled: u64,
    #[serde(skip)]
    pub reach: Reach,
    #[serde(skip)]
    pub stop: Option<(Halt, Left)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cure {
    Cured,
    NotCured,
    Inconclusive,
}

/// What the phases showed, which decides the result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Conclusion {
    Cured {
        millicores: u64,
        /// If the search is not over: the highest limit that did not do.
        too_little: Option<u64>,
    },
    /// The highest limit ended most of the failures.
    Helps {
        /// A limit to start from.
        millicores: u64,
        /// The cause of the rest, unless they were still throttled.
        other: Option<Culprit>,
    },
    /// A start that its probes did not allow for at the old limit finished under the raised one.
    Starts {
        millicores: u64,
        needs: Needs,
        allowed_ns: u64,
    },
    /// It failed while it warmed up. The raised limit got it through that, so no other can be tried.
    GotThrough {
        millicores: u64,
    },
    /// With the commonest cause under the raised limit, if it is probes that fail.
    FailsUnthrottled(Option<Culprit>),
    Unfinished,
    TooFew,
    NothingFailed,
    /// It failed in only some of the phases at the old limit, or of those at the highest.
    Erratic,
    /// The load under which it failed did not come back.
    Lull,
    /// What failed at the old limit was not throttled.
    WasNotThrottled,
    StillThrottled,
    /// It was still working off a queue, or starting.
    CatchingUp,
    /// Too many requests are not timed for the goal to be judged.
    CannotTime(Timing),
}

/// Sampled requests, and for `multiplexed`, connections.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    pub timed: u64,
    pub untimed: u64,
    pub multiplexed: u64,
}

impl Timing {
    pub fn add(&mut self, requests: &Requests) {
        self.timed = self.timed.saturating_add(requests.timed.len() as u64);
        self.untimed = self.untimed.saturating_add(requests.untimed);
        self.multiplexed = self.multiplexed.saturating_add(requests.multiplexed);
    }
}

impl Conclusion {
    pub fn result(self) -> Cure {
        match self {
            Self::Cured { .. } | Self::Starts { .. } | Self::GotThrough { .. } => Cure::Cured,
            Self::FailsUnthrottled(_) => Cure::NotCured,
            _ => Cure::Inconclusive,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Culprit {
    pub cause: Cause,
    pub is_measured: bool,
    pub waited_for: Option<WaitedFor>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PhaseReport {
    pub start: String,
    pub duration_ns: u64,
    pub millicores: u64,
    pub probes: u64,
    pub failed: u64,
    /// Failures at its start, while the container caught up. They are not among `probes`.
    pub left_over: u64,
    /// Of the endpoints that failed at the old limit, while it was as busy as it was then.
    pub passed_under_load: u64,
    pub slowest_probe_ns: u64,
    pub used_millicores: Option<u64>,
    pub stalled_ns: u64,
    /// With `--requests`.
    pub request_histogram: Option<HistogramReport>,
    /// With `--goal`: how long its percentile of the requests took.
    pub percentile_ns: Option<u64>,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Passed,
    /// Nothing failed, but there was little room, or a queue was growing.
    Narrow,
    Failed,
    /// Too few probes or requests came, or too few under load.
    TooFew,
    /// It was cut short, and does not count.
    Cut,
}

impl Experiment {
    /// Whether a limit could not be set or is not known to be back, or the goal was refused.
    pub fn went_wrong(&self) -> bool {
        matches!(
            self.stop,
            None | Some((Halt::Failed(_), _) | (_, Left::Raised(_)))
        ) || matches!(self.conclusion, Conclusion::CannotTime(_))
    }

    /// Whether it neither confirms nor contradicts what watching the old limit showed.
    pub fn adds_nothing(&self) -> bool {
        let raised = self
            .phases
            .iter()
            .filter(|it| it.millicores > self.plan.millicores);
        matches!(
            self.conclusion,
            Conclusion::Unfinished | Conclusion::TooFew | Conclusion::Lull
        ) && raised.map(|it| it.failed + it.left_over).sum::<u64>() == 0
    }

    /// The probes of the phases whose limit is `chosen`.
    pub fn probes_at(&self, chosen: impl Fn(u64) -> bool) -> Phase {
        let phases =
            (self.phases.iter()).filter(|it| chosen(it.millicores) && it.standing != Standing::Cut);
        phases.fold(Phase::default(), |sum, phase| Phase {
            probes: sum.probes + phase.probes,
            timeouts: sum.timeouts + phase.failed,
            ..sum
        })
    }
}
