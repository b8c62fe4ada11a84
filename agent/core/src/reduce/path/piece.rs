//! A stretch of a path, and what is done with a list of them that is in order.

use std::net::SocketAddr;

use crate::{
    event::{Part, Seen, Segment, Split, State, Wait, Work},
    units::{CgroupId, Span, Tid, Time},
};

const MAX_SEGMENTS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub span: Span,
    pub state: State,
    pub thread: Option<Tid>,
    pub work: Work,
    pub seen: Seen,
    pub wait: Option<Wait>,
    pub peer: Option<SocketAddr>,
    /// When a wait ends, if that is known to be after the span.
    pub until: Option<Time>,
    pub rival: CgroupId,
    pub behind_lock: bool,
}

impl Piece {
    pub fn new(span: Span, state: State, thread: Option<Tid>) -> Self {
        Self {
            span,
            state,
            thread,
            work: Work::Own,
            seen: Seen::Nothing,
            wait: None,
            peer: None,
            until: None,
            rival: CgroupId(0),
            behind_lock: false,
        }
    }

    /// A wait that the request itself is known to make.
    pub fn own_wait(span: Span, wait: Wait, until: Time) -> Self {
        Self {
            seen: Seen::Outside,
            wait: Some(wait),
            until: Some(until),
            ..Self::new(span, State::Blocked, None)
        }
    }

    pub fn len_ns(&self) -> u64 {
        self.span.len_ns()
    }

    pub fn is_on_a_cpu(&self) -> bool {
        self.state == State::Running || self.seen == Seen::Stolen
    }

    pub fn part(&self) -> Part {
        Part {
            work: self.work,
            state: self.state,
            wait: self.wait,
            peer: self.peer,
            behind_lock: self.behind_lock && self.state == State::Blocked,
            seen: self.seen,
            len_ns: self.len_ns(),
        }
    }
}

/// The pieces that lie in `span`, cut to it.
pub fn within(pieces: &[Piece], span: Span) -> impl Iterator<Item = Piece> {
    let first = pieces.partition_point(|piece| piece.span.end <= span.start);
    pieces.iter().skip(first).map_while(move |piece| {
        Some(Piece {
            span: piece.span.within(span)?,
            ..*piece
        })
    })
}

pub fn split_within(pieces: &[Piece], span: Span) -> Split {
    split(within(pieces, span))
}

pub fn split(pieces: impl Iterator<Item = Piece>) -> Split {
    let mut split = Split::default();
    pieces.for_each(|piece| split.add(piece.state, piece.len_ns()));
    split
}

/// The segments that a capture keeps, with their times since `start`.
pub fn segments(pieces: &[Piece], start: Time) -> Vec<Segment> {
    let runs = pieces.chunk_by(|a, b| (a.state, a.thread, a.wait) == (b.state, b.thread, b.wait));
    let segment = |run: &[Piece]| {
        let first = run.first()?;
        Some(Segment {
            at_ns: first.span.start.since(start),
            len_ns: run.iter().map(Piece::len_ns).sum(),
            state: first.state,
            thread: first.thread,
            wait: first.wait,
            peer: first.peer,
            behind_lock: first.behind_lock,
        })
    };
    longest(runs.filter_map(segment).collect())
}

/// As many as a capture keeps, in order.
pub fn longest(mut segments: Vec<Segment>) -> Vec<Segment> {
    segments.sort_by_key(|segment| std::cmp::Reverse(segment.len_ns));
    segments.truncate(MAX_SEGMENTS);
    segments.sort_by_key(|segment| segment.at_ns);
    segments
}
