//! A probe's cause or an ending's reason, with how sure it is.

use std::fmt;

use serde::Serialize;

use crate::{
    event::Wait,
    report::{Cause, Certainty, ProbeReport},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Sureness {
    Measured,
    Suspected,
    /// Nothing is claimed.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub sureness: Sureness,
    name: &'static str,
    /// What follows the name, such as " on a timer".
    detail: String,
}

impl Claim {
    /// With no certainty, `name` says that it is not known.
    pub fn new(name: &'static str, certainty: Option<Certainty>) -> Self {
        let sureness = match certainty {
            Some(Certainty::Measured) => Sureness::Measured,
            Some(Certainty::Suspected) => Sureness::Suspected,
            None => Sureness::Unknown,
        };
        Self {
            sureness,
            name,
            detail: String::new(),
        }
    }

    /// Of a probe that failed, or nearly did.
    pub fn cause(probe: &ProbeReport) -> Self {
        let cause = match probe.cause {
            _ if probe.near_miss => return Self::new("near miss", None),
            None | Some(Cause::Unknown) => return Self::new("cannot tell", None),
            Some(cause) => cause,
        };
        let detail = match probe.waited_for.map(|it| (it.peer, it.kind)) {
            _ if probe.throttling_contributed => " by throttling".into(),
            _ if probe.root_cause() != Some(Cause::Blocked) => String::new(),
            _ if probe.queued_behind_requests => " behind requests".into(),
            Some((Some(peer), _)) => format!(" on {peer}"),
            Some((_, Wait::Timer)) => " on a timer".into(),
            _ => String::new(),
        };
        Self {
            detail,
            ..Self::new(cause.name(), Some(probe.certainty))
        }
    }

    /// Without its detail.
    pub fn bare(mut self) -> Self {
        self.detail.clear();
        self
    }

    /// For a narrow column.
    pub fn short(&self) -> String {
        let is_suspected = self.sureness == Sureness::Suspected;
        format!("{}{}", self.name, if is_suspected { "?" } else { "" })
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_suspected = self.sureness == Sureness::Suspected;
        let mark = if is_suspected { " (suspected)" } else { "" };
        write!(out, "{}{}{mark}", self.name, self.detail)
    }
}
