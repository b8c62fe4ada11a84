//! `throttletrace --cgroup TARGET…`

use std::{pin::pin, time::Duration};

use anyhow::Result;

use super::{args::Tracing, console, exit::Exit, runtime::block_on, sink::Sink, stop::Stop, watch};
use crate::{
    cluster::{Interest, Sources},
    experiment::Experiment,
    session::{Plan, Session},
};

pub fn run(targets: &[String], duration: Option<Duration>, flags: &Tracing) -> Result<Exit> {
    block_on(async {
        let end = watch::end(Stop::listen()?, watch::time_is_up(duration));
        Ready::new(targets, flags)?.trace(None, end).await
    })
}

/// A trace that has been checked as far as it can be without loading anything.
pub struct Ready<'a> {
    flags: &'a Tracing,
    sources: Sources,
    pub plan: Plan,
}

impl<'a> Ready<'a> {
    pub fn new(targets: &[String], flags: &'a Tracing) -> Result<Self> {
        let Tracing { results, watch, .. } = flags;
        let btf = watch
            .node
            .btf
            .as_deref()
            .map(|it| ("the file of --btf", it));
        results.spare(watch.specs.inputs().chain(btf))?;
        results.spare_kubeconfig(watch.kubeconfig.as_deref())?;
        let plugins_spec = flags.for_plugin.clone();
        let (mut plan, sources) =
            watch::prepare(watch, targets, Interest::TracedPods, plugins_spec)?;
        plan.request_ports.clone_from(&flags.requests.ports);
        plan.reach.kubeconfig = (watch.kubeconfig.as_ref()).map(|it| it.to_string_lossy().into());
        console::reach(plan.reach.clone());
        results.check()?;
        Ok(Self {
            flags,
            sources,
            plan,
        })
    }

    /// Traces until `experiment` is over or `end` comes. Both start once tracing is live.
    pub async fn trace(
        self,
        mut experiment: Option<Experiment>,
        end: impl Future<Output = ()>,
    ) -> Result<Exit> {
        let Self {
            flags,
            mut sources,
            plan,
        } = self;
        let announcement = watch::announcement(&plan, console::ctrl_c(experiment.is_some()));
        let (mut session, first) = Session::start(plan)?;
        if experiment.is_some() {
            session.never_sample();
        }
        let mut sink = Sink::new(&flags.results, flags.for_plugin.is_some());
        sink.open(flags.results.capture.as_deref())?;
        sink.take(sources.join(first));
        sink.take(session.during(sources.first()).await);
        sink.say(&announcement);

        let mut end = pin!(end);
        let rounds = async {
            while !sink.reader_left
                && !experiment.as_ref().is_some_and(Experiment::is_over)
                && session.until_round(&mut end).await?
            {
                sink.take(sources.join(session.tick()?));
                let step = (experiment.as_mut())
                    .and_then(|it| it.advance(sink.analysis()?, session.undecided_since()));
                if let Some(step) = step {
                    sink.take(vec![step]);
                }
            }
            anyhow::Ok(())
        };
        let traced = rounds.await;
        sink.take(experiment.map(Experiment::stop).unwrap_or_default());
        if session.is_target_gone() {
            sink.say(watch::TARGET_GONE);
        }
        let last = match traced.and_then(|()| session.finish()) {
            Ok(events) => Ok(sources.finish(events).await),
            failed => failed,
        };
        let traced = last.map(|events| sink.take(events));
        sink.finish(traced)
    }
}
