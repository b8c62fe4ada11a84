//! `kubectl throttletrace POD` and `kubectl throttletrace try POD`

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    args::{Results, Trying, plugin::Reach},
    console,
    exit::Exit,
    runtime::block_on,
    sink::Sink,
    stop::Stop,
};
use crate::cluster::{
    Feed, Interest,
    api::Api,
    plugin::{DebugPod, Kubectl, Log, Settings, Subject, Work, log_in},
    resizable::Resizable,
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

pub fn run(flags: &Reach, duration: Duration) -> Result<Exit> {
    in_debug_pod(flags, |_| {
        Ok(Work {
            duration,
            experiment: None,
        })
    })
}

/// The whole experiment runs in the debug pod, so that it ends well if the laptop is lost.
pub fn try_limit(flags: &Reach, trying: &Trying) -> Result<Exit> {
    in_debug_pod(flags, |subject| {
        let container = Resizable::of(&subject.pod, flags.container.as_deref())?;
        subject.target = container.label();
        let plan = Plan {
            label: printable(&subject.target),
            millicores: container.millicores,
            up_to: Plan::highest(container.millicores, trying.up_to).map_err(anyhow::Error::msg)?,
            phase_ns: trying.phase_ns(),
            goal: trying.goal,
            ..Plan::default()
        };
        let how = [
            container.how(),
            "It stops lower if the node has less CPU free.".into(),
        ];
        trying.ask(&render::experiment::plan(
            &plan,
            &how,
            &[container.by_hand()],
        ))?;
        Ok(Work {
            duration: Duration::from_nanos(plan.longest_ns()) + TRY_MARGIN,
            experiment: Some(plan),
        })
    })
}

fn in_debug_pod(flags: &Reach, settle: impl FnOnce(&mut Subject) -> Result<Work>) -> Result<Exit> {
    (flags.results).spare_kubeconfig(flags.kubeconfig.as_deref())?;
    flags.results.check()?;
    let (kubeconfig, context) = (flags.kubeconfig.as_deref(), flags.context.as_deref());
    let hooks = flags.hooks.to_possible_value().unwrap_or_default();
    block_on(async {
        let (api, default_namespace) = log_in(kubeconfig, context).await?;
        let (namespace, name) = flags.namespace_and_pod(&default_namespace)?;
        let mut subject =
            Subject::find(&api, &namespace, &name, flags.container.as_deref()).await?;
        let work = settle(&mut subject)?;
        let announcement = format!(
            "Tracing {} for up to {}. {}",
            printable(&subject.target),
            humantime::format_duration(work.duration),
            console::ctrl_c(work.experiment.is_some())
        );
        let settings = Settings {
            namespace: flags.debug_namespace.clone(),
            image: flags.image.clone(),
            privileged: flags.privileged,
            hooks: hooks.get_name().into(),
            request_ports: flags.requests.ports.clone(),
            work,
        };
        // From here on a signal must not end the process before the pod is deleted.
        let mut stop = Stop::listen()?;
        let mut pod = DebugPod::new(api.clone(), Kubectl::new(kubeconfig, context), settings);
        let traced = trace(
            api,
            &subject,
            &mut pod,
            &mut stop,
            &flags.results,
            &announcement,
        )
        .await;
        match pod.delete().await {
            Ok(()) => traced,
            Err(error) => {
                console::error(&error);
                traced.map(|_| Exit::Error)
            }
        }
    })
}

async fn trace(
    api: Api,
    subject: &Subject,
    pod: &mut DebugPod,
    stop: &mut Stop,
    results: &Results,
    announcement: &str,
) -> Result<Exit> {
    let (mut log, first) = start(subject, pod, stop).await?;

    let mut feed = Feed::start(Interest::TracedPods, move || Ok(api))?;
    let mut sink = Sink::new(results, false)?;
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
