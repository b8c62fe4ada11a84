//! One debug pod's trace, from its creation to its deletion.

use std::{cell::RefCell, time::Duration};

use anyhow::{Result, anyhow, bail};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{Context, gather::Gathering};
use crate::cluster::{
    Feed, Interest,
    plugin::{DebugPod, Log, Subject},
    rivals,
};
use throttletrace_core::{escape::printable, event::Event};

/// The API server's word is saved even while the log is silent.
const FEED_CHECK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wish {
    Trace,
    Stop,
    /// Without waiting for the last records.
    Abandon,
}

pub struct Visit<'a, 'b> {
    pub number: usize,
    pub subject: Subject,
    pub pod: DebugPod,
    pub wish: watch::Receiver<Wish>,
    pub context: &'a Context<'b>,
    pub gathering: &'a RefCell<Gathering<'b>>,
}

pub struct Outcome {
    pub number: usize,
    pub node: String,
    pub traced: Result<()>,
    pub deleted: Result<()>,
}

impl Visit<'_, '_> {
    /// Must be awaited to its end, or the pod stays.
    pub async fn run(mut self) -> Outcome {
        let traced = self.trace().await;
        let deleted = match traced {
            Ok(()) => self.pod.delete().await,
            Err(_) => self.pod.discard().await,
        };
        Outcome {
            number: self.number,
            node: self.subject.node,
            traced,
            deleted,
        }
    }

    async fn trace(&mut self) -> Result<()> {
        let api = self.context.login.api.clone();
        let resizes_guaranteed = rivals::resizes_guaranteed(&api, &self.subject.pod).await;
        let (mut log, mut events) = self.start().await?;
        if let Some(Event::Header(header)) = events.first_mut() {
            header.reach = self.context.flags.reach();
            header.resizes_guaranteed = resizes_guaranteed;
            header.node = Some(self.subject.node.clone());
        }
        let mut feed = Feed::start(Interest::TracedPods, move || Ok(api))?;
        let capture = self
            .gathering
            .borrow_mut()
            .open(self.number, &self.subject.node)?;

        let mut give_up = None;
        let end = loop {
            let is_end = |event: &mut Event| matches!(event, Event::End { .. });
            let end = events.extract_if(.., is_end).last();
            events.extend(feed.exchange(&events));
            let has_a_reader =
                (self.gathering.borrow_mut()).take(capture, std::mem::take(&mut events));
            if end.is_some() || !has_a_reader {
                break Ok(end);
            }
            tokio::select! {
                Ok(()) = self.wish.changed() => {
                    if *self.wish.borrow() == Wish::Abandon {
                        break Err(anyhow!("stopped twice, so the capture ends early"));
                    }
                    // A failure is tried again, and shown, at the end.
                    if self.pod.delete().await.is_err() {
                        break Err(anyhow!("the debug pod could not be stopped, so the capture ends early"));
                    }
                    give_up = Some(Instant::now() + DebugPod::GRACE);
                }
                Some(()) = async { sleep_until(give_up?).await; Some(()) } => {
                    break Err(anyhow!("the debug pod did not stop in time, so the capture ends early"));
                }
                () = sleep(FEED_CHECK) => {}
                next = log.next() => match next {
                    Ok(Some(next)) => events = next,
                    Ok(None) => break Err(self.pod.why_cut(&log).await),
                    Err(error) => break Err(error),
                },
            }
        };
        let last = feed.last().await;
        let mut gathering = self.gathering.borrow_mut();
        gathering.take(capture, last);
        gathering.close(capture, end.as_ref().ok().cloned().flatten(), log.flaws());
        end.map(drop)
    }

    /// Returns once tracing is live, with the first events. The pod asks for as much CPU as the node
    /// will still promise, as its request is its share when the node is busy.
    async fn start(&mut self) -> Result<(Log, Vec<Event>)> {
        let node = printable(&self.subject.node);
        for millicores in self.pod.requests_to_try(&self.subject) {
            // Never cancelled, as the deletion could then overtake it.
            self.pod.create(&self.subject, *millicores).await?;
            self.say(&format!(
                "Starting pod {} on node {node}.",
                self.pod.label()
            ));
            let opened = tokio::select! {
                _ = self.wish.changed() => bail!("stopped before tracing began"),
                opened = open(&self.pod) => opened?,
            };
            match opened {
                Some(opened) => return Ok(opened),
                None => self.pod.delete().await?,
            }
            self.say(&format!(
                "Node {node} has under {millicores}m of CPU left to request. With less, the tracer may lose records while the node is busy."
            ));
        }
        bail!("node {node} admits no more pods\n`kubectl describe node` shows what it has left.")
    }

    fn say(&self, text: &str) {
        self.gathering.borrow().sink.say(text);
    }
}

/// `None` if the node has no room for its request.
async fn open(pod: &DebugPod) -> Result<Option<(Log, Vec<Event>)>> {
    let Some(mut log) = pod.follow().await? else {
        return Ok(None);
    };
    match log.next().await? {
        Some(first) => Ok(Some((log, first))),
        None => Err(pod.why_cut(&log).await),
    }
}
