//! The union of many spans of time.

use std::collections::VecDeque;

use crate::units::{Span, Time};

/// Sorted and disjoint. Spans may be added in any order.
#[derive(Clone, Debug, Default)]
pub struct SpanSet {
    spans: VecDeque<Span>,
    /// With the spans that have been forgotten.
    total_ns: u64,
    /// What lies before this has been summed and dropped.
    horizon: Time,
}

impl SpanSet {
    /// Beyond this the oldest spans are forgotten: 13 minutes at a period of 100 ms.
    const MAX_SPANS: usize = 8192;

    pub fn add(&mut self, span: Span) {
        let Some(span) = span.within(self.horizon.to(Time(u64::MAX))) else {
            return;
        };
        // Most come in order, and a search of a long set misses the cache at each step.
        match self.spans.back_mut() {
            Some(back) if (back.start..=back.end).contains(&span.start) => {
                self.total_ns += span.end.since(back.end);
                back.end = back.end.max(span.end);
            }
            Some(back) if span.start < back.start => self.merge(span),
            _ => {
                self.total_ns += span.len_ns();
                self.spans.push_back(span);
            }
        }
        if self.spans.len() > Self::MAX_SPANS {
            self.forget_first();
        }
    }

    fn merge(&mut self, mut span: Span) {
        let first = self.spans.partition_point(|old| old.end < span.start);
        let last = self.spans.partition_point(|old| old.start <= span.end);
        for old in self.spans.drain(first..last) {
            span = span.start.min(old.start).to(span.end.max(old.end));
            self.total_ns -= old.len_ns();
        }
        self.total_ns += span.len_ns();
        self.spans.insert(first, span);
    }

    /// Drops the spans that ended before `time`. They still count in the total.
    pub fn forget_before(&mut self, time: Time) {
        while self.spans.front().is_some_and(|span| span.end < time) {
            self.forget_first();
        }
        if self.spans.capacity() > 4 * self.spans.len().max(1) {
            self.spans.shrink_to(2 * self.spans.len());
        }
    }

    fn forget_first(&mut self) {
        if let Some(span) = self.spans.pop_front() {
            self.horizon = span.end;
        }
    }

    /// False where spans have been forgotten.
    pub fn remembers(&self, time: Time) -> bool {
        time >= self.horizon
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The parts of `span` that the set covers, in order.
    pub fn covered(&self, span: Span) -> impl Iterator<Item = Span> {
        let first = self.spans.partition_point(|old| old.end <= span.start);
        self.spans
            .range(first..)
            .map_while(move |old| old.within(span))
    }

    /// All of `span` in order, each part with whether the set covers it.
    pub fn split(&self, span: Span) -> Vec<(Span, bool)> {
        let mut parts = Vec::new();
        let mut from = span.start;
        for covered in self.covered(span) {
            parts.extend([(from.to(covered.start), false), (covered, true)]);
            from = covered.end;
        }
        parts.push((from.to(span.end), false));
        parts.retain(|(part, _)| part.len_ns() > 0);
        parts
    }

    pub fn overlap_ns(&self, span: Span) -> u64 {
        self.covered(span).map(Span::len_ns).sum()
    }

    pub fn total_ns(&self) -> u64 {
        self.total_ns
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn agrees_with_marking_each_nanosecond(
            spans in prop::collection::vec((0..200u64, 0..40u64), 0..30),
            (from, len) in (0..200u64, 0..56u64),
        ) {
            let mut set = SpanSet::default();
            let mut marked = [false; 256];
            for (start, len) in spans {
                set.add(Span::new(Time(start), len));
                marked[start as usize..(start + len) as usize].fill(true);
            }
            let count = |slots: &[bool]| slots.iter().filter(|slot| **slot).count() as u64;
            let (query, expected) = (Span::new(Time(from), len), &marked[from as usize..][..len as usize]);
            prop_assert_eq!(set.total_ns(), count(&marked));
            prop_assert_eq!(set.overlap_ns(query), count(expected));
            let parts = set.split(query).into_iter();
            let slots: Vec<bool> = parts.flat_map(|(part, on)| vec![on; part.len_ns() as usize]).collect();
            prop_assert_eq!(slots, expected);
        }

        #[test]
        fn survives_any_numbers(spans in prop::collection::vec(any::<(u64, u64)>(), 1..20)) {
            let mut set = SpanSet::default();
            for (start, len) in spans {
                let span = Span::new(Time(start), len);
                set.add(span);
                prop_assert_eq!(set.overlap_ns(span), span.len_ns());
            }
        }
    }

    #[test]
    fn forgetting_keeps_the_total_and_never_counts_twice() {
        let mut set = SpanSet::default();
        for index in 0..20_000 {
            set.add(Span::new(Time(index * 10), 4));
        }
        set.add(Span::new(Time(0), 4));
        assert_eq!(set.spans.len(), SpanSet::MAX_SPANS);
        assert_eq!(set.total_ns(), 80_000);
    }
}
