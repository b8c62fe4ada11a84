//! Runs a debug pod on each node at once, until the trace is over and all are deleted.

use std::{cell::RefCell, pin::pin, time::Duration};

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, stream::FuturesUnordered};
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    Context,
    gather::Gathering,
    visit::{Outcome, Visit, Wish},
};
use crate::{
    cli::{console, exit::Exit, sink::Sink, stop::Stop},
    cluster::plugin::{Order, Roster, Selection, Subject, Work, listings},
};
use throttletrace_core::{escape::printable, render::some_of};

/// Each tracer ends by itself. Those that began late are stopped this long after the others.
const OVERTIME: Duration = Duration::from_secs(2);
const CLOCK_CHECK: Duration = Duration::from_millis(250);

pub enum Wanted {
    Pod(Box<Subject>),
    /// With its pods as they are now, and the most nodes to trace at once.
    Pods(Selection, Vec<Value>, usize),
}

/// One error for all nodes, as they mostly fail alike.
fn summed_up(failures: Vec<(String, anyhow::Error)>) -> Result<()> {
    let nodes = some_of(failures.iter().map(|it| it.0.clone()));
    match &failures[..] {
        [] => Ok(()),
        [(_, error)] => Err(anyhow!("on node {nodes}: {error:#}")),
        [(first, error), ..] => Err(anyhow!(
            "tracing failed on the nodes {nodes}; on {first}: {error:#}"
        )),
    }
}

pub async fn run(context: &Context<'_>, wanted: Wanted, work: Work) -> Result<Exit> {
    let container = context.flags.container.as_deref();
    let (label, mut orders, roster, followed) = match wanted {
        Wanted::Pod(subject) => (
            subject.target.clone(),
            vec![Order::Start(subject)],
            None,
            None,
        ),
        Wanted::Pods(selection, pods, max_nodes) => {
            let mut roster = Roster::new(&selection, container, max_nodes);
            let orders = roster.update(&pods);
            (
                selection.label.clone(),
                orders,
                Some(roster),
                Some((selection, max_nodes)),
            )
        }
    };
    let announcement = [
        format!("Tracing {}", printable(&label)),
        format!(
            "for up to {}. {}",
            humantime::format_duration(work.duration),
            console::ctrl_c(work.experiment.is_some())
        ),
    ];
    let sink = Sink::new(&context.flags.results, false);
    let gathering = RefCell::new(Gathering::new(sink, roster, announcement));
    let later = followed.iter();
    let later =
        later.map(|(selection, max_nodes)| listings(&context.login.api, selection, *max_nodes));
    let mut later = pin!(futures_util::stream::iter(later).flatten());

    // From here on a signal must not end the process before every pod is deleted.
    let mut stop = Stop::listen()?;
    let (mut visits, mut wishes) = (FuturesUnordered::new(), Vec::<watch::Sender<Wish>>::new());
    let (mut wish, mut failures, mut has_litter) = (Wish::Trace, Vec::new(), false);
    let tell = |visit: &watch::Sender<Wish>, wish: Wish| {
        visit.send_if_modified(|old| wish > std::mem::replace(old, wish.max(*old)));
    };
    loop {
        for order in orders.drain(..) {
            match order {
                Order::Stop(number) => wishes
                    .get(number)
                    .into_iter()
                    .for_each(|it| tell(it, Wish::Stop)),
                Order::Start(subject) => {
                    let (sender, wish) = watch::channel(Wish::Trace);
                    let visit = Visit {
                        number: wishes.len(),
                        subject: *subject,
                        pod: context.debug_pod(work.clone()),
                        wish,
                        context,
                        gathering: &gathering,
                    };
                    gathering.borrow_mut().starting.insert(visit.number);
                    visits.push(visit.run());
                    wishes.push(sender);
                }
            }
        }
        tokio::select! {
            ended = visits.next() => {
                let Some(Outcome { number, node, traced, deleted }) = ended else { break };
                let mut gathering = gathering.borrow_mut();
                gathering.starting.remove(&number);
                gathering.roster.iter_mut().for_each(|it| it.end(number, traced.is_err()));
                if let Err(error) = traced {
                    if followed.is_some() && !visits.is_empty() {
                        let why = error.to_string();
                        let why = why.lines().next().unwrap_or_default();
                        gathering.sink.say(&printable(&format!("Going on without node {node}: {why}.")));
                    }
                    failures.push((node, error));
                }
                if let Err(error) = deleted {
                    console::error(&error);
                    has_litter = true;
                }
            }
            () = stop.requested() => {
                let gathering = gathering.borrow();
                if wish == Wish::Trace && gathering.has_begun() {
                    let pods = if visits.len() > 1 { "pods" } else { "pod" };
                    gathering.sink.say(&format!("Stopping the debug {pods}. Ctrl-C again reports without the last records."));
                }
                wish = if wish == Wish::Trace { Wish::Stop } else { Wish::Abandon };
            }
            Some(pods) = later.next(), if wish == Wish::Trace => {
                if let Some(roster) = &mut gathering.borrow_mut().roster {
                    roster.is_stale = pods.is_err();
                    orders = pods.map(|pods| roster.update(&pods)).unwrap_or_default();
                }
            }
            () = sleep(CLOCK_CHECK), if followed.is_some() => {}
        }
        let mut gathering = gathering.borrow_mut();
        gathering.announce();
        let is_over = |at: Instant| at.elapsed() > work.duration + OVERTIME;
        if followed.is_some() && gathering.announced.is_some_and(is_over) && orders.is_empty() {
            wish = wish.max(Wish::Stop);
        }
        wishes.iter().for_each(|it| tell(it, wish));
    }
    drop(visits);
    let traced = match followed {
        Some(_) => summed_up(failures),
        None => failures.pop().map_or(Ok(()), |(_, error)| Err(error)),
    };
    let exit = gathering.into_inner().report(traced)?;
    Ok(if has_litter { Exit::Error } else { exit })
}
