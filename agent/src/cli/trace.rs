//! `throttletrace --cgroup TARGET…`

use std::{path::PathBuf, time::Duration};

use anyhow::Result;

use super::{
    Exit,
    args::{Hooks, Node, Tracing},
    block_on, console,
    scope::time_is_up,
    sink::Sink,
    sources::Sources,
    stop::Stop,
};
use crate::{
    experiment::Experiment,
    kernel::{Choice, Wanted},
    node,
    session::{Due, Plan, Session, TICK},
};
use throttletrace_core::{capture::Flaws, render};

impl Node {
    pub fn host_root(&self) -> PathBuf {
        self.host_root
            .clone()
            .unwrap_or_else(node::default_host_root)
    }

    pub fn choice(&self) -> Choice {
        let hooks = match self.hooks {
            Hooks::Auto => Wanted::Auto,
            Hooks::Functions => Wanted::Functions,
            Hooks::Kprobes => Wanted::Kprobes,
            Hooks::Tracepoints => Wanted::Tracepoints,
        };
        let btf = self.btf.clone();
        Choice { hooks, btf }
    }
}

pub fn run(targets: &[String], duration: Option<Duration>, flags: &Tracing) -> Result<Exit> {
    let time_is_up = async || time_is_up(duration).await;
    block_on(async {
        let stop = Stop::listen()?;
        Ready::new(targets, flags)?
            .trace(stop, None, time_is_up)
            .await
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
        let sources = Sources::open(flags)?;
        let mut plan = Plan::new(targets, &flags.node.host_root())?;
        plan.request_ports.clone_from(&flags.requests.ports);
        flags.results.check()?;
        Ok(Self {
            flags,
            sources,
            plan,
        })
    }

    /// Traces until a signal comes, or `experiment` or `work` is done. Both start once it is live.
    pub async fn trace(
        self,
        mut stop: Stop,
        mut experiment: Option<Experiment>,
        work: impl AsyncFnOnce(),
    ) -> Result<Exit> {
        let Self {
            flags,
            mut sources,
            plan,
        } = self;
        let labels = Vec::from_iter(plan.targets.iter().map(|target| target.label.as_str()));
        let announcement = format!(
            "Tracing {}. {}",
            labels.join(", "),
            console::ctrl_c(experiment.is_some())
        );

        let (mut session, first) = Session::start(plan, flags.node.choice(), &flags.probe_paths)?;
        if experiment.is_some() {
            session.never_sample();
        }
        let mut sink = Sink::new(&flags.results, flags.for_plugin.is_some())?;
        sink.take(sources.join(first));
        let pace = session.pace(TICK)?;
        let keep_draining = async {
            // An error comes again in the first round.
            while pace
                .between_rounds()
                .await
                .is_ok_and(|due| session.attend(due).is_ok())
            {}
        };
        tokio::select! {
            events = sources.first() => sink.take(events),
            () = keep_draining => {}
        }
        sink.say(render::wrap("", &announcement).trim_end());

        let mut work = std::pin::pin!(work());
        let rounds = async {
            while !sink.reader_left
                && !session.is_target_gone()
                && !experiment.as_ref().is_some_and(Experiment::is_over)
            {
                let due = tokio::select! {
                    biased;
                    () = stop.requested() => break,
                    () = &mut work => break,
                    due = pace.next() => due?,
                };
                if due != Due::Round {
                    session.attend(due)?;
                    continue;
                }
                sink.take(sources.join(session.tick()?));
                let step = (experiment.as_mut())
                    .and_then(|it| it.advance(sink.analysis(), session.undecided_since()));
                if let Some(step) = step {
                    sink.take(vec![step]);
                }
            }
            anyhow::Ok(())
        };
        let traced = rounds.await;
        sink.take(experiment.map(Experiment::stop).unwrap_or_default());
        if session.is_target_gone() {
            sink.say("The target's cgroup has been removed, so tracing ends here.");
        }
        let last = match traced.and_then(|()| session.finish()) {
            Ok(events) => Ok(sources.finish(events).await),
            failed => failed,
        };
        sink.finish(last, &Flaws::default())
    }
}
