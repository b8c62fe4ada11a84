//! `kubectl throttletrace incidents [TARGET]`

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};

use super::{
    args::plugin::{Incidents, Recorders},
    console,
    exit::Exit,
    files::OutFile,
    incidents,
    runtime::block_on,
};
use crate::{
    captures::{Listing, Saved},
    cluster::plugin::Login,
    fleet::{Recorder, Wanted},
};
use throttletrace_core::{escape::printable, event::Incident};

/// For a node to read the headers of a full folder from a cold disk.
const PATIENCE: Duration = Duration::from_secs(30);

impl Recorders {
    pub async fn find(&self) -> Result<(Login, Vec<Recorder>)> {
        let cluster = &self.cluster;
        console::reach(cluster.reach());
        let login = cluster.log_in().await?;
        let tunnels = login.tunnels(cluster.kubeconfig.as_deref(), cluster.context.as_deref())?;
        let all = Recorder::all(&login.api, &tunnels, &self.recorder_namespace).await?;
        Ok((login, all))
    }
}

pub fn run(flags: &Incidents) -> Result<Exit> {
    block_on(async {
        let (login, mut recorders) = flags.recorders.find().await?;
        if let Some(node) = &flags.node {
            recorders.retain(|recorder| recorder.node == *node);
            ensure!(
                !recorders.is_empty(),
                "there is no recorder on node {node}\n`kubectl get nodes` lists the nodes."
            );
        }
        let (target, selector) = (flags.target.as_deref(), flags.selector.as_deref());
        let mut wanted = Wanted::new(&login, target, selector, flags.namespace.as_deref()).await?;
        if wanted.selector.is_some() {
            ensure!(
                !wanted.pods(&login.api).await?.is_empty(),
                "no running pod has those labels\nName the workload instead, as deploy/NAME; it need no longer exist."
            );
        }
        let is_wanted = |it: &Incident| {
            let [namespace, pod] =
                [&it.namespace, &it.pod].map(|it| it.as_deref().unwrap_or_default());
            target == Some(&it.cgroup) || wanted.has(namespace, pod, it.owner.as_ref())
        };
        let (listing, all) = list(&recorders, flags, is_wanted).await?;
        let Some(dir) = &flags.fetch else {
            return incidents::show(&listing, all, flags.json, "--fetch DIR copies them here.");
        };
        fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let mut has_failed = false;
        for saved in &listing.incidents {
            if let Err(error) = fetch(&recorders, saved, dir, flags).await {
                console::error(&error.context(format!("cannot fetch {}", saved.incident.file)));
                has_failed = true;
            }
        }
        let next = format!(
            "`kubectl throttletrace report {}{}` explains one.",
            dir.join("FILE").display(),
            flags.recorders.cluster.reach().plugin_flags()
        );
        let exit = incidents::show(&listing, all, flags.json, &next)?;
        Ok(if has_failed { Exit::Error } else { exit })
    })
}

/// A node that does not answer is named, and does not hide the others.
/// Also returns how many there were before the filters.
async fn list(
    recorders: &[Recorder],
    flags: &Incidents,
    is_wanted: impl Fn(&Incident) -> bool,
) -> Result<(Listing, usize)> {
    let ask = async |recorder: &Recorder| {
        let mut listing = recorder.list().await?;
        let all = listing.incidents.len();
        listing.keep(flags.since, None);
        listing.incidents.retain(|it| is_wanted(&it.incident));
        Ok((listing, all))
    };
    let (mut whole, mut all) = (Listing::default(), 0);
    for (node, reply) in Recorder::ask_all(recorders, PATIENCE, ask).await? {
        let unreadable = match reply {
            Ok((listing, count)) => {
                all += count;
                whole.incidents.extend(listing.incidents);
                listing.unreadable
            }
            Err(why) => vec![why],
        };
        (whole.unreadable).extend(unreadable.iter().map(|why| format!("node {node}: {why}")));
    }
    whole.sort();
    Ok((whole, all))
}

async fn fetch(recorders: &[Recorder], saved: &Saved, dir: &Path, flags: &Incidents) -> Result<()> {
    let name = &saved.incident.file;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    ensure!(
        name.chars().all(is_plain) && !name.starts_with('.'),
        "its name is not a plain one"
    );
    let mut on_node = recorders
        .iter()
        .filter(|it| Some(&it.node) == saved.node.as_ref());
    let recorder = on_node.next().context("its node has no recorder")?;
    let (path, text) = (
        // It comes unpacked.
        dir.join(name.strip_suffix(".gz").unwrap_or(name)),
        recorder.fetch(name).await?,
    );
    if fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let file = OutFile {
        flag: "--fetch",
        path: &path,
        force: flags.force,
    };
    file.write(&text)?;
    console::say(&printable(&format!("Wrote {}.", path.display())));
    Ok(())
}
