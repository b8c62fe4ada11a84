//! The times for which some hooks were not attached.

use crate::{
    spans::SpanSet,
    units::{Span, Time},
};

#[derive(Default)]
pub struct Spells {
    over: SpanSet,
    /// When the one began that still lasts.
    since: Option<Time>,
}

impl Spells {
    /// From `at` on a spell lasts, or none does.
    pub fn note(&mut self, at: Time, lasts: bool) {
        match (self.since, lasts) {
            (Some(since), false) => self.over.add(since.to(at)),
            (Some(_), true) => return,
            (None, _) => {}
        }
        self.since = lasts.then_some(at);
    }

    pub fn lasts(&self) -> bool {
        self.since.is_some()
    }

    fn within(&self, span: Span) -> impl Iterator<Item = Span> {
        let lasting = (self.since).and_then(|since| since.to(Time(u64::MAX)).within(span));
        self.over.covered(span).chain(lasting)
    }

    pub fn overlap_ns(&self, span: Span) -> u64 {
        self.within(span).map(Span::len_ns).sum()
    }

    /// The last moment of `span` that lies in a spell.
    pub fn last_within(&self, span: Span) -> Option<Time> {
        self.within(span).last().map(|part| part.end)
    }

    pub fn forget_before(&mut self, time: Time) {
        self.over.forget_before(time);
    }
}
