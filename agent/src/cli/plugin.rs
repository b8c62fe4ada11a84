//! `kubectl throttletrace POD` and `kubectl throttletrace try POD`

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    args::{
        Trying,
        plugin::{Cluster, Visit},
    },
    console,
    exit::Exit,
    runtime::block_on,
    sink::Sink,
    stop::Stop,
};
use crate::cluster::{
    Feed, Interest,
    plugin::{DebugPod, Kubectl, Log, Login, Settings, Subject, Work, log_in},
    resizable::Resizable,
    rivals,
};
use throttletrace_core::{
    escape::printable,
    event::{Event, Plan},
    render::{self, wrap},
};

/// The API server's word is saved even while the log is silent.
const FEED_CHECK: Duration = Duration::from_millis(500);
const TOO_SOON: &str = "stopped before tracing began, so there is no report";
/// For the debug pod of `try` to get ready, and to put the limit back.
const TRY_MARGIN: Duration = Duration::from_secs(120);

/// The cluster, and the pod in it that was named.
struct Found<'a> {
    flags: &'a Visit,
    login: Login,
    subject: Subject,
}

pub fn run(flags: &Visit, duration: Duration) -> Result<Exit> {
    block_on(async {
        let found = Found::new(flags).await?;
        let work = Work {
            duration,
            experiment: None,
        };
        found.visit(work).await
    })
}

/// The whole experiment runs in the debug pod, so that it ends well if the laptop is lost.
pub fn try_limit(flags: &Visit, trying: &Trying) -> Result<Exit> {
    block_on(async {
        let mut found = Found::new(flags).await?;
        let container = Resizable::of(&found.subject.pod, flags.container.as_deref())?;
        found.subject.target = container.label();
        let (Login { api, cluster, .. }, pod) = (&found.login, &found.subject.pod);
        let plan = Plan {
            label: printable(&container.label()),
            millicores: container.millicores,
            up_to: Plan::highest(container.millicores, trying.up_to).map_err(anyhow::Error::msg)?,
            phase_ns: trying.phase_ns(),
            goal: trying.goal,
            ..Plan::default()
        };
        container.check_the_right(api).await?;
        let mut how = vec![
            container.how(cluster),
            "It stops lower if the node has less CPU free.".into(),
        ];
        how.extend(rivals::check(api, pod, &container, found.resizes_guaranteed().await).await?);
        container.rehearse(api, pod, plan.up_to).await?;
        let shown = render::experiment::plan(&plan, &how, &[container.by_hand(&flags.reach())]);
        let work = Work {
            duration: Duration::from_nanos(plan.longest_ns()) + TRY_MARGIN,
            experiment: Some(plan),
        };
        found
            .debug_pod(work.clone())
            .rehearse(&found.subject)
            .await?;
        match trying.ask(&shown)? {
            true => found.visit(work).await,
            false => Ok(Exit::Done),
        }
    })
}

impl Cluster {
    pub async fn log_in(&self) -> Result<Login> {
        log_in(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }

    pub fn kubectl(&self) -> Kubectl {
        Kubectl::new(self.kubeconfig.as_deref(), self.context.as_deref())
    }
}

impl<'a> Found<'a> {
    async fn new(flags: &'a Visit) -> Result<Self> {
        console::reach(flags.reach());
        (flags.results).spare_kubeconfig(flags.cluster.kubeconfig.as_deref())?;
        flags.results.check()?;
        let login = flags.cluster.log_in().await?;
        let (namespace, name) = flags.namespace_and_pod(&login.namespace)?;
        let subject =
            Subject::find(&login.api, &namespace, &name, flags.container.as_deref()).await?;
        Ok(Self {
            flags,
            login,
            subject,
        })
    }

    async fn resizes_guaranteed(&self) -> Option<bool> {
        rivals::resizes_guaranteed(&self.login.api, &self.subject.pod).await
    }

    fn debug_pod(&self, work: Work) -> DebugPod {
        let Visit { cluster, hooks, .. } = self.flags;
        let settings = Settings {
            namespace: self.flags.debug_namespace.clone(),
            image: self.flags.image.clone(),
            privileged: self.flags.privileged,
            hooks: hooks
                .to_possible_value()
                .unwrap_or_default()
                .get_name()
                .into(),
            request_ports: self.flags.requests.ports.clone(),
            work,
        };
        DebugPod::new(self.login.api.clone(), cluster.kubectl(), settings)
    }

    async fn visit(&self, work: Work) -> Result<Exit> {
        let announcement = format!(
            "Tracing {} for up to {}. {}",
            printable(&self.subject.target),
            humantime::format_duration(work.duration),
            console::ctrl_c(work.experiment.is_some())
        );
        // From here on a signal must not end the process before the pod is deleted.
        let mut stop = Stop::listen()?;
        let mut pod = self.debug_pod(work);
        let traced = trace(self, &mut pod, &mut stop, &announcement).await;
        match pod.delete().await {
            Ok(()) => traced,
            Err(error) => {
                console::error(&error);
                traced.map(|_| Exit::Error)
            }
        }
    }
}

async fn trace(
    found: &Found<'_>,
    pod: &mut DebugPod,
    stop: &mut Stop,
    announcement: &str,
) -> Result<Exit> {
    let resizes_guaranteed = found.resizes_guaranteed().await;
    let (mut log, mut first) = start(&found.subject, pod, stop).await?;
    if let Some(Event::Header(header)) = first.first_mut() {
        (header.reach, header.resizes_guaranteed) = (found.flags.reach(), resizes_guaranteed);
    }

    let api = found.login.api.clone();
    let mut feed = Feed::start(Interest::TracedPods, move || Ok(api))?;
    let mut sink = Sink::new(&found.flags.results, false)?;
    console::say(wrap("", announcement).trim_end());

    let mut events = first;
    let mut give_up = None;
    let end = loop {
        let is_end = |event: &mut Event| matches!(event, Event::End { .. });
        let end = events.extract_if(.., is_end).last();
        events.extend(feed.exchange(&events));
        sink.take(std::mem::take(&mut events));
        if end.is_some() || sink.reader_left {
            break Ok(end);
        }
        tokio::select! {
            () = stop.requested() => {
                if give_up.is_some() {
                    break Err(anyhow!("stopped twice, so the capture ends early"));
                }
                sink.say("Stopping the debug pod. Ctrl-C again reports without its last records.");
                // A failure is tried again, and shown, at the end.
                if pod.delete().await.is_err() {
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
                Ok(None) => break Err(pod.why_cut(&log).await),
                Err(error) => break Err(error),
            },
        }
    };
    sink.take(feed.last().await);
    sink.finish(end.map(Vec::from_iter), log.flaws())
}

/// Returns once tracing is live, with the first events. The pod asks for as much CPU as the node
/// will still promise, as its request is its share when the node is busy.
async fn start(
    subject: &Subject,
    pod: &mut DebugPod,
    stop: &mut Stop,
) -> Result<(Log, Vec<Event>)> {
    let node = printable(&subject.node);
    for millicores in pod.requests_to_try(subject) {
        // Never cancelled, as the deletion could then overtake it.
        pod.create(subject, *millicores).await?;
        console::say(&format!("Starting pod {} on node {node}.", pod.label()));
        let opened = tokio::select! {
            () = stop.requested() => bail!(TOO_SOON),
            opened = open(pod) => opened?,
        };
        match opened {
            Some(opened) => return Ok(opened),
            None => pod.delete().await?,
        }
        console::say(&format!(
            "The node has under {millicores}m of CPU left to request. With less, the tracer may lose records while the node is busy."
        ));
    }
    bail!("node {node} admits no more pods\n`kubectl describe node` shows what it has left.")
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
