//! What a failed probe's verdict rests on.

use super::{PortOpened, StartReport};
use crate::event::{Limit, Part, Probe, Split, Work};

#[derive(Clone, Debug)]
pub struct Evidence {
    pub rule: Rule,
    /// As it was traced, but without the segments of its path.
    pub probe: Probe,
    /// Of the path that the prober's timer covered, with the known rest of a wait.
    pub parts: Vec<Part>,
    /// What its endpoint needed when it last passed, or surely would have with no limit.
    pub needed_ns: Option<u64>,
    /// The limit that was hit most.
    pub limit: Option<(Whose, Limit)>,
    /// Who had the CPU while it was queued, and for how long.
    pub rivals: Vec<(Rival, u64)>,
    /// The container on most of the path, where there were several.
    pub holder: Option<String>,
    /// For a refused probe, if its port was opened later.
    pub opened: Option<PortOpened>,
    /// For one that failed before its container was up.
    pub start: Option<StartReport>,
}

impl Evidence {
    pub fn time(&self, of: impl Fn(Work) -> bool) -> Split {
        Split::of(&self.parts, |part| of(part.work))
    }
}

/// The rule that decided, which the evidence then puts into words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    NoResult,
    Refused,
    NetworkError,
    BadAnswer,
    GatewayError,
    Dropped,
    FullQueue,
    SynUnanswered,
    RepliedInTime,
    RedirectLoop,
    InTimeUnthrottled,
    LargestPart,
    /// These eight are only suspicions.
    NotAccepting,
    UpstreamTooSlow,
    Overtaken,
    GoodReply,
    PassedBefore,
    QueueMoved,
    CrowdedOut,
    StillAtWork,
    CannotTell,
}

/// Whose a limit is.
#[derive(Clone, Debug)]
pub enum Whose {
    Own,
    Container,
    Pod,
    Cgroup(String),
}

#[derive(Clone, Debug)]
pub enum Rival {
    OwnThreads,
    /// A container's label, or else a cgroup's path.
    Other(String),
}
