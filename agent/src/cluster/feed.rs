//! The API server's word on the pods that a stream names. The asking has a thread of its own, as a
//! handshake or a credential helper must never hold up a tick.

use std::{
    collections::HashMap,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use tokio::{
    sync::mpsc::{self, Receiver, Sender},
    time::timeout,
};

use super::{
    MAX_PODS, PodName, TracedPods,
    api::{Api, Fault},
    poller::{self, News, Order, Schedule},
    witness::Witness,
};
use throttletrace_core::{
    event::{Event, Role, Says},
    units::CgroupId,
};

const FIRST_WAIT: Duration = Duration::from_secs(2);
const LAST_WAIT: Duration = Duration::from_secs(3);
/// Each way. An order that does not fit is dropped, and an answer waits.
const MAX_QUEUED: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub enum Interest {
    /// The few pods of one trace, all the time.
    TracedPods,
    /// All that a node has: once for each spec, and again only for a pod in trouble.
    #[cfg_attr(
        not(target_os = "linux"),
        expect(dead_code, reason = "a node runs Linux")
    )]
    Node,
}

impl Interest {
    fn schedule(self) -> Schedule {
        match self {
            Self::TracedPods => Schedule {
                period: Some(Duration::from_secs(2)),
                after_fault: Duration::from_secs(10),
                pods_a_round: MAX_PODS,
                between_rounds: Duration::ZERO,
            },
            Self::Node => Schedule {
                period: None,
                after_fault: Duration::from_secs(60),
                pods_a_round: 1,
                between_rounds: Duration::from_millis(200),
            },
        }
    }
}

pub struct Feed {
    interest: Interest,
    traced_pods: TracedPods,
    /// When tracing began, by the clock of the pods' node.
    start: SystemTime,
    /// On a node, the pod of each cgroup that is there.
    pods: HashMap<CgroupId, CgroupId>,
    has_complained: bool,
    /// Dropped before `orders`, so that only [`Feed::last`] brings a last round.
    news: Receiver<News>,
    orders: Option<Sender<Order>>,
}

impl Feed {
    /// Nothing is asked until the stream names a pod.
    pub fn start(
        interest: Interest,
        connect: impl FnOnce() -> Result<Api, Fault> + Send + 'static,
    ) -> Result<Self> {
        let (orders, given) = mpsc::channel(MAX_QUEUED);
        let (answers, news) = mpsc::channel(MAX_QUEUED);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        thread::Builder::new()
            .name("api".into())
            .spawn(move || {
                runtime.block_on(poller::run(connect, &interest.schedule(), given, answers))
            })
            .context("cannot start a thread for the API server")?;
        Ok(Self {
            interest,
            traced_pods: TracedPods::default(),
            start: SystemTime::now(),
            pods: HashMap::new(),
            has_complained: false,
            news,
            orders: Some(orders),
        })
    }

    /// Learns from `events` whom to ask about, and returns what has been answered. Never waits.
    pub fn exchange(&mut self, events: &[Event]) -> Vec<Event> {
        for event in events {
            let order = match self.interest {
                Interest::TracedPods => self.order_for_a_trace(event),
                Interest::Node => self.order_for_a_node(event),
            };
            if let Some((order, orders)) = order.zip(self.orders.as_ref()) {
                let _ = orders.try_send(order);
            }
        }
        let mut answers = Vec::new();
        while let Ok(news) = self.news.try_recv() {
            answers.extend(self.events(news));
        }
        answers
    }

    fn order_for_a_trace(&mut self, event: &Event) -> Option<Order> {
        match event {
            Event::Header(header) => {
                self.start = humantime::parse_rfc3339(&header.wall).ok()?;
                None
            }
            Event::Cgroup(cgroup) => {
                let witness = Witness::new(self.traced_pods.learn(event)?, self.start);
                Some(Order::Meet(cgroup.id, Box::new(witness)))
            }
            _ => None,
        }
    }

    fn order_for_a_node(&mut self, event: &Event) -> Option<Order> {
        let troubled = match event {
            Event::Cgroup(cgroup) => {
                let pod = match cgroup.role {
                    Role::Pod => cgroup.id,
                    _ => *self.pods.get(&cgroup.parent?)?,
                };
                self.pods.insert(cgroup.id, pod);
                let witness = Witness::new(PodName::of(cgroup)?, SystemTime::now());
                return Some(Order::Meet(pod, Box::new(witness)));
            }
            Event::Gone { cgroup, .. } => {
                let pod = self.pods.remove(cgroup).filter(|pod| pod == cgroup);
                return pod.map(Order::Forget);
            }
            Event::Signal(signal) => signal.cgroup,
            Event::Exit(exit) => exit.cgroup,
            _ => return None,
        };
        self.pods.get(&troubled).copied().map(Order::Trouble)
    }

    /// Waits up to [`FIRST_WAIT`] for the first answers, so that specs come before probes.
    pub async fn first(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        let round = async {
            while !self.traced_pods.0.is_empty()
                && let Some(news @ News::Heard(_)) = self.news.recv().await
            {
                events.extend(self.events(news));
            }
        };
        let _ = timeout(FIRST_WAIT, round).await;
        events
    }

    /// Polls once more, for at most [`LAST_WAIT`].
    pub async fn last(mut self) -> Vec<Event> {
        self.orders = None;
        let mut events = Vec::new();
        let rest = async {
            while let Some(news) = self.news.recv().await {
                events.extend(self.events(news));
            }
        };
        if timeout(LAST_WAIT, rest).await.is_err() && !self.has_complained {
            let silence = Fault::Unreachable("no answer in time".into());
            events.extend(
                self.traced_pods
                    .0
                    .first()
                    .map(|pod| pod.unavailable(&silence)),
            );
        }
        events
    }

    fn events(&mut self, news: News) -> Vec<Event> {
        let News::Heard(events) = news else {
            return Vec::new();
        };
        self.has_complained |= events.iter().any(|event| complaint(event).is_some());
        events
    }
}

/// Why the server could not be asked, if that is what `event` says.
pub fn complaint(event: &Event) -> Option<&str> {
    match event {
        Event::PodEvent(said) => match &said.says {
            Says::Unavailable { why } => Some(why),
            _ => None,
        },
        _ => None,
    }
}
