//! A path's time, summed by whose work it was and by what was seen of it.

use std::{cmp::Reverse, collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Probe, Split, State, Wait, is_default};

/// Parts that keep their peer. The shorter ones are summed without it.
const MAX_PEERS: usize = 8;

/// Whose work a stretch of the path was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// The request's.
    Own,
    /// The runtime's, as it started an exec.
    Start,
    /// That of others, while the request waited for its turn.
    Ahead,
    /// Anybody's. A wait of the request's may be hidden under it.
    Shared,
}

/// What else was seen of a stretch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    #[default]
    Nothing,
    /// It waited for something outside the pod, or was queued behind that.
    Outside,
    /// It was on a virtual CPU that the hypervisor did not run.
    Stolen,
    /// A sleep that followed another.
    Polling,
    /// Work ahead of the request, other than its longest job.
    Pile,
    /// Another thread of the same process was throttled meanwhile.
    BesideStall,
    /// The thread was caught reading the time of day in the same job.
    WallClock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    pub work: Work,
    pub state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<SocketAddr>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub behind_lock: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub seen: Seen,
    /// With the rest of a wait that is known to go on after the path ends.
    pub len_ns: u64,
}

impl Part {
    pub fn new(work: Work, state: State, len_ns: u64) -> Self {
        Self {
            work,
            state,
            wait: None,
            peer: None,
            behind_lock: false,
            seen: Seen::Nothing,
            len_ns,
        }
    }

    /// Adds up those that are alike, the longest first.
    pub fn sum(parts: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut sums = Self::add_up(parts);
        let with_peers = sums.iter_mut().filter(|part| part.peer.is_some());
        with_peers.skip(MAX_PEERS).for_each(|part| part.peer = None);
        Self::add_up(sums)
    }

    fn add_up(parts: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut sums: BTreeMap<Self, u64> = BTreeMap::new();
        for part in parts.into_iter().filter(|part| part.len_ns > 0) {
            let sum = sums.entry(Self { len_ns: 0, ..part }).or_default();
            *sum = sum.saturating_add(part.len_ns);
        }
        let parts = sums.into_iter();
        let mut parts = Vec::from_iter(parts.map(|(part, len_ns)| Self { len_ns, ..part }));
        parts.sort_by_key(|part| Reverse(part.len_ns));
        parts
    }
}

impl Split {
    /// The time of those `parts` that are `wanted`.
    pub fn of(parts: &[Part], wanted: impl Fn(&Part) -> bool) -> Self {
        let mut split = Self::default();
        let parts = parts.iter().filter(|part| wanted(part));
        parts.for_each(|part| split.add(part.state, part.len_ns));
        split
    }

    pub fn parts(self, work: Work) -> Vec<Part> {
        let states = [
            (State::Throttled, self.throttled_ns),
            (State::Queued, self.queued_ns),
            (State::Running, self.running_ns),
            (State::Blocked, self.blocked_ns),
            (State::Unknown, self.unknown_ns),
        ];
        Part::sum(states.map(|(state, len_ns)| Part::new(work, state, len_ns)))
    }
}

impl Probe {
    /// A quick probe keeps only its totals, and all of those are its own.
    pub fn parts(&self) -> Vec<Part> {
        match self.critical_path.parts.is_empty() {
            true => self.critical_path.time.parts(Work::Own),
            false => self.critical_path.parts.clone(),
        }
    }
}
