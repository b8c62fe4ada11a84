//! Keeps each queue's windows: drops repeated reports, and remembers the recent ones for paths.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use crate::{
    event::{Event, Window},
    record::abi::{WindowRecord, kind},
    spans::SpanSet,
    units::{CgroupId, Cpu, MS, Span, Time},
};

const CONVERSION_ERROR_NS: u64 = 5 * MS;
/// 16 MiB of recent windows. Beyond this, old probes are let go, and their windows with them.
const CROWDED_SPANS: usize = 1 << 20;

type Key = (CgroupId, Cpu);

fn queues_of(cgroup: CgroupId) -> RangeInclusive<Key> {
    (cgroup, Cpu(0))..=(cgroup, Cpu(u32::MAX))
}

#[derive(Default)]
struct Queue {
    /// The kernel's running total after the last window that was taken.
    total: Option<u64>,
    /// Where the open window began, if it holds a task back.
    since: Option<Time>,
    recent: SpanSet,
}

/// It has no more queues than the kernel's table, from which it is fed.
pub struct Windows {
    start: Time,
    queues: BTreeMap<Key, Queue>,
    throttled: BTreeSet<Key>,
    /// Queues of removed cgroups, kept while a probe's path may still cross their windows.
    removed: Vec<Key>,
    closed: Vec<Window>,
    /// The cgroups that are before the first reading of their counters, or past the last.
    uncounted: BTreeSet<CgroupId>,
    /// The recent windows of all queues, when some were last forgotten.
    spans: usize,
}

impl Windows {
    pub fn new(start: Time) -> Self {
        Self {
            start,
            queues: BTreeMap::new(),
            throttled: BTreeSet::new(),
            removed: Vec::new(),
            closed: Vec::new(),
            uncounted: BTreeSet::new(),
            spans: 0,
        }
    }

    pub fn push(&mut self, record: &WindowRecord) {
        let key = (CgroupId(record.cgroup), Cpu(record.cpu));
        let queue = self.queues.entry(key).or_default();
        // A poll and a hook may both report a window, in either order.
        let Some(growth) = record.total.checked_sub(queue.total.unwrap_or(0)) else {
            return;
        };
        // Each report converts the scheduler's clock anew, and a window must keep one start.
        let same_start = |since: &Time| since.0.abs_diff(record.start) < CONVERSION_ERROR_NS;
        let start = queue.since.filter(same_start).unwrap_or(Time(record.start));
        if record.kind == kind::WINDOW_OPENED {
            queue.since = (record.start != 0).then_some(start);
            queue.total = Some(record.total);
            self.throttled.insert(key);
            return;
        }
        if record.len != 0 && growth == 0 {
            return;
        }
        (queue.total, queue.since) = (Some(record.total), None);
        self.throttled.remove(&key);

        let whole = Span::new(start, record.len);
        let span = whole.end.minus(record.len.min(growth)).to(whole.end);
        if span.len_ns() > 0 && span.end > self.start {
            queue.recent.add(span);
            self.closed.push(Window {
                cgroup: key.0,
                cpu: key.1,
                start: span.start,
                len_ns: span.len_ns(),
                open: self.uncounted.contains(&key.0),
                unplaced: record.kind == kind::WINDOW_UNPLACED || span != whole,
            });
        }
    }

    /// A window that does not count is passed on as open: it is a stall, but in no total.
    pub fn count(&mut self, cgroups: &[CgroupId], counts: bool) {
        for cgroup in cgroups {
            match counts {
                true => self.uncounted.remove(cgroup),
                false => self.uncounted.insert(*cgroup),
            };
        }
    }

    pub fn open_of(&self, cgroup: CgroupId) -> impl Iterator<Item = Key> {
        self.throttled.range(queues_of(cgroup)).copied()
    }

    pub fn open(&self) -> impl Iterator<Item = Key> {
        self.throttled.iter().copied()
    }

    /// The open windows, but for those that opened after `time` in a cgroup that `can_wait`.
    pub fn open_but(
        &self,
        time: Time,
        can_wait: impl Fn(CgroupId) -> bool,
    ) -> impl Iterator<Item = Key> {
        let is_young = move |key: &Key| self.queues.get(key).and_then(|it| it.since) > Some(time);
        // They come in order of cgroup, which may have hundreds.
        let mut last = None;
        self.open().filter(move |key| {
            let known = last.filter(|(cgroup, _)| *cgroup == key.0);
            let (_, waits) = *last.insert(known.unwrap_or_else(|| (key.0, can_wait(key.0))));
            !(waits && is_young(key))
        })
    }

    pub fn cgroups(&self) -> impl Iterator<Item = CgroupId> {
        self.closed
            .iter()
            .map(|window| window.cgroup)
            .chain(self.open().map(|key| key.0))
    }

    /// Those that do not count are cut off at the `end` of tracing.
    pub fn take_closed(&mut self, end: Option<Time>) -> Vec<Event> {
        let cut = |window: Window| match end {
            Some(end) if window.open => {
                let len_ns = end.since(window.start).min(window.len_ns);
                (len_ns > 0).then_some(Window { len_ns, ..window })
            }
            _ => Some(window),
        };
        self.closed
            .drain(..)
            .filter_map(cut)
            .map(Event::Window)
            .collect()
    }

    /// The open windows as far as `now`, which from here on also count for paths.
    pub fn open_until(&mut self, now: Time) -> Vec<Event> {
        let mut events = Vec::new();
        for key @ &(cgroup, cpu) in &self.throttled {
            if let Some(queue) = self.queues.get_mut(key)
                && let Some(start) = queue.since.filter(|since| *since < now)
            {
                queue.recent.add(start.to(now));
                let len_ns = now.since(start);
                let window = Window {
                    cgroup,
                    cpu,
                    start,
                    len_ns,
                    open: true,
                    unplaced: false,
                };
                events.push(Event::Window(window));
            }
        }
        events
    }

    /// All of `span` in order, each part with whether a window held that queue.
    pub fn split(&self, cgroup: CgroupId, cpu: Cpu, span: Span) -> Vec<(Span, bool)> {
        let queue = self.queues.get(&(cgroup, cpu));
        queue.map_or_else(|| vec![(span, false)], |queue| queue.recent.split(span))
    }

    pub fn is_crowded(&self) -> bool {
        self.spans > CROWDED_SPANS
    }

    pub fn forget_before(&mut self, time: Time) {
        self.spans = 0;
        for queue in self
            .queues
            .values_mut()
            .filter(|queue| !queue.recent.is_empty())
        {
            queue.recent.forget_before(time);
            self.spans += queue.recent.len();
        }
        self.removed.retain(|key| {
            let is_needed = self.queues.get(key).is_some_and(|it| !it.recent.is_empty());
            if !is_needed {
                self.queues.remove(key);
            }
            is_needed
        });
    }

    /// Its open windows are dropped, as the kernel never counts them either.
    pub fn forget_cgroup(&mut self, cgroup: CgroupId) {
        let own = self.queues.range(queues_of(cgroup));
        self.removed.extend(own.map(|(key, _)| *key));
        self.throttled.retain(|key| key.0 != cgroup);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn record(kind: u32, start: u64, len: u64, total: u64) -> WindowRecord {
        WindowRecord {
            kind,
            cpu: 0,
            cgroup: 1,
            start,
            len,
            total,
        }
    }

    fn taken(windows: &mut Windows, end: Option<Time>) -> Vec<(u64, u64, bool)> {
        let parts = |event| match event {
            Event::Window(window) => (window.start.0, window.len_ns, window.open),
            other => panic!("{other:?}"),
        };
        windows.take_closed(end).into_iter().map(parts).collect()
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn each_window_comes_once_however_often_it_is_reported(
            baseline in 0..1_000u64,
            story in prop::collection::vec((1..50u64, 1..90u64, any::<[bool; 3]>()), 0..40),
        ) {
            let mut windows = Windows::new(Time(0));
            let (mut at, mut total, mut expected) = (0, baseline, Vec::new());
            let mut stale = None;
            for (gap, len, [twice, late_close, late_open]) in story {
                at += gap;
                let opened = record(kind::WINDOW_OPENED, at, 0, total);
                windows.push(&opened);
                if let Some(close) = stale.take() {
                    windows.push(&close);
                    prop_assert_eq!(windows.open().count(), 1);
                }
                total += len;
                let closed = record(kind::WINDOW_CLOSED, at, len, total);
                windows.push(&closed);
                if twice {
                    windows.push(&closed);
                }
                if late_open {
                    windows.push(&opened);
                }
                stale = late_close.then_some(closed);
                expected.push((at, len, false));
                at += len;
            }
            prop_assert_eq!(taken(&mut windows, None), expected);
            prop_assert_eq!(windows.open().count(), 0);
        }
    }

    #[test]
    fn a_window_keeps_the_start_that_was_first_reported() {
        let mut windows = Windows::new(Time(0));
        windows.push(&record(kind::WINDOW_OPENED, 100, 0, 0));
        windows.push(&record(kind::WINDOW_CLOSED, 103, 30, 30));
        assert_eq!(taken(&mut windows, None), [(100, 30, false)]);
    }

    #[test]
    fn a_removed_cgroups_windows_last_while_a_path_needs_them() {
        let (mut windows, span) = (Windows::new(Time(0)), Span::new(Time(100), 30));
        windows.push(&record(kind::WINDOW_CLOSED, 100, 30, 30));
        windows.forget_cgroup(CgroupId(1));
        windows.forget_before(Time(90));
        assert_eq!(windows.split(CgroupId(1), Cpu(0), span), [(span, true)]);
        windows.forget_before(Time(200));
        assert!(windows.queues.is_empty() && windows.removed.is_empty());
    }

    #[test]
    fn windows_kept_on_many_cpus_crowd_it_until_they_are_forgotten() {
        let mut windows = Windows::new(Time(0));
        for (cpu, period) in (0..192).flat_map(|cpu| (1..=6000).map(move |period| (cpu, period))) {
            let closed = record(kind::WINDOW_CLOSED, period * 100, 50, period * 50);
            windows.push(&WindowRecord { cpu, ..closed });
        }
        windows.forget_before(Time(0));
        assert!(windows.is_crowded());
        windows.forget_before(Time(300_000));
        assert!(!windows.is_crowded());
    }

    #[test]
    fn a_report_that_spans_an_earlier_one_adds_only_the_rest() {
        let mut windows = Windows::new(Time(0));
        windows.push(&record(kind::WINDOW_CLOSED, 100, 30, 30));
        windows.push(&record(kind::WINDOW_CLOSED, 100, 50, 50));
        assert_eq!(
            taken(&mut windows, None),
            [(100, 30, false), (130, 20, false)]
        );
    }

    #[test]
    fn the_readings_and_not_the_clock_decide_which_windows_count() {
        let mut windows = Windows::new(Time(200));
        windows.count(&[CgroupId(1), CgroupId(2)], false);
        windows.push(&record(kind::WINDOW_CLOSED, 100, 50, 50));
        windows.push(&record(kind::WINDOW_CLOSED, 151, 50, 100));
        windows.count(&[CgroupId(1)], true);
        windows.push(&record(kind::WINDOW_CLOSED, 202, 50, 150));
        windows.push(&record(kind::WINDOW_CLOSED, 253, 20, 170));
        windows.count(&[CgroupId(1)], false);
        windows.push(&record(kind::WINDOW_CLOSED, 274, 5, 175));
        windows.push(&record(kind::WINDOW_CLOSED, 280, 50, 225));
        assert_eq!(
            taken(&mut windows, Some(Time(300))),
            [
                (151, 50, true),
                (202, 50, false),
                (253, 20, false),
                (274, 5, true),
                (280, 20, true)
            ]
        );
    }

    #[test]
    fn a_window_in_the_last_reading_counts_whole_though_it_seems_to_end_later() {
        let mut windows = Windows::new(Time(0));
        windows.push(&record(kind::WINDOW_CLOSED, 251, 50, 50));
        windows.count(&[CgroupId(1)], false);
        assert_eq!(taken(&mut windows, Some(Time(300))), [(251, 50, false)]);
    }
}
