//! What a failed probe's verdict rests on.

use super::PortOpened;
use crate::event::{Limit, Probe, Segment, Split};

#[derive(Clone, Debug)]
pub struct Evidence {
    pub rule: Rule,
    /// As it was traced, but without the segments of its path.
    pub probe: Probe,
    /// The part of the path that the prober's timer covered.
    pub time: Split,
    /// The kind of wait that took longest, with the sum of all such.
    pub longest_wait: Option<Segment>,
    /// The limit that was hit most.
    pub limit: Option<(Whose, Limit)>,
    /// Who had the CPU while it was queued, and for how long.
    pub rivals: Vec<(Rival, u64)>,
    /// The container on most of the path, where there were several.
    pub holder: Option<String>,
    /// For a refused probe, once the whole capture has been read.
    pub port: Option<PortLater>,
}

/// The rule that decided, which the evidence then puts into words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    NoResult,
    Refused,
    NetworkError,
    BadAnswer,
    Dropped,
    FullQueue,
    SynUnanswered,
    RepliedInTime,
    /// `whole` if the path was followed to the reply.
    InTimeUnthrottled {
        whole: bool,
    },
    BehindEarlierWork,
    UpstreamTooSlow,
    LargestPart,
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

/// What became of a port that was closed, and how throttled its container was in all.
#[derive(Clone, Debug)]
pub struct PortLater {
    pub opened: Option<PortOpened>,
    pub stalled_ns: u64,
    pub traced_ns: u64,
}
