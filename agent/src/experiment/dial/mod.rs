//! What the two ways to change a limit have in common.

pub mod quotas;
pub mod resize;

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use throttletrace_core::event::{Halt, Left, Reach};

const PAUSE: Duration = Duration::from_millis(250);

/// A change takes two steps, so that the guard can be told of it in between.
pub trait Dial {
    /// Reads the limit, and notes what [`Self::turn`] is to write. Returns why it must stop, if so.
    fn aim(&mut self, millicores: u64) -> Result<Option<Halt>>;

    fn turn(&mut self) -> Result<()>;

    /// Puts back whatever still has a value of ours. It may be called again, from any process.
    fn undo(&mut self) -> Result<Left>;

    fn journal(&self) -> Journal;

    /// How often to look for a change by someone else, or a restart.
    fn period(&self) -> Duration;
}

/// All that it takes to undo a dial's work.
#[derive(Clone, Serialize, Deserialize)]
pub enum Journal {
    Quotas(quotas::State),
    Resize(Box<resize::State>),
}

impl Journal {
    pub fn open(self) -> Result<Box<dyn Dial>> {
        Ok(match self {
            Self::Quotas(state) => Box::new(quotas::Quotas::open(state)?),
            Self::Resize(state) => Box::new(resize::Resize::open(*state)?),
        })
    }

    /// Shell commands that put the limit back.
    pub fn by_hand(&self, reach: &Reach) -> Vec<String> {
        match self {
            Self::Quotas(state) => state.by_hand(),
            Self::Resize(state) => vec![state.container.by_hand(reach)],
        }
    }

    pub fn reach(&self) -> Reach {
        let file = match self {
            Self::Quotas(_) => None,
            Self::Resize(state) => state.kubeconfig.as_ref(),
        };
        Reach {
            kubeconfig: file.map(|it| it.to_string_lossy().into()),
            ..Reach::default()
        }
    }

    /// After the guard has put the limit back, a value like ours is somebody else's.
    pub fn disown(&mut self) {
        match self {
            Self::Quotas(state) => state.disown(),
            Self::Resize(state) => state.disown(),
        }
    }

    /// Tries until `patience` is over.
    pub fn undo(&self, patience: Duration) -> Left {
        let deadline = Instant::now() + patience;
        loop {
            match self.clone().open().and_then(|mut dial| dial.undo()) {
                Ok(left) => return left,
                Err(error) if Instant::now() > deadline => {
                    let commands = self.by_hand(&Reach::default()).join("; ");
                    return Left::Raised(format!("{error:#}. Put it back with `{commands}`."));
                }
                Err(_) => sleep(PAUSE),
            }
        }
    }
}
