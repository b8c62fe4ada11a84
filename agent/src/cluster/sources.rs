//! Joins specs and the API server's word to the stream of a trace.

use std::path::Path;

use super::{Feed, static_pods::StaticPods};
use throttletrace_core::event::Event;

pub struct Sources {
    /// Until the header has passed.
    given: Vec<Event>,
    static_pods: StaticPods,
    feed: Option<Feed>,
}

impl Sources {
    pub fn new(given: Vec<Event>, host_root: &Path, feed: Option<Feed>) -> Self {
        Self {
            given,
            static_pods: StaticPods::new(host_root),
            feed,
        }
    }

    /// `events`, with what is new put after their cgroups and before their probes. Never waits.
    pub fn join(&mut self, mut events: Vec<Event>) -> Vec<Event> {
        let mut news = self.static_pods.specs(&events);
        if let Some(feed) = &mut self.feed {
            news.extend(feed.exchange(&events));
        }
        let comes_before = |event: &Event| matches!(event, Event::Header(_) | Event::Cgroup(_));
        let at = events.iter().rposition(comes_before).map_or(0, |at| at + 1);
        events.splice(at..at, news);
        if let Some(Event::Header(_)) = events.first() {
            events.splice(1..1, self.given.drain(..));
        }
        events
    }

    pub async fn first(&mut self) -> Vec<Event> {
        match &mut self.feed {
            Some(feed) => feed.first().await,
            None => Vec::new(),
        }
    }

    /// The stream's last events, with the answers to one more poll put before the end.
    pub async fn finish(mut self, events: Vec<Event>) -> Vec<Event> {
        let mut events = self.join(events);
        let end = events.pop_if(|event| matches!(event, Event::End { .. }));
        if let Some(feed) = self.feed {
            events.extend(feed.last().await);
        }
        events.extend(end);
        events
    }
}
