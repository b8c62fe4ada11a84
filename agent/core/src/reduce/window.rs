//! Keeps each queue's windows: drops repeated reports, and remembers the recent ones for paths.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    event::{Event, Window},
    record::abi::{WindowRecord, kind},
    spans::SpanSet,
    units::{CgroupId, Cpu, MS, Span, Time},
};

const CONVERSION_ERROR_NS: u64 = 5 * MS;
/// 16 MiB of recent windows. Beyond this, old probes are let go, and their windows with them.
const CROWDED_SPANS: usize = 1 << 20;
/// The most that Linux can have.
const MAX_CPUS: usize = 8192;

type Key = (CgroupId, Cpu);

#[derive(Default)]
struct Queue {
    /// The kernel's running total after the last window that was taken.
    total: u64,
    is_throttled: bool,
    /// Where the open window began, if it holds a task back.
    since: Option<Time>,
    recent: SpanSet,
}

impl Queue {
    fn open_span(&self, now: Time) -> Option<Span> {
        (self.since.filter(|since| *since < now)).map(|since| since.to(now))
    }
}

#[derive(Default)]
struct Group {
    /// By CPU.
    queues: Vec<Queue>,
    /// It has had a record since the closed windows were last taken.
    has_news: bool,
    /// It is then kept while a probe's path may still cross its windows.
    is_removed: bool,
    needed_from: Time,
    /// The recent windows of all its queues.
    spans: usize,
}

impl Group {
    fn throttled(&self) -> impl Iterator<Item = (Cpu, &Queue)> {
        let all = (0..).map(Cpu).zip(&self.queues);
        all.filter(|(_, queue)| queue.is_throttled)
    }

    fn remember(&mut self, window: &Window) {
        if window.span().end >= self.needed_from
            && let Some(queue) = self.queues.get_mut(window.cpu.0 as usize)
        {
            queue.recent.add(window.span());
            self.spans += 1;
        }
    }

    fn forget_the_rest(&mut self) {
        if std::mem::take(&mut self.spans) > 0 {
            for queue in &mut self.queues {
                queue.recent.forget_before(self.needed_from);
                self.spans += queue.recent.len();
            }
        }
    }
}

/// It has no more cgroups than the kernel's table, from which it is fed.
pub struct Windows {
    start: Time,
    /// The open windows count for paths up to this time.
    pub now: Time,
    /// Whether to pass on each cgroup's closed windows as one event.
    pub in_batches: bool,
    groups: BTreeMap<CgroupId, Group>,
    closed: Vec<Window>,
    /// The cgroups that are before the first reading of their counters, or past the last.
    uncounted: BTreeSet<CgroupId>,
}

impl Windows {
    pub fn new(start: Time) -> Self {
        Self {
            start,
            now: start,
            in_batches: false,
            groups: BTreeMap::new(),
            closed: Vec::new(),
            uncounted: BTreeSet::new(),
        }
    }

    pub fn push(&mut self, record: &WindowRecord) {
        let (cgroup, cpu) = (CgroupId(record.cgroup), record.cpu as usize);
        let group = self.groups.entry(cgroup).or_default();
        if (group.queues.len()..MAX_CPUS).contains(&cpu) {
            group.queues.resize_with(cpu + 1, Queue::default);
        }
        let Some(queue) = group.queues.get_mut(cpu) else {
            return;
        };
        // A poll and a hook may both report a window, in either order.
        let Some(growth) = record.total.checked_sub(queue.total) else {
            return;
        };
        // Each report converts the scheduler's clock anew, and a window must keep one start.
        let same_start = |since: &Time| since.0.abs_diff(record.start) < CONVERSION_ERROR_NS;
        let start = queue.since.filter(same_start).unwrap_or(Time(record.start));
        if record.kind == kind::WINDOW_OPENED {
            queue.since = (record.start != 0).then_some(start);
            (queue.total, queue.is_throttled) = (record.total, true);
            return;
        }
        if record.len != 0 && growth == 0 {
            return;
        }
        (queue.total, queue.since, queue.is_throttled) = (record.total, None, false);

        let whole = Span::new(start, record.len);
        let span = whole.end.minus(record.len.min(growth)).to(whole.end);
        if span.len_ns() > 0 && span.end > self.start {
            group.has_news = true;
            self.closed.push(Window {
                cgroup,
                cpu: Cpu(record.cpu),
                start: span.start,
                len_ns: span.len_ns(),
                open: self.uncounted.contains(&cgroup),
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
        let throttled = self
            .groups
            .get(&cgroup)
            .into_iter()
            .flat_map(Group::throttled);
        throttled.map(move |(cpu, _)| (cgroup, cpu))
    }

    /// The open windows, but for those that opened after `time` in a cgroup that `can_wait`.
    pub fn open_but(
        &self,
        time: Time,
        can_wait: impl Fn(CgroupId) -> bool,
    ) -> impl Iterator<Item = Key> {
        self.groups.iter().flat_map(move |(cgroup, group)| {
            let waits = group.throttled().next().is_some() && can_wait(*cgroup);
            let due = (group.throttled()).filter(move |(_, it)| !(waits && it.since > Some(time)));
            due.map(|(cpu, _)| (*cgroup, cpu))
        })
    }

    /// Those with a window that is open, or has yet to be taken.
    pub fn cgroups(&self) -> impl Iterator<Item = CgroupId> {
        let has_any = |it: &Group| it.has_news || it.throttled().next().is_some();
        (self.groups.iter()).filter_map(move |(cgroup, group)| has_any(group).then_some(*cgroup))
    }

    /// Those that do not count are cut off at the `end` of tracing.
    pub fn take_closed(&mut self, end: Option<Time>) -> Vec<Event> {
        self.groups.values_mut().for_each(|it| it.has_news = false);
        let cut = |window: Window| match end {
            Some(end) if window.open => {
                let len_ns = end.since(window.start).min(window.len_ns);
                (len_ns > 0).then_some(Window { len_ns, ..window })
            }
            _ => Some(window),
        };
        let singles = (self.closed).extract_if(.., |it| !self.in_batches || it.open);
        let mut events = Vec::from_iter(singles.filter_map(cut).map(Event::Window));
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for run in self.closed.chunk_by(|a, b| a.cgroup == b.cgroup) {
            batches.entry(run[0].cgroup).or_default().push(run);
        }
        let batches = batches.into_values().map(|runs| runs.concat().into());
        events.extend(batches.map(Event::Windows));
        self.closed.clear();
        events
    }

    /// The open windows of the cgroups that are `wanted`, as far as they have got.
    pub fn open(&self, wanted: impl Fn(CgroupId) -> bool) -> Vec<Event> {
        let mut events = Vec::new();
        for cgroup in self.cgroups().filter(|it| wanted(*it)) {
            let queues = self
                .groups
                .get(&cgroup)
                .into_iter()
                .flat_map(Group::throttled);
            events.extend(queues.filter_map(|(cpu, queue)| {
                let span = queue.open_span(self.now)?;
                Some(Event::Window(Window {
                    cgroup,
                    cpu,
                    start: span.start,
                    len_ns: span.len_ns(),
                    open: true,
                    unplaced: false,
                }))
            }));
        }
        events
    }

    /// All of `span` in order, each part with whether a window held that queue.
    pub fn split(&self, cgroup: CgroupId, cpu: Cpu, span: Span) -> Vec<(Span, bool)> {
        let group = self.groups.get(&cgroup);
        let Some(queue) = group.and_then(|it| it.queues.get(cpu.0 as usize)) else {
            return vec![(span, false)];
        };
        let Some(open) = queue.open_span(self.now).and_then(|it| it.within(span)) else {
            return queue.recent.split(span);
        };
        let mut held = SpanSet::default();
        (queue.recent.covered(span).chain([open])).for_each(|it| held.add(it));
        held.split(span)
    }

    pub fn is_crowded(&self) -> bool {
        self.groups.values().map(|it| it.spans).sum::<usize>() > CROWDED_SPANS
    }

    /// Of each cgroup's windows, with those yet to be taken, keeps what lies after `needed_from`.
    pub fn keep_for_paths(&mut self, needed_from: impl Fn(CgroupId) -> Time) {
        for (cgroup, group) in &mut self.groups {
            if group.has_news || group.spans > 0 {
                group.needed_from = needed_from(*cgroup);
            }
        }
        for run in self.closed.chunk_by(|a, b| a.cgroup == b.cgroup) {
            if let Some(group) = self.groups.get_mut(&run[0].cgroup) {
                run.iter().for_each(|window| group.remember(window));
            }
        }
        self.groups.retain(|_, group| {
            group.forget_the_rest();
            !group.is_removed || group.spans > 0
        });
    }

    /// Its open windows are in no total, as the kernel never counts them either.
    pub fn forget_cgroup(&mut self, cgroup: CgroupId) {
        let Some(group) = self.groups.get_mut(&cgroup) else {
            return;
        };
        group.is_removed = true;
        for queue in &mut group.queues {
            (queue.open_span(self.now).into_iter()).for_each(|it| queue.recent.add(it));
            (queue.since, queue.is_throttled) = (None, false);
            group.spans += 1;
        }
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
                    prop_assert_eq!(windows.open_of(CgroupId(1)).count(), 1);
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
            prop_assert_eq!(windows.open_of(CgroupId(1)).count(), 0);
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
        windows.keep_for_paths(|_| Time(90));
        windows.take_closed(None);
        assert_eq!(windows.split(CgroupId(1), Cpu(0), span), [(span, true)]);
        windows.keep_for_paths(|_| Time(200));
        assert!(windows.groups.is_empty());
    }

    #[test]
    fn windows_kept_on_many_cpus_crowd_it_until_they_are_forgotten() {
        let mut windows = Windows::new(Time(0));
        for (cpu, period) in (0..192).flat_map(|cpu| (1..=6000).map(move |period| (cpu, period))) {
            let closed = record(kind::WINDOW_CLOSED, period * 100, 50, period * 50);
            windows.push(&WindowRecord { cpu, ..closed });
        }
        windows.keep_for_paths(|_| Time(0));
        windows.take_closed(None);
        assert!(windows.is_crowded());
        windows.keep_for_paths(|_| Time(300_000));
        assert!(!windows.is_crowded());
    }

    #[test]
    fn in_batches_each_cgroup_has_its_windows_in_order() {
        let mut windows = Windows::new(Time(0));
        windows.in_batches = true;
        for (cgroup, period) in [(2, 1), (1, 1), (2, 2), (2, 3), (1, 2)] {
            let closed = record(kind::WINDOW_CLOSED, period * 100, 50, period * 50);
            windows.push(&WindowRecord { cgroup, ..closed });
        }
        let starts = |event: Event| {
            Vec::from_iter(event.windows().iter().map(|it| (it.cgroup.0, it.start.0)))
        };
        assert_eq!(
            Vec::from_iter(windows.take_closed(None).into_iter().map(starts)),
            [vec![(1, 100), (1, 200)], vec![(2, 100), (2, 200), (2, 300)]]
        );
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
