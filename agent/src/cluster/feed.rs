//! Polls the API server about the traced pods. It has a thread of its own, as a handshake or a
//! credential helper must never hold up a tick.

use std::{
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use tokio::{
    sync::mpsc::{self, Receiver, Sender, error::TryRecvError},
    time::timeout,
};

use super::{
    MAX_PODS, PodName, TracedPods,
    api::{Api, Fault},
    pod_events::Statement,
    pod_poller::PodPoller,
};
use throttletrace_core::event::{Event, Says};

const FIRST_WAIT: Duration = Duration::from_secs(2);
const LAST_WAIT: Duration = Duration::from_secs(3);
const PERIOD: Duration = Duration::from_secs(2);
/// Spares a server that is in trouble, and its audit log.
const PERIOD_AFTER_FAULT: Duration = Duration::from_secs(10);
const PODS_AT_ONCE: usize = 4;
/// When it is full the poller waits, so nothing is lost.
const MAX_QUEUED_NEWS: usize = 256;

enum News {
    Heard(Vec<Event>),
    Fault(Fault),
    /// Every pod has been asked about.
    RoundOver,
}

pub struct Feed {
    traced_pods: TracedPods,
    start: SystemTime,
    /// Closing it asks for the last poll.
    witnesses: Option<Sender<PodPoller>>,
    news: Receiver<News>,
    has_complained: bool,
}

impl Feed {
    /// Nothing is asked until the stream names a pod.
    pub fn start(connect: impl FnOnce() -> Result<Api, Fault> + Send + 'static) -> Result<Self> {
        let (witnesses, arrivals) = mpsc::channel(MAX_PODS);
        let (reports, news) = mpsc::channel(MAX_QUEUED_NEWS);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        thread::Builder::new()
            .name("api".into())
            .spawn(move || runtime.block_on(poll(connect, arrivals, reports)))
            .context("cannot start a thread for the API server")?;
        Ok(Self {
            traced_pods: TracedPods::default(),
            start: SystemTime::now(),
            witnesses: Some(witnesses),
            news,
            has_complained: false,
        })
    }

    /// Learns the traced pods, and when tracing began by their node's clock.
    pub fn observe(&mut self, events: &[Event]) {
        for event in events {
            if let Event::Header(header) = event {
                self.start = humantime::parse_rfc3339(&header.wall).unwrap_or(self.start);
            }
            if let (Some(pod), Some(witnesses)) = (self.traced_pods.learn(event), &self.witnesses) {
                let _ = witnesses.try_send(PodPoller::new(pod, self.start));
            }
        }
    }

    /// What has come so far. Never waits.
    pub fn take(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        while let Ok(news) = self.news.try_recv() {
            events.extend(self.events(news));
        }
        events
    }

    /// Waits up to [`FIRST_WAIT`] for the first answers, so that specs come before probes.
    pub async fn first(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        let round = async {
            while !self.traced_pods.0.is_empty() {
                match self.news.recv().await {
                    None | Some(News::RoundOver) => break,
                    Some(news) => events.extend(self.events(news)),
                }
            }
        };
        let _ = timeout(FIRST_WAIT, round).await;
        events
    }

    /// Polls once more, for at most [`LAST_WAIT`].
    pub async fn last(mut self) -> Vec<Event> {
        self.witnesses = None;
        let mut events = Vec::new();
        let rest = async {
            while let Some(news) = self.news.recv().await {
                events.extend(self.events(news));
            }
        };
        if timeout(LAST_WAIT, rest).await.is_err() {
            let silence = Fault::Unreachable("no answer in time".into());
            events.extend(self.events(News::Fault(silence)));
        }
        events
    }

    fn events(&mut self, news: News) -> Vec<Event> {
        match news {
            News::Heard(events) => events,
            News::Fault(fault) if !self.has_complained => {
                self.has_complained = true;
                Vec::from_iter(
                    self.traced_pods
                        .0
                        .first()
                        .map(|pod| unavailable(pod, &fault)),
                )
            }
            News::Fault(_) | News::RoundOver => Vec::new(),
        }
    }
}

/// The server's own words name users and addresses, which a capture does without.
pub(super) fn unavailable(pod: &PodName, fault: &Fault) -> Event {
    let why = match fault.code() {
        Some(401) => "it rejected the credentials; renew them, or give --pod-spec".into(),
        Some(403) => "forbidden; allow get on pods and list on events, \
                      as deploy/rbac-service-account.yaml does, or give --pod-spec"
            .into(),
        Some(code) => format!("it answered with status {code}; give --pod-spec"),
        None => "it could not be reached; check the connection, or give --pod-spec".into(),
    };
    pod.event(Statement::of_pod(None, Says::Unavailable { why }))
}

/// Ends after the last poll, or when nobody listens.
async fn poll(
    connect: impl FnOnce() -> Result<Api, Fault>,
    mut arrivals: Receiver<PodPoller>,
    reports: Sender<News>,
) -> Option<()> {
    let mut witnesses = vec![arrivals.recv().await?];
    let api = match connect() {
        Ok(api) => api,
        Err(fault) => {
            log::debug!("{fault}");
            return reports.send(News::Fault(fault)).await.ok();
        }
    };
    loop {
        let is_last = loop {
            match arrivals.try_recv() {
                Ok(poller) => witnesses.push(poller),
                Err(error) => break error == TryRecvError::Disconnected,
            }
        };
        let mut period = PERIOD;
        let mut answers = stream::iter(&mut witnesses)
            .map(|poller| poller.poll(&api))
            .buffer_unordered(PODS_AT_ONCE);
        while let Some((events, fault)) = answers.next().await {
            reports.send(News::Heard(events)).await.ok()?;
            if let Some(fault) = fault {
                log::debug!("{fault}");
                period = PERIOD_AFTER_FAULT;
                reports.send(News::Fault(fault)).await.ok()?;
            }
        }
        drop(answers);
        reports.send(News::RoundOver).await.ok()?;
        if is_last {
            return Some(());
        }
        witnesses.extend(timeout(period, arrivals.recv()).await.ok().flatten());
    }
}
