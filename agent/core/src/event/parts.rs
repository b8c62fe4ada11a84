//! A path's time, summed by whose work it was and by whether it would pass with no limit too.

use std::{cmp::Reverse, collections::BTreeMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Anchor, Probe, Segment, Split, State, Wait, is_default};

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
    #[serde(other)]
    Shared,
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
    /// No throttling in the pod can have brought it about.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sure: bool,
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
            sure: false,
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
}

impl Probe {
    /// A quick probe has none saved, nor has any in an older capture. Theirs come from the totals.
    pub fn parts(&self) -> Vec<Part> {
        let path = &self.critical_path;
        if !path.parts.is_empty() {
            return path.parts.clone();
        }
        // Those captures put lost records down to whatever came next.
        if self.lossy {
            return Part::sum([Part::new(Work::Own, State::Unknown, path.time.total_ns())]);
        }
        let early = self.exec.map_or(Work::Ahead, |_| Work::Start);
        let own = path.time.minus(path.before_read).minus(path.shared);
        let mut parts = Vec::new();
        for (work, time) in [
            (early, path.before_read),
            (Work::Shared, path.shared),
            (Work::Own, own),
        ] {
            let is_its_own = matches!(work, Work::Own | Work::Start);
            // Threads that a refill releases together queue behind each other.
            let for_others = is_its_own && time.queued_ns > time.throttled_ns;
            let awake = [
                (State::Throttled, time.throttled_ns, false),
                (State::Queued, time.queued_ns, for_others),
                (State::Running, time.running_ns, is_its_own),
                (State::Unknown, time.unknown_ns, false),
            ];
            parts.extend(awake.map(|(state, len_ns, sure)| Part {
                sure,
                ..Part::new(work, state, len_ns)
            }));
        }
        parts.extend(self.waits_of_segments(early));
        Part::sum(parts)
    }

    fn waits_of_segments(&self, early: Work) -> Vec<Part> {
        let path = &self.critical_path;
        let waits = Vec::from_iter((path.segments.iter()).filter(|it| it.state == State::Blocked));
        let is_early = |it: &Segment| it.at_ns < path.before_read.total_ns();
        // Each of these may be one of many that throttling made necessary.
        let may_repeat = |it: &Segment| is_early(it) || it.wait == Some(Wait::Timer);
        let repeating = waits.iter().filter(|it| may_repeat(it));
        let longest = repeating.max_by_key(|it| it.len_ns);
        let ended = matches!(path.anchor, Anchor::Reply | Anchor::Resumed);
        let mut parts = Vec::from_iter(waits.iter().map(|it| Part {
            wait: it.wait,
            peer: it.peer,
            behind_lock: it.behind_lock,
            sure: (!may_repeat(it) || Some(it) == longest)
                && (ended || it.wait == Some(Wait::Timer) || it.peer.is_some()),
            ..Part::new(
                if is_early(it) { early } else { Work::Own },
                State::Blocked,
                it.len_ns,
            )
        }));
        let listed_ns = Split::of(&parts, |_| true).blocked_ns;
        parts.push(Part {
            sure: ended && waits.is_empty(),
            ..Part::new(
                Work::Own,
                State::Blocked,
                path.time.blocked_ns.saturating_sub(listed_ns),
            )
        });
        parts
    }
}
