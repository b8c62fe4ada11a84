//! `throttletrace try --cgroup TARGET`, and the guard that it starts.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::{args::Try, console, exit::Exit, runtime::block_on, stop::Stop, trace::Ready};
use crate::experiment::{Experiment, Setup, Wish, guard};
use throttletrace_core::{event::Left, render};

pub fn run(flags: &Try) -> Result<Exit> {
    let Try {
        trying, tracing, ..
    } = flags;
    let mut ready = Ready::new(std::slice::from_ref(&flags.target), tracing)?;
    let wish = Wish {
        up_to: trying.up_to,
        phase_ns: trying.phase_ns(),
        goal: trying.goal,
        resizes: tracing.for_plugin.is_some() || tracing.watch.kubeconfig.is_some(),
        kubeconfig: tracing.watch.kubeconfig.as_deref(),
    };
    let setup = Setup::new(&mut ready.plan, &wish)?;
    match &tracing.for_plugin {
        None => {
            let by_hand = setup.by_hand(&ready.plan.reach);
            if !trying.ask(&render::experiment::plan(&setup.plan, &setup.how, &by_hand))? {
                return Ok(Exit::Done);
            }
        }
        // The plugin has asked, about the limit that it saw.
        Some(spec) => ensure!(
            (spec.containers.iter()).any(|it| Some(&it.name) == setup.plan.container.as_ref()
                && it.cpu_limit_millicores == Some(setup.plan.millicores)),
            "the limit has changed since the plan was shown, so nothing was changed\nRun it again."
        ),
    }
    let experiment = Experiment::start(setup, flags.guard.as_deref())?;
    block_on(async {
        let mut stop = Stop::listen()?;
        ready.trace(Some(experiment), stop.requested()).await
    })
}

pub fn undo(pipe: Option<&Path>) -> Result<Exit> {
    let journals = guard::listen(pipe)?;
    // Its handlers stay for good. The signal that ends an experiment must not end its guard.
    block_on(async { Stop::listen().map(drop) })?;
    match guard::keep(journals)? {
        Some(Left::Raised(why)) => bail!("the limit is still raised: {why}"),
        Some(Left::AsItWas) => {
            console::say("`try` was killed or stuck. The limit is back as it was.")
        }
        _ => {}
    }
    pipe.map_or(Ok(()), std::fs::remove_file)?;
    Ok(Exit::Done)
}
