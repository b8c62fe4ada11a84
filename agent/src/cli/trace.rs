//! `throttletrace --cgroup TARGET…`

use std::{path::PathBuf, time::Duration};

use anyhow::Result;

use super::{
    Exit,
    args::{Hooks, Node, Tracing},
    block_on,
    scope::time_is_up,
    sink::Sink,
    sources::Sources,
    stop::Stop,
};
use crate::{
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
    block_on(async { trace(targets, flags, Stop::listen()?, time_is_up).await })
}

/// Traces until a signal comes or `work`, which starts once tracing is live, is done.
pub async fn trace(
    targets: &[String],
    flags: &Tracing,
    mut stop: Stop,
    work: impl AsyncFnOnce(),
) -> Result<Exit> {
    let mut sources = Sources::open(flags)?;
    let mut plan = Plan::new(targets, &flags.node.host_root())?;
    plan.request_ports.clone_from(&flags.requests.ports);
    flags.results.check()?;
    let labels: Vec<&str> = plan
        .targets
        .iter()
        .map(|target| target.label.as_str())
        .collect();
    let announcement = format!(
        "Tracing {}. Ctrl-C stops and prints the report.",
        labels.join(", ")
    );

    let (mut session, first) = Session::start(plan, flags.node.choice(), &flags.probe_paths)?;
    let mut sink = Sink::new(&flags.results, flags.for_plugin.is_some())?;
    sink.take(sources.join(first));
    let pace = session.pace(TICK)?;
    let keep_draining = async {
        while pace.alarm().await.is_ok() {
            session.drain();
        }
    };
    tokio::select! {
        events = sources.first() => sink.take(events),
        () = keep_draining => {}
    }
    sink.say(render::wrap("", &announcement).trim_end());

    let mut work = std::pin::pin!(work());
    while !sink.reader_left && !session.is_target_gone() {
        let due = tokio::select! {
            biased;
            () = stop.requested() => break,
            () = &mut work => break,
            due = pace.next() => due,
        };
        match due {
            Ok(Due::Drain) => session.drain(),
            Ok(Due::Round) => match session.tick() {
                Ok(events) => sink.take(sources.join(events)),
                Err(error) => return sink.finish(Err(error), &Flaws::default()),
            },
            Err(error) => return sink.finish(Err(error.into()), &Flaws::default()),
        }
    }
    if session.is_target_gone() {
        sink.say("The target's cgroup has been removed, so tracing ends here.");
    }
    let last = match session.finish() {
        Ok(events) => Ok(sources.finish(events).await),
        failed => failed,
    };
    sink.finish(last, &Flaws::default())
}
