//! `try`: the only code that changes a limit of someone else's (docs/try.md).
//!
//! The analysis says which limit comes next. A [`Dial`] sets it, from a thread of its own, and a
//! guard in another process puts the old one back should this one die.

mod dial;
pub mod guard;
mod holder;
mod room;
mod setup;
mod subject;

use anyhow::Result;

pub use self::setup::{Setup, Wish};
use self::{guard::Guard, holder::Holder};
use throttletrace_core::{
    analysis::{Analysis, experiment::Next},
    event::{Event, Halt, Plan, Step},
    units::Time,
};

/// An experiment that is under way. Dropping it puts the limit back too.
pub struct Experiment {
    /// Until it has been put in the stream.
    plan: Option<Plan>,
    holder: Holder,
    millicores: u64,
    halt: Option<Halt>,
    _locks: Vec<std::fs::File>,
}

impl Experiment {
    /// `guard_pipe` is where a guard listens already. Without one, a guard is started.
    pub fn start(setup: Setup, guard_pipe: Option<&std::path::Path>) -> Result<Self> {
        let guard = match guard_pipe {
            Some(pipe) => Guard::join(pipe)?,
            None => Guard::spawn(setup.locks.first())?,
        };
        Ok(Self {
            millicores: setup.plan.millicores,
            holder: Holder::start(setup.journal, guard)?,
            plan: Some(setup.plan),
            halt: None,
            _locks: setup.locks,
        })
    }

    pub fn is_over(&self) -> bool {
        self.halt.is_some()
    }

    /// Makes the next move, if one is due. The limit stays only while this keeps being called.
    pub fn advance(&mut self, analysis: &Analysis, undecided: Option<Time>) -> Option<Event> {
        let next = match (self.plan.take(), self.holder.trouble()) {
            (Some(plan), _) => Next::Take(Step::Planned(Box::new(plan))),
            (_, Some(halt)) => Next::Stop(halt),
            _ => analysis.steer(undecided),
        };
        let step = match next {
            Next::Wait => None,
            Next::Take(step) => Some(step),
            Next::Stop(halt) => {
                self.halt = Some(halt);
                return None;
            }
        };
        if let Some(Step::Asked { millicores, .. }) = step {
            self.millicores = millicores;
        }
        self.holder.hold(self.millicores);
        step.map(Event::Experiment)
    }

    /// Puts the limit back, and says how that went.
    pub fn stop(mut self) -> Vec<Event> {
        let stopped = Step::Stopped {
            limit: self.holder.release(),
            why: self.halt.unwrap_or(Halt::Interrupted),
        };
        let planned = self.plan.map(|plan| Step::Planned(Box::new(plan)));
        Vec::from_iter(planned.into_iter().chain([stopped]).map(Event::Experiment))
    }
}
