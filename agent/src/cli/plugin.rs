//! `kubectl throttletrace POD`

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Exit, block_on, console, plugin_args::PluginArguments, sink::Sink, stop::Stop};
use crate::cluster::{
    Feed,
    api::{self, Api},
    plugin::{DebugPod, Log, Settings, Subject, failed},
};
use throttletrace_core::{escape::printable, event::Event, render::wrap};

/// PodEvent is saved even while the log is silent.
const FEED_CHECK: Duration = Duration::from_millis(500);
const TOO_SOON: &str = "stopped before tracing began, so there is no report";

pub fn run(flags: &PluginArguments) -> Result<Exit> {
    flags.results.check()?;
    let config = api::kubeconfig(flags.kubeconfig.as_deref(), flags.context.as_deref())?;
    let (namespace, name) = flags.namespace_and_pod(&config.default_namespace)?;
    let hooks = flags.hooks.to_possible_value().unwrap_or_default();
    let settings = Settings {
        namespace: flags.debug_namespace.clone(),
        image: flags.image.clone(),
        duration: flags.duration,
        privileged: flags.privileged,
        hooks: hooks.get_name().into(),
    };
    block_on(async {
        let api = Api::new(config).map_err(|fault| failed("log in", &fault))?;
        let subject = Subject::find(&api, &namespace, &name, flags.container.as_deref()).await?;
        // From here on a signal must not end the process before the pod is deleted.
        let mut stop = Stop::listen()?;
        let mut pod = DebugPod::new(api.clone(), settings);
        let traced = trace(api, &subject, &mut pod, &mut stop, flags).await;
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
    flags: &PluginArguments,
) -> Result<Exit> {
    // Never cancelled, as the deletion could then overtake it.
    pod.create(subject).await?;
    let node = printable(&subject.node);
    console::say(&format!("Starting pod {} on node {node}.", pod.label()));
    let (mut log, first) = tokio::select! {
        () = stop.requested() => bail!(TOO_SOON),
        opened = open(pod) => opened?,
    };

    let mut feed = Feed::start(move || Ok(api))?;
    let mut sink = Sink::new(&flags.results, false)?;
    let announcement = format!(
        "Tracing {} for up to {}. Ctrl-C stops and prints the report.",
        printable(&subject.target),
        humantime::format_duration(flags.duration)
    );
    console::say(wrap("", &announcement).trim_end());

    let mut events = first;
    let mut give_up = None;
    let end = loop {
        let is_end = |event: &mut Event| matches!(event, Event::End { .. });
        let end = events.extract_if(.., is_end).last();
        feed.observe(&events);
        events.extend(feed.take());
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
    sink.finish(end.map(Vec::from_iter), &log.flaws)
}

/// Returns once tracing is live, with the first events.
async fn open(pod: &DebugPod) -> Result<(Log, Vec<Event>)> {
    let mut log = pod.follow().await?;
    match log.next().await? {
        Some(first) => Ok((log, first)),
        None => Err(pod.why_cut(&log).await),
    }
}
