//! The flags that `top` and `record` share, and the tracing that they start.

use std::time::Duration;

use anyhow::Result;

use super::{console, node_args::Scope};
use crate::{
    cluster::{NodePoller, StaticPods, api, spec},
    monitor::{ClusterSources, Monitor, Update},
    session::{Plan, Rounds},
};
use throttletrace_core::render::wrap;

impl Scope {
    /// Checks all that it can without loading anything.
    pub fn plan(&self) -> Result<(Plan, ClusterSources)> {
        let host_root = self.node.host_root();
        let given = spec::events(&self.specs.files)?;
        let config = api::granted(self.kubeconfig.as_deref())?;
        let plan = Plan::new(&self.targets, &host_root)?;
        let sources = ClusterSources {
            given,
            static_pods: StaticPods::new(&host_root),
            poller: config.map(NodePoller::start).transpose()?,
        };
        Ok((plan, sources))
    }

    /// Says that tracing is live, and then `more`. `pace` is the time between two rounds.
    pub fn start(
        &self,
        (plan, sources): (Plan, ClusterSources),
        pace: Duration,
        more: &str,
    ) -> Result<(Monitor, Vec<Update>)> {
        let labels = Vec::from_iter(plan.targets.iter().map(|target| target.label.as_str()));
        let announcement = format!("Tracing {}. {more}", labels.join(", "));
        let (rounds, first) = Rounds::start(plan, self.node.choice(), &self.probe_paths)?;
        if let Some(error) = rounds.handicap() {
            console::say(&format!(
                "Cgroups are scanned each second, as inotify failed: {error}. Raising fs.inotify.max_user_instances or max_user_watches saves CPU."
            ));
        }
        let mut monitor = Monitor::new(rounds, sources, pace)?;
        let updates = monitor.take(first);
        console::say(wrap("", &announcement).trim_end());
        Ok((monitor, updates))
    }
}

/// Never ends without a `duration`.
pub async fn time_is_up(duration: Option<Duration>) {
    match duration {
        Some(duration) => tokio::time::sleep(duration).await,
        None => std::future::pending().await,
    }
}
