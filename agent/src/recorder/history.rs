//! One pod's recent events, compressed in segments. Each ends at a tick with the pod's counters, so
//! a capture that starts or ends between two segments agrees with the kernel.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, Read, Write},
    sync::Arc,
};

use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};

use super::packed;
use throttletrace_core::capture::Preamble;
use throttletrace_core::{
    analysis::pods::split::Share,
    event::{Event, Header, Incident, Tick},
    units::{SECOND, Span, Time},
};

/// A segment ends at the first checkpoint after it has reached either of these.
const SEGMENT_NS: u64 = 15 * SECOND;
const SEGMENT_BYTES: usize = 64 << 10;
/// A pod that never reaches a checkpoint must not grow without end.
const MAX_PARTS: usize = 64;
/// How much longer than asked it is kept, so as not to start within a run of failures.
const MAX_STORY_NS: u64 = 600 * SECOND;

struct Part {
    /// Whole lines, compressed. An empty one stands for the next batch of `windows`.
    lines: Box<[u8]>,
    windows: Box<[u8]>,
}

struct Segment {
    parts: Vec<Part>,
    /// What it does to the scene.
    changes: Vec<Event>,
    end: Tick,
}

/// A clone shares the segments, and leaves out what came after the last.
#[derive(Clone, Default)]
pub struct Past {
    start: Preamble,
    segments: VecDeque<Arc<Segment>>,
}

#[derive(Default)]
pub struct History {
    pub past: Past,
    /// Of the open segment. On many CPUs, a pod writes megabytes between two checkpoints.
    parts: Vec<Part>,
    lines: Vec<u8>,
    windows: Vec<u8>,
    changes: Vec<Event>,
    /// Of the last probe, window or exit.
    pub last_activity: Option<Time>,
}

impl History {
    /// Returns whether a segment has ended. With `hurry`, one does at any checkpoint.
    pub fn push(&mut self, share: &Share, now: Time, hurry: bool) -> io::Result<bool> {
        for event in &share.events {
            match event {
                Event::Header(header) => {
                    self.past.start.header = (**header).clone();
                    continue;
                }
                Event::Windows(windows) => packed::append(windows, &mut self.windows)?,
                event => serde_json::to_writer(&mut self.lines, event)?,
            }
            self.lines.push(b'\n');
            self.changes
                .extend(Preamble::is_changed_by(event).then(|| event.clone()));
            if matches!(event, Event::Probe(_) | Event::Exit(_)) || !event.windows().is_empty() {
                self.last_activity = Some(now);
            }
        }
        if self.lines.len() + self.windows.len() >= SEGMENT_BYTES {
            self.compress()?;
        }
        let is_full = now.since(self.past.end()) >= SEGMENT_NS || !self.parts.is_empty();
        let may_end = share.is_checkpoint || self.parts.len() >= MAX_PARTS;
        match share.events.last() {
            Some(Event::Tick(tick)) if may_end && (hurry || is_full) => {
                self.seal(tick.clone()).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    fn compress(&mut self) -> io::Result<()> {
        if !self.lines.is_empty() {
            let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&std::mem::take(&mut self.lines))?;
            self.parts.push(Part {
                lines: encoder.finish()?.into(),
                windows: std::mem::take(&mut self.windows).into(),
            });
        }
        Ok(())
    }

    fn seal(&mut self, end: Tick) -> io::Result<()> {
        self.compress()?;
        self.past.segments.push_back(Arc::new(Segment {
            parts: std::mem::take(&mut self.parts),
            changes: std::mem::take(&mut self.changes),
            end,
        }));
        Ok(())
    }

    /// Roughly what it takes in memory.
    pub fn bytes(&self) -> usize {
        let size = |parts: &[Part]| {
            let sizes = parts.iter().map(|it| it.lines.len() + it.windows.len());
            sizes.sum::<usize>()
        };
        let of = |segment: &Arc<Segment>| size(&segment.parts) + 512 * (segment.changes.len() + 1);
        let open = self.lines.capacity() + self.windows.capacity() + size(&self.parts);
        open + self.past.segments.iter().map(of).sum::<usize>()
    }
}

impl Past {
    pub fn start(&self) -> Time {
        self.start.header.at
    }

    pub fn end(&self) -> Time {
        (self.segments.back()).map_or(self.start(), |last| last.end.at)
    }

    /// Drops the oldest segment, if it ends by `time` and is not the only one.
    pub fn drop_one(&mut self, time: Time) -> bool {
        let has_more = self.segments.len() > 1;
        let oldest = (self.segments).pop_front_if(|oldest| has_more && oldest.end.at <= time);
        let Some(oldest) = oldest else { return false };
        for event in &oldest.changes {
            self.start.apply(event);
        }
        self.start.stand_at(oldest.end.clone());
        true
    }

    /// Starts as late as it can by `time`, but not within one of `stories`.
    pub fn trim(&mut self, time: Time, stories: &[Span]) {
        let is_clear = |at: &Time| {
            time.since(*at) > MAX_STORY_NS
                || !stories
                    .iter()
                    .any(|story| (story.start..=story.end).contains(at))
        };
        let ends = self.segments.iter().map(|segment| segment.end.at);
        if let Some(start) = ends.filter(|at| *at <= time).rfind(is_clear) {
            while self.drop_one(start) {}
        }
    }

    pub fn header(&self, incident: &Incident) -> Event {
        Event::Header(Box::new(Header {
            incident: Some(incident.clone()),
            ..self.start.header.clone()
        }))
    }

    /// Hands over the events of a capture that stands by itself.
    pub fn replay(
        &self,
        incident: &Incident,
        mut each: impl FnMut(Event) -> io::Result<()>,
    ) -> io::Result<()> {
        each(self.header(incident))?;
        let mut first_counts = None;
        let mut pass_on = |mut event| {
            match &mut event {
                // The windows of its first part have been dropped.
                Event::Probe(probe) if probe.start < self.start() => return Ok(()),
                Event::Tick(tick) => {
                    let counts = (tick.lost, tick.ignored.unowned);
                    let (lost, unowned) = *first_counts.get_or_insert(counts);
                    tick.lost = tick.lost.saturating_sub(lost);
                    tick.ignored.unowned = tick.ignored.unowned.saturating_sub(unowned);
                }
                _ => {}
            }
            each(event)
        };
        self.start.events().try_for_each(&mut pass_on)?;
        for part in self.segments.iter().flat_map(|segment| &segment.parts) {
            let mut windows = &part.windows[..];
            for line in lines(&part.lines[..]) {
                match line?.as_str() {
                    "" => (packed::take(&mut windows)?.map(Event::Window))
                        .try_for_each(&mut pass_on)?,
                    line => pass_on(serde_json::from_str(line)?)?,
                }
            }
        }
        pass_on(Event::End {
            at: self.end(),
            cost: None,
        })
    }
}

fn lines(compressed: impl Read) -> impl Iterator<Item = io::Result<String>> {
    BufReader::new(DeflateDecoder::new(compressed)).lines()
}

#[cfg(test)]
mod tests {
    use throttletrace_core::{
        event::Window,
        units::{CgroupId, Cpu, MS},
    };

    use super::*;

    /// What a pod that is throttled on 192 CPUs brings in that period.
    fn period(number: u64, is_checkpoint: bool) -> Share {
        let at = Time(number * 100 * MS);
        let window = |cpu| Window {
            cgroup: CgroupId(7),
            cpu: Cpu(cpu),
            start: at.plus(cpu.into()),
            len_ns: 90 * MS,
            open: false,
            unplaced: false,
        };
        let windows = Event::Windows((0..192).map(window).collect());
        let tick = is_checkpoint.then(|| {
            Event::Tick(Tick {
                at,
                ..Tick::default()
            })
        });
        Share {
            events: [windows].into_iter().chain(tick).collect(),
            is_checkpoint,
            ..Share::default()
        }
    }

    #[test]
    fn windows_between_two_checkpoints_take_little_room_and_all_come_back() {
        const PERIODS: u64 = 100;
        let mut history = History::default();
        for number in 1..=PERIODS {
            let is_last = number == PERIODS;
            let has_ended = history.push(&period(number, is_last), Time(0), false);
            assert_eq!(has_ended.unwrap(), is_last);
            // As text they come to 1.4 MB.
            assert!(history.bytes() < 400 << 10, "{}", history.bytes());
        }
        let mut windows = 0;
        let count = |event| {
            windows += u64::from(matches!(event, Event::Window(_)));
            Ok(())
        };
        history.past.replay(&Incident::default(), count).unwrap();
        assert_eq!(windows, PERIODS * 192);
    }
}
