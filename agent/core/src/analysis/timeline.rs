//! Gathers the page's timeline from the events.

use std::collections::{BTreeMap, BTreeSet};

use super::{Analysis, totals::CgroupTree};
use crate::report::{Lane, Timeline, Track};
use crate::{
    event::{Event, Limit, LimitChange, Role, Tick, Window},
    units::{CgroupId, Cpu, Time},
};

const MAX_DEPTH: usize = 32;

pub struct TimelineBuilder {
    room: usize,
    full_from: Option<Time>,
    tracks: BTreeMap<CgroupId, Track>,
    /// With the unit of each. One that never closes is drawn as far as it was seen.
    open: BTreeMap<(CgroupId, Cpu), (CgroupId, Window)>,
    limits: BTreeMap<CgroupId, Vec<(Time, Option<Limit>)>>,
    /// The cgroups whose counters have been read.
    read: BTreeSet<CgroupId>,
}

impl TimelineBuilder {
    pub fn with_room(room: usize) -> Self {
        Self {
            room,
            full_from: None,
            tracks: BTreeMap::new(),
            open: BTreeMap::new(),
            limits: BTreeMap::new(),
            read: BTreeSet::new(),
        }
    }

    /// Whether there is room for a point that tells of the time from `from` on.
    fn admit(&mut self, from: Time) -> bool {
        if self.room == 0 {
            self.full_from = Some(self.full_from.map_or(from, |full| full.min(from)));
            return false;
        }
        self.room -= 1;
        true
    }

    pub fn push(&mut self, cgroups: &CgroupTree, last_tick: Time, event: &Event) {
        match event {
            Event::Window(window) => self.window(cgroups, window),
            Event::Limit(change) => self.limit(*change),
            Event::Tick(tick) => self.tick(cgroups, last_tick, tick),
            _ => {}
        }
    }

    fn window(&mut self, cgroups: &CgroupTree, window: &Window) {
        let unit = cgroups.unit_of(window.cgroup).map(|unit| &unit.cgroup);
        let Some(unit) = unit.filter(|unit| unit.role != Role::Ancestor) else {
            return;
        };
        let key = (window.cgroup, window.cpu);
        let mut earlier = self.open.remove(&key);
        // One at an edge of the trace never comes again.
        if let Some((unit, over)) = earlier.take_if(|(_, it)| it.span().end <= window.start) {
            self.place(unit, &over);
        }
        // An open window has its room already.
        if earlier.is_none() && !self.admit(window.start) {
            return;
        }
        if window.open {
            self.open.insert(key, (unit.id, *window));
        } else {
            self.place(unit.id, window);
        }
    }

    fn place(&mut self, unit: CgroupId, window: &Window) {
        let Window { cpu, unplaced, .. } = *window;
        let lanes = &mut self.tracks.entry(unit).or_default().windows;
        let lane = lanes.entry(Lane { cpu, unplaced }).or_default();
        lane.push(window.span());
    }

    fn limit(&mut self, change: LimitChange) {
        // A cgroup's first limit was set some time before it was first read.
        let is_change = self.read.contains(&change.cgroup);
        if self.admit(change.at) {
            let from = if is_change { change.at } else { Time(0) };
            let history = self.limits.entry(change.cgroup).or_default();
            history.push((from, change.limit));
        }
    }

    fn tick(&mut self, cgroups: &CgroupTree, previous: Time, tick: &Tick) {
        for counters in &tick.counters {
            let Some(account) = cgroups.get(counters.cgroup) else {
                continue;
            };
            let id = account.cgroup.id;
            self.read.insert(id);
            let Some(usage_ns) = counters.usage_ns.filter(|_| account.cgroup.unit == id) else {
                continue;
            };
            // A tick holds only what changed, so since the last reading nothing was used.
            let last = self.tracks.get(&id).and_then(|track| track.usage.last());
            let idle = last.filter(|(at, _)| *at < previous);
            let idle = idle.map(|(_, ns)| (previous, *ns));
            for reading in idle.into_iter().chain([(tick.at, usage_ns)]) {
                if self.admit(previous) {
                    self.tracks.entry(id).or_default().usage.push(reading);
                }
            }
        }
    }

    fn tightest_limits(&self, cgroups: &CgroupTree, unit: CgroupId) -> Vec<(Time, Option<Limit>)> {
        let levels = std::iter::successors(Some(cgroups.innermost(unit)), |id| {
            cgroups.get(*id)?.cgroup.parent
        });
        let mut changes: Vec<_> = levels
            .take(MAX_DEPTH)
            .filter_map(|id| Some((id, self.limits.get(&id)?)))
            .flat_map(|(id, history)| history.iter().map(move |(at, limit)| (*at, id, *limit)))
            .collect();
        changes.sort_by_key(|(at, ..)| *at);
        let mut in_force = BTreeMap::new();
        let mut tightest: Vec<(Time, Option<Limit>)> = Vec::new();
        for (at, id, limit) in changes {
            in_force.insert(id, limit);
            let limits = in_force.values().flatten().copied();
            let limit = limits.min_by(|a, b| a.millicores().total_cmp(&b.millicores()));
            tightest.pop_if(|(from, _)| *from == at);
            if tightest.last().and_then(|(_, last)| *last) != limit {
                tightest.push((at, limit));
            }
        }
        tightest
    }

    pub fn finish(mut self, analysis: &Analysis, reported: &[CgroupId]) -> Timeline {
        let traced = analysis.seen.header.at.to(analysis.seen.last_tick);
        for (unit, window) in std::mem::take(&mut self.open).into_values() {
            self.place(unit, &window);
        }
        let mut tracks = BTreeMap::new();
        for &id in reported {
            let Some(unit) = analysis.seen.units.get(&id) else {
                continue;
            };
            let mut track = self.tracks.remove(&id).unwrap_or_default();
            let end = unit.exit.map(|exit| exit.at).or(unit.life.1);
            track.life = (unit.life.0.max(traced.start), end.unwrap_or(traced.end));
            track.limits = self.tightest_limits(&analysis.seen.cgroups, id);
            let known_until = self.full_from.unwrap_or(traced.end).min(track.life.1);
            let last = track.usage.last().filter(|(at, _)| *at < known_until);
            let idle = last.map(|(_, ns)| (known_until, *ns));
            track.usage.extend(idle);
            tracks.insert(id, track);
        }
        Timeline {
            traced: (traced.start, traced.end),
            full_from: self.full_from,
            lossy: analysis.seen.lossy.covered(traced).collect(),
            tracks,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        capture::Flaws,
        testing::{APP, POD, START, Story},
        units::{MS, Span},
    };

    fn timeline(story: Story, room: usize) -> Timeline {
        let mut analysis = Analysis {
            timeline: Some(TimelineBuilder::with_room(room)),
            ..Analysis::default()
        };
        for event in story.finish() {
            analysis.push(event);
        }
        analysis.finish(&Flaws::default()).timeline.unwrap()
    }

    fn windows(timeline: &Timeline) -> Vec<(u64, u64)> {
        let spans = timeline.tracks[&APP].windows.values().flatten();
        let ms = |span: &Span| (span.start.since(START) / MS, span.len_ns() / MS);
        spans.map(ms).collect()
    }

    #[test]
    fn nothing_is_gathered_unless_a_page_is_wanted() {
        assert!(Story::throttled_pod().report().timeline.is_none());
    }

    fn open(cpu: u32, len_ms: u64) -> Event {
        Event::Window(Window {
            cgroup: APP,
            cpu: Cpu(cpu),
            start: START,
            len_ns: len_ms * MS,
            open: true,
            ..Window::default()
        })
    }

    #[test]
    fn an_open_window_is_drawn_once_whether_or_not_it_closes() {
        let story = Story::pod().then(open(0, 10)).then(open(1, 10));
        let story = story.then(open(1, 30)).window(APP, 0, 0, 50);
        assert_eq!(windows(&timeline(story, 100)), [(0, 50), (0, 30)]);
    }

    #[test]
    fn an_open_window_that_never_comes_again_is_drawn_beside_the_next() {
        let story = Story::pod().then(open(0, 10)).window(APP, 0, 20, 50);
        assert_eq!(windows(&timeline(story, 100)), [(0, 10), (20, 50)]);
    }

    #[test]
    fn the_bound_holds_and_its_time_is_known() {
        // The limit takes one place, and each period two.
        let full = timeline(Story::pod().throttled(10), 7);
        assert_eq!(windows(&full).len(), 6);
        assert_eq!(full.full_from, Some(START.plus(310 * MS)));
        assert_eq!(timeline(Story::pod().throttled(10), 21).full_from, None);
    }

    #[test]
    fn a_burst_after_a_silence_is_not_spread_over_it() {
        let mut story = Story::pod();
        story.counters.usage_ns = Some(0);
        story = story.tick();
        let at = START.plus(900 * MS);
        story = story.then(Event::Tick(Tick {
            at,
            ..Tick::default()
        }));
        (story.now, story.counters.usage_ns) = (at.plus(100 * MS), Some(80 * MS));
        let usage = &timeline(story.tick(), 100).tracks[&APP].usage;
        let ms = |(at, ns): &(Time, u64)| (at.since(START) / MS, ns / MS);
        let usage: Vec<_> = usage.iter().map(ms).collect();
        assert_eq!(usage, [(0, 0), (900, 0), (1000, 80), (1100, 80)]);
    }

    #[test]
    fn the_limit_is_the_tightest_of_any_level() {
        let set = |cgroup, ms, quota_us: Option<u64>| {
            Event::Limit(LimitChange {
                at: START.plus(ms * MS),
                cgroup,
                limit: quota_us.map(|quota_us| Limit {
                    quota_us,
                    period_us: 100_000,
                    burst_us: 0,
                }),
            })
        };
        let story = Story::pod().then(set(POD, 0, Some(50_000)));
        let story = story.throttled(5).then(set(APP, 500, None));
        let limits = &timeline(story, 100).tracks[&APP].limits;
        let quota = |(at, limit): &(Time, Option<Limit>)| (*at, limit.unwrap().quota_us);
        let limits: Vec<_> = limits.iter().map(quota).collect();
        assert_eq!(limits, [(Time(0), 10_000), (START.plus(500 * MS), 50_000)]);
    }
}
