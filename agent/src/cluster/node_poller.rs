//! Asks the API server about a whole node's pods: once for each spec, and again only for a pod in
//! trouble. Like [`super::Feed`] it has a thread of its own.

use std::{
    collections::{BTreeMap, HashMap},
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use tokio::{
    sync::mpsc::{self, Receiver, Sender, error::TryRecvError},
    time::{Instant, sleep},
};

use super::{
    PodName,
    api::{Api, Config},
    feed::unavailable,
    pod_poller::PodPoller,
};
use throttletrace_core::{
    event::{Event, Role},
    units::CgroupId,
};

/// Between any two polls, whatever the number of pods.
const GAP: Duration = Duration::from_millis(200);
/// kubelet posts its events and statuses a little after the fact, so trouble is asked about twice.
const AFTER_TROUBLE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];
const AFTER_FAULT: Duration = Duration::from_secs(60);
/// How long a removed pod may still be asked about.
const LINGER: Duration = Duration::from_secs(10);
/// Each way. A request that does not fit is dropped, and an answer waits.
const MAX_QUEUED: usize = 4096;

/// By the pod's cgroup.
enum Request {
    Meet(CgroupId, PodName),
    Trouble(CgroupId),
    Forget(CgroupId),
}

pub struct NodePoller {
    /// The pod of each cgroup that is there.
    pods: HashMap<CgroupId, CgroupId>,
    requests: Sender<Request>,
    answers: Receiver<Vec<Event>>,
}

impl NodePoller {
    pub fn start(config: Config) -> Result<Self> {
        let (requests, asked) = mpsc::channel(MAX_QUEUED);
        let (replies, answers) = mpsc::channel(MAX_QUEUED);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        thread::Builder::new()
            .name("api".into())
            .spawn(move || runtime.block_on(serve(config, asked, replies)))
            .context("cannot start a thread for the API server")?;
        Ok(Self {
            pods: HashMap::new(),
            requests,
            answers,
        })
    }

    /// Learns from `events` whom to ask about, and returns what has been answered. Never waits.
    pub fn exchange(&mut self, events: &[Event]) -> Vec<Event> {
        for event in events {
            if let Some(request) = self.request(event) {
                let _ = self.requests.try_send(request);
            }
        }
        let answers = std::iter::from_fn(|| self.answers.try_recv().ok());
        answers.flatten().collect()
    }

    fn request(&mut self, event: &Event) -> Option<Request> {
        let troubled = match event {
            Event::Cgroup(cgroup) => {
                let pod = match cgroup.role {
                    Role::Pod => cgroup.id,
                    _ => *self.pods.get(&cgroup.parent?)?,
                };
                self.pods.insert(cgroup.id, pod);
                return Some(Request::Meet(pod, PodName::of(cgroup)?));
            }
            Event::Gone { cgroup, .. } => {
                let pod = self.pods.remove(cgroup).filter(|pod| pod == cgroup);
                return pod.map(Request::Forget);
            }
            Event::Signal(signal) => signal.cgroup,
            Event::Exit(exit) => exit.cgroup,
            _ => return None,
        };
        self.pods.get(&troubled).copied().map(Request::Trouble)
    }
}

struct Case {
    name: PodName,
    poller: PodPoller,
    due: Vec<Instant>,
    /// A kill cannot wait behind the first reading of every spec.
    is_urgent: bool,
    expires: Option<Instant>,
    has_complained: bool,
}

fn file(request: Request, cases: &mut BTreeMap<CgroupId, Case>) {
    let now = Instant::now();
    match request {
        Request::Meet(id, name) => {
            cases.entry(id).or_insert_with(|| Case {
                poller: PodPoller::new(name.clone(), SystemTime::now()),
                name,
                due: vec![now],
                is_urgent: false,
                expires: None,
                has_complained: false,
            });
        }
        Request::Trouble(id) => {
            if let Some(case) = cases.get_mut(&id) {
                let [soon, last] = AFTER_TROUBLE.map(|wait| now + wait);
                let first = case.due.first().map_or(soon, |due| soon.min(*due));
                (case.due, case.is_urgent) = (vec![first, last], true);
            }
        }
        Request::Forget(id) => {
            (cases.entry(id)).and_modify(|case| case.expires = Some(now + LINGER));
        }
    }
}

/// Ends when nobody listens.
async fn serve(
    config: Config,
    mut asked: Receiver<Request>,
    replies: Sender<Vec<Event>>,
) -> Option<()> {
    let api = Api::new(config);
    let mut cases = BTreeMap::new();
    loop {
        match asked.try_recv() {
            Ok(request) => {
                file(request, &mut cases);
                continue;
            }
            Err(TryRecvError::Disconnected) => return None,
            Err(TryRecvError::Empty) => {}
        }
        let now = Instant::now();
        cases.retain(|_, case| case.expires.is_none_or(|expires| now < expires));
        let due = cases.values_mut();
        let due = due.filter(|case| case.due.first().is_some_and(|due| *due <= now));
        if let Some(case) = due.min_by_key(|case| (!case.is_urgent, case.due.first().copied())) {
            case.due.remove(0);
            let (mut events, fault) = match &api {
                Ok(api) => case.poller.poll(api).await,
                Err(_) => (Vec::new(), None),
            };
            if let Some(fault) = fault.as_ref().or(api.as_ref().err()) {
                log::debug!("{fault}");
                (case.due, case.is_urgent) = (vec![now + AFTER_FAULT], false);
                let is_news = !std::mem::replace(&mut case.has_complained, true);
                events.extend(is_news.then(|| unavailable(&case.name, fault)));
            }
            replies.send(events).await.ok()?;
        }
        sleep(GAP).await;
    }
}
