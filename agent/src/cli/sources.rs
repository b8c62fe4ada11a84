//! Joins specs and the API server's word to the stream of a trace.

use anyhow::Result;

use super::args::Tracing;
use crate::cluster::{
    Feed, StaticPods,
    api::{self, Api},
    spec,
};
use throttletrace_core::event::Event;

pub struct Sources {
    /// Until the header has passed.
    given: Vec<Event>,
    static_pods: StaticPods,
    feed: Option<Feed>,
}

impl Sources {
    /// Fails for a bad file. A server that is down or forbids is only noted in the stream.
    pub fn open(flags: &Tracing) -> Result<Self> {
        let mut given = spec::events(&flags.specs.files)?;
        given.extend(flags.for_plugin.clone().map(Event::Spec));
        // The plugin asks for itself.
        let config =
            api::granted(flags.kubeconfig.as_deref())?.filter(|_| flags.for_plugin.is_none());
        let feed = config.map(|config| Feed::start(move || Api::new(config)));
        Ok(Self {
            given,
            static_pods: StaticPods::new(&flags.node.host_root()),
            feed: feed.transpose()?,
        })
    }

    /// `events`, with what is new put before their probes. Never waits.
    pub fn join(&mut self, mut events: Vec<Event>) -> Vec<Event> {
        let mut news = std::mem::take(&mut self.given);
        news.extend(self.static_pods.specs(&events));
        if let Some(feed) = &mut self.feed {
            feed.observe(&events);
            news.extend(feed.take());
        }
        let at = usize::from(matches!(events.first(), Some(Event::Header(_))));
        events.splice(at..at, news);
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
