//! `kubectl throttletrace TARGET` and `kubectl throttletrace try TARGET`

mod fan_out;
mod gather;
mod visit;

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use self::fan_out::Wanted;
use super::{
    args::{
        Trying,
        plugin::{Cluster, Visit},
    },
    console,
    exit::Exit,
    runtime::block_on,
};
use crate::{
    captures::by_node,
    cluster::{
        plugin::{
            DebugPod, Kubectl, Login, Selection, Settings, Subject, Target, Work, first_pods,
            log_in, offer_namespace,
        },
        resizable::Resizable,
        rivals,
    },
};
use throttletrace_core::{escape::printable, event::Plan, render};

/// For the debug pod of `try` to get ready, and to put the limit back.
const TRY_MARGIN: Duration = Duration::from_secs(120);

/// What was asked for, and the cluster that it was asked of.
struct Context<'a> {
    flags: &'a Visit,
    login: Login,
}

pub fn run(flags: &Visit, duration: Duration, max_nodes: usize) -> Result<Exit> {
    block_on(async {
        let context = Context::new(flags).await?;
        let (api, container) = (&context.login.api, flags.container.as_deref());
        let wanted = match context.target().await? {
            Target::Pod { namespace, name } => {
                flags.results.check()?;
                Wanted::Pod(Box::new(
                    Subject::find(api, &namespace, &name, container).await?,
                ))
            }
            Target::Pods(selection) => {
                let (capture, force) =
                    (flags.results.capture.as_deref(), flags.results.output.force);
                flags.results.output.check(capture)?;
                capture.map_or(Ok(()), |folder| by_node::check(folder, force))?;
                let pods = first_pods(api, &selection, container, max_nodes).await?;
                Wanted::Pods(selection, pods, max_nodes)
            }
        };
        let work = Work {
            duration,
            experiment: None,
        };
        offer_namespace(&context.login, &flags.debug_namespace, &flags.reach()).await?;
        fan_out::run(&context, wanted, work).await
    })
}

/// The whole experiment runs in the debug pod, so that it ends well if the laptop is lost.
pub fn try_limit(flags: &Visit, trying: &Trying) -> Result<Exit> {
    block_on(async {
        flags.results.check()?;
        let context = Context::new(flags).await?;
        let (mut subject, mut how) = context.one_pod().await?;
        let container = Resizable::of(&subject.pod, flags.container.as_deref())?;
        subject.target = container.label();
        let (Login { api, cluster, .. }, pod) = (&context.login, &subject.pod);
        let plan = Plan {
            label: printable(&container.label()),
            millicores: container.millicores,
            up_to: Plan::highest(container.millicores, trying.up_to).map_err(anyhow::Error::msg)?,
            phase_ns: trying.phase_ns(),
            goal: trying.goal,
            ..Plan::default()
        };
        container.check_the_right(api).await?;
        how.extend([
            container.how(cluster),
            "It stops lower if the node has less CPU free.".into(),
        ]);
        let resizes_guaranteed = rivals::resizes_guaranteed(api, pod).await;
        how.extend(rivals::check(api, pod, &container, resizes_guaranteed).await?);
        container.rehearse(api, pod, plan.up_to).await?;
        let shown = render::experiment::plan(&plan, &how, &[container.by_hand(&flags.reach())]);
        let work = Work {
            duration: Duration::from_nanos(plan.longest_ns()) + TRY_MARGIN,
            experiment: Some(plan),
        };
        if !trying.dry_run {
            offer_namespace(&context.login, &flags.debug_namespace, &flags.reach()).await?;
        }
        context.debug_pod(work.clone()).rehearse(&subject).await?;
        match trying.ask(&shown)? {
            true => fan_out::run(&context, Wanted::Pod(Box::new(subject)), work).await,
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

impl<'a> Context<'a> {
    async fn new(flags: &'a Visit) -> Result<Self> {
        console::reach(flags.reach());
        (flags.results).spare_kubeconfig(flags.cluster.kubeconfig.as_deref())?;
        let login = flags.cluster.log_in().await?;
        Ok(Self { flags, login })
    }

    async fn target(&self) -> Result<Target> {
        let (Login { api, namespace, .. }, flag) = (&self.login, self.flags.namespace.as_deref());
        match &self.flags.selector {
            Some(selector) => {
                Selection::by_labels(flag.unwrap_or(namespace), selector).map(Target::Pods)
            }
            None => {
                Target::find(
                    api,
                    self.flags.target.as_deref().unwrap_or_default(),
                    flag,
                    namespace,
                )
                .await
            }
        }
    }

    /// The pod that was named, or the worst of several with a sentence that says so.
    async fn one_pod(&self) -> Result<(Subject, Vec<String>)> {
        let (api, container) = (&self.login.api, self.flags.container.as_deref());
        let selection = match self.target().await? {
            Target::Pods(selection) => selection,
            Target::Pod { namespace, name } => {
                return Ok((
                    Subject::find(api, &namespace, &name, container).await?,
                    Vec::new(),
                ));
            }
        };
        // With room for no node, they are always ranked.
        let pods = first_pods(api, &selection, container, 0).await?;
        let why = (pods.len() > 1).then(|| {
            printable(&format!(
                "That pod is the worst of the {} of {}, by its restarts and failed probes. The others stay as they are.",
                pods.len(),
                selection.label
            ))
        });
        let worst = pods.into_iter().next().unwrap_or_default();
        Ok((Subject::of(worst, container)?, Vec::from_iter(why)))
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
}
