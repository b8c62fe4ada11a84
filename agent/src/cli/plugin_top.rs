//! `kubectl throttletrace top [TARGET]`

use anyhow::Result;

use super::{args::plugin::Top, console, exit::Exit, output, runtime::block_on};
use crate::fleet::{Recorder, Wanted};
use throttletrace_core::{
    analysis::pods::{fleet::Fleet, standing::Seen},
    escape::printable,
    render,
};

pub fn run(flags: &Top) -> Result<Exit> {
    let fleet = block_on(survey(flags))?;
    let text = match flags.json {
        true => render::json::pretty(&fleet)?,
        false => render::fleet(&fleet, &flags.recorders.cluster.reach().plugin_flags()),
    };
    output::print(anstream::stdout(), &text)?;
    for it in &fleet.unanswered {
        console::say(&printable(&format!(
            "error: node {} did not answer: {}",
            it.node, it.why
        )));
    }
    Ok(match fleet.unanswered.is_empty() {
        true => Exit::Done,
        false => Exit::Error,
    })
}

async fn survey(flags: &Top) -> Result<Fleet> {
    let (login, recorders) = flags.recorders.find().await?;
    let usual = flags.namespace.as_deref().unwrap_or(&login.namespace);
    let usual = Some(usual).filter(|_| !flags.all_namespaces);
    let (target, selector) = (flags.target.as_deref(), flags.selector.as_deref());
    let mut wanted = Wanted::new(&login, target, selector, usual).await?;
    let namespace = wanted.namespace.clone();
    let ask = async |it: &Recorder| it.standings(namespace.as_deref()).await;
    let (pods, replies) = tokio::try_join!(
        wanted.pods(&login.api),
        Recorder::ask_all(&recorders, flags.timeout, ask)
    )?;
    // What runs outside Kubernetes, or has no name, is no workload.
    let is_wanted = |Seen { name, owner, .. }: &Seen| {
        !name.namespace.is_empty() && wanted.has(&name.namespace, &name.pod, owner.as_ref())
    };
    let narrowed = target.or(selector).is_some();
    Ok(Fleet::of(
        &pods,
        narrowed,
        replies.into_iter().collect(),
        is_wanted,
    ))
}
