//! How every command that traces begins and ends.

use std::time::Duration;

use anyhow::Result;

use super::{args::Watch, console, stop::Stop};
use crate::{
    cluster::{
        Feed, Interest, Sources,
        api::{self, Api},
        spec,
    },
    monitor::{Monitor, Update},
    node::replicas::Replicas,
    session::{Plan, Rounds},
};
use throttletrace_core::{
    event::{Event, Spec},
    render::wrap,
};

pub const TARGET_GONE: &str = "The target's cgroup has been removed, so tracing ends here.";

/// Checks all that it can without loading anything. An API server that is down or forbids is only
/// noted in the stream. With `plugins_spec` none is asked, as the plugin asks for itself.
pub fn prepare(
    flags: &Watch,
    targets: &[String],
    interest: Interest,
    plugins_spec: Option<Box<Spec>>,
) -> Result<(Plan, Sources)> {
    let followed = flags.follow.iter().map(|it| Replicas::labelled(it));
    let followed = followed.collect::<Result<_>>()?;
    let host_root = flags.node.host_root();
    let mut given = spec::events(&flags.specs.files)?;
    let config = api::granted(flags.kubeconfig.as_deref())?.filter(|_| plugins_spec.is_none());
    given.extend(plugins_spec.map(Event::Spec));
    let mut plan = Plan::new(targets, followed, &host_root, flags.node.choice())?;
    plan.probe_paths.clone_from(&flags.probe_paths);
    let feed = config.map(|config| Feed::start(interest, move || Api::new(config)));
    Ok((plan, Sources::new(given, &host_root, feed.transpose()?)))
}

/// What is said once tracing is live.
pub fn announcement(plan: &Plan, more: &str) -> String {
    let text = format!("Tracing {}. {more}", plan.labels().join(", "));
    wrap("", &text).trim_end().into()
}

/// Starts to follow many pods, and says so, and then `more`.
pub fn monitor(plan: Plan, sources: Sources, more: &str) -> Result<(Monitor, Vec<Update>)> {
    let announcement = announcement(&plan, more);
    let (rounds, first) = Rounds::start(plan)?;
    if let Some(error) = rounds.handicap() {
        console::say(&format!(
            "Cgroups are scanned each second, as inotify failed: {error}. Raising fs.inotify.max_user_instances or max_user_watches saves CPU."
        ));
    }
    let mut monitor = Monitor::new(rounds, sources);
    let updates = monitor.take(first);
    console::say(&announcement);
    Ok((monitor, updates))
}

/// Ends at a signal, or when `work` is done.
pub async fn end(mut stop: Stop, work: impl Future<Output = ()>) {
    tokio::select! {
        () = stop.requested() => {}
        () = work => {}
    }
}

/// Never ends without a `duration`.
pub async fn time_is_up(duration: Option<Duration>) {
    match duration {
        Some(duration) => tokio::time::sleep(duration).await,
        None => std::future::pending().await,
    }
}
