//! `throttletrace record --dir DIR`

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::{args::Record, console, exit::Exit, runtime::block_on, stop::Stop, watch};
use crate::{
    cluster::{Interest, api, complaint},
    kernel,
    monitor::Update,
    recorder::{
        Bounds, Herald, Notice, Outcome, Recorder, Saver, Sizer, Store, plugin_port, server,
    },
    session::{Session, idle::Idler},
};
use throttletrace_core::{
    escape::printable,
    event::Tick,
    render::{Exporter, count},
};

/// Much of a round's cost is waking up with cold caches, and no key press waits for one.
const PACE: Duration = Duration::from_millis(250);

pub fn run(flags: &Record) -> Result<Exit> {
    block_on(record(flags))
}

async fn record(flags: &Record) -> Result<Exit> {
    let scope = &flags.scope;
    let mut end = pin!(watch::end(
        Stop::listen()?,
        watch::time_is_up(scope.duration)
    ));
    let mut snapshots = signal(SignalKind::user_defined1()).context("cannot listen for signals")?;
    let (mut plan, sources) = watch::prepare(&scope.watch, &scope.targets, Interest::Node, None)?;
    (plan.gap, plan.idle_after) = (PACE, Some(flags.idle_after));
    let posts_to = match flags.events {
        true => Some(api::granted(scope.watch.kubeconfig.as_deref())?.context(
            "--events needs the API server\nGive --kubeconfig FILE, or run it in a pod that has a service account's token.",
        )?),
        false => None,
    };
    let bounds = Bounds {
        bytes: flags.max_size,
        age: flags.max_age,
    };
    let (store, exporter) = (
        Store::open(&flags.dir, bounds)?,
        Exporter::new(kernel::now()),
    );
    if let Some(address) = flags.listen {
        let address = server::start(address, exporter.clone())?;
        console::say(&format!("Serving http://{address}/metrics"));
    }
    if let Some(port) = flags.plugin_port {
        let address = plugin_port::start(port, exporter.clone(), flags.dir.clone())?;
        console::say(&format!("Answering the plugin on {address}"));
    }
    let is_read = flags.listen.is_some() || flags.plugin_port.is_some();
    let mut sizer = (is_read.then(|| Sizer::start(exporter.clone()))).transpose()?;
    let told = exporter.clone();
    let saver = Saver::start(store, move |outcome| tell(outcome, &told))?;
    let told = exporter.clone();
    let herald = posts_to.map(|config| Herald::start(config, move |it| note(it, &told)));
    let herald = herald.transpose()?;
    let [before_ns, after_ns] = [flags.before, flags.after].map(|it| it.as_nanos() as u64);
    let mut recorder = Recorder::new(saver, herald.as_ref(), before_ns, after_ns);

    let more = format!(
        "Incidents go to {}; SIGUSR1 saves one now.",
        flags.dir.display()
    );
    let (mut monitor, mut updates) = watch::monitor(plan, sources, &more)?;
    let mut has_complained = false;
    let traced = loop {
        count_tiers(&exporter, &monitor.rounds.session);
        count_in(&exporter, &updates, monitor.now());
        has_complained = has_complained || complain(&updates);
        (sizer.iter_mut()).for_each(|it| it.take(&updates, &recorder, monitor.now().at));
        recorder.take(&std::mem::take(&mut updates), &mut monitor)?;
        tokio::select! {
            biased;
            _ = snapshots.recv() => recorder.snapshot(monitor.now().at),
            next = monitor.next(&mut end) => match next {
                Ok(Some(next)) => updates = next,
                ended => break ended,
            },
        }
    };
    if monitor.rounds.session.is_target_gone() {
        console::say("The target's cgroup has been removed, so recording ends here.");
    }
    let unsaved = recorder.finish(&mut monitor);
    if let Some(herald) = herald {
        herald.finish().await;
    }
    let lost = exporter.metrics().warnings_lost;
    if lost > 0 {
        console::say(&format!("{} could not be posted.", count(lost, "Event")));
    }
    traced?;
    let unsaved = unsaved? as u64;
    ensure!(
        unsaved == 0,
        "{} could not be saved\nFree some space in {}.",
        count(unsaved, "incident"),
        flags.dir.display()
    );
    Ok(Exit::Done)
}

fn count_in(exporter: &Exporter, updates: &[Update], tick: &Tick) {
    let mut metrics = exporter.metrics();
    metrics.standings.advance(tick);
    for update in updates {
        metrics.containers.add(update.home, &update.findings);
        metrics.standings.add(update.home, &update.findings);
        if update.share.is_last {
            metrics.containers.depart(update.home, tick.at);
            metrics.standings.depart(update.home);
        }
    }
    metrics.containers.expire(tick.at);
    (metrics.lost_events, metrics.updated) = (tick.lost, kernel::now());
}

/// Also says why the idle tier cannot be had, whenever that changes.
fn count_tiers(exporter: &Exporter, session: &Session) {
    let obstacle = session.obstacle();
    let reason = obstacle.as_ref().map(|it| it.reason);
    exporter.metrics().tiers_ns = session.time_in_tiers().into();
    let before = std::mem::replace(&mut exporter.metrics().not_idle_because, reason);
    if let Some(why) = obstacle.filter(|it| reason != before && it.reason != Idler::NO_PROBER) {
        console::say(&printable(&format!(
            "Recording goes on without the idle tier, at more cost to other pods: {why}."
        )));
    }
}

/// Returns whether it had cause to.
fn complain(updates: &[Update]) -> bool {
    let mut events = updates.iter().flat_map(|update| &update.share.events);
    let why = events.find_map(complaint);
    why.inspect(|why| console::say(&format!("Recording goes on without the API server: {why}.")))
        .is_some()
}

fn note(notice: Notice, exporter: &Exporter) {
    match notice {
        Notice::Posted(on) => {
            exporter.metrics().warnings_posted += 1;
            console::say(&printable(&format!("Posted a Warning on {on}.")));
        }
        Notice::Lost => exporter.metrics().warnings_lost += 1,
        Notice::Hindered(why) => console::say(&printable(&format!(
            "An Event was not posted: {why}. Recording goes on, and this is said only once."
        ))),
    }
}

fn tell(outcome: Outcome, exporter: &Exporter) {
    match outcome {
        Outcome::Saved {
            path,
            answer,
            is_new,
        } => {
            exporter.metrics().incidents_saved += u64::from(is_new);
            let verb = if is_new { "Saved" } else { "Updated" };
            console::say(&printable(&format!("{verb} {}: {answer}", path.display())));
        }
        Outcome::Failed(error) => {
            exporter.metrics().save_errors += 1;
            let is_retried = error.is::<std::io::Error>();
            console::error(&error.context("an incident was not saved"));
            if is_retried {
                console::say("Recording goes on, and it will be tried again. Free some space.");
            }
        }
    }
}
