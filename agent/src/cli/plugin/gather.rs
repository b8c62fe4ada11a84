//! Gathers what the debug pods send, into their captures and one report.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use crate::{
    captures::by_node,
    cli::{exit::Exit, sink::Sink},
    cluster::plugin::Roster,
};
use throttletrace_core::{
    capture::Flaws,
    event::Event,
    render::{count, wrap},
};

/// How long the announcement waits for the other nodes, once one is traced.
const STRAGGLERS: Duration = Duration::from_secs(15);

/// What the visits share.
pub struct Gathering<'a> {
    pub sink: Sink<'a>,
    /// Only for a workload.
    pub roster: Option<Roster>,
    /// The visits that are not tracing yet.
    pub starting: BTreeSet<usize>,
    /// For each capture: its node, and its end record, which is held until all have ended.
    captures: Vec<(String, Option<Event>)>,
    first_opened: Option<Instant>,
    pub announced: Option<Instant>,
    /// Its two halves, which a workload's count of nodes goes between.
    announcement: [String; 2],
}

impl<'a> Gathering<'a> {
    pub fn new(sink: Sink<'a>, roster: Option<Roster>, announcement: [String; 2]) -> Self {
        Self {
            sink,
            roster,
            starting: BTreeSet::new(),
            captures: Vec::new(),
            first_opened: None,
            announced: None,
            announcement,
        }
    }

    pub fn has_begun(&self) -> bool {
        !self.captures.is_empty()
    }

    /// Returns the capture's number.
    pub fn open(&mut self, visit: usize, node: &str) -> Result<usize> {
        let earlier = self.captures.iter().filter(|it| it.0 == node).count();
        let path = match (&self.sink.flags.capture, &self.roster) {
            (Some(folder), Some(_)) => Some(by_node::make_way(
                folder,
                node,
                earlier,
                self.captures.is_empty(),
            )?),
            (file, _) => file.clone(),
        };
        self.sink.open(path.as_deref())?;
        self.captures.push((node.into(), None));
        self.starting.remove(&visit);
        self.first_opened.get_or_insert_with(Instant::now);
        self.announce();
        Ok(self.captures.len() - 1)
    }

    /// Returns whether anyone still reads the capture.
    pub fn take(&mut self, capture: usize, events: Vec<Event>) -> bool {
        let events = match (&mut self.roster, self.captures.get(capture)) {
            (Some(roster), Some((node, _))) => roster.with_specs(node, events),
            _ => events,
        };
        self.sink.take_from(capture, events);
        !self.sink.reader_left
    }

    pub fn close(&mut self, capture: usize, end: Option<Event>, flaws: &Flaws) {
        self.sink.note_flaws(capture, flaws);
        if let Some((_, own)) = self.captures.get_mut(capture) {
            *own = end;
        }
    }

    pub fn announce(&mut self) {
        let is_due = |at: Instant| self.starting.is_empty() || at.elapsed() > STRAGGLERS;
        if self.announced.is_none() && self.first_opened.is_some_and(is_due) {
            self.announced = Some(Instant::now());
            let (traced, starting) = (self.captures.len() as u64, self.starting.len() as u64);
            let nodes = match starting {
                0 => format!(" on {} ", count(traced, "node")),
                _ => format!(
                    " on {traced} of {} so far, ",
                    count(traced + starting, "node")
                ),
            };
            let text = (self.announcement).join(self.roster.as_ref().map_or(" ", |_| &nodes));
            self.sink.say(wrap("", &text).trim_end());
        }
    }

    /// Each capture says what was left out, so that no later report of one can forget it.
    pub fn report(mut self, traced: Result<()>) -> Result<Exit> {
        if self.captures.is_empty() {
            return traced.map(|()| Exit::Error);
        }
        let untraced = Vec::from_iter(self.roster.iter().flat_map(Roster::untraced));
        for (capture, (_, end)) in self.captures.into_iter().enumerate() {
            let last = untraced.iter().cloned().map(Event::Untraced).chain(end);
            self.sink.take_from(capture, last.collect());
        }
        self.sink.finish(traced)
    }
}
