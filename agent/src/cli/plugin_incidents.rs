//! `kubectl throttletrace incidents [POD]`

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};

use super::{
    args::plugin::Incidents, console, exit::Exit, files::OutFile, incidents, runtime::block_on,
};
use crate::{
    captures::{Listing, Saved},
    cluster::plugin::{Kubectl, Recorder},
};
use throttletrace_core::escape::printable;

const NODES_AT_ONCE: usize = 8;

impl Incidents {
    /// As `Listing::keep` takes it.
    fn filter(&self) -> Option<String> {
        let pod = self
            .pod
            .as_deref()
            .map(|pod| pod.strip_prefix("pod/").unwrap_or(pod));
        match (&self.namespace, pod) {
            (Some(namespace), pod) if pod.is_none_or(|pod| !pod.contains('/')) => {
                Some(format!("{namespace}/{}", pod.unwrap_or_default()))
            }
            (_, pod) => pod.map(String::from),
        }
    }
}

pub fn run(flags: &Incidents) -> Result<Exit> {
    block_on(async {
        let cluster = &flags.cluster;
        console::reach(cluster.reach());
        let api = cluster.log_in().await?.api;
        let mut recorders = Recorder::all(&api, &flags.recorder_namespace).await?;
        if let Some(node) = &flags.node {
            recorders.retain(|recorder| recorder.node == *node);
            ensure!(
                !recorders.is_empty(),
                "there is no recorder on node {node}\n`kubectl get nodes` lists the nodes."
            );
        }
        let mut listing = list(&recorders, &flags.cluster.kubectl()).await;
        let all = listing.incidents.len();
        listing.keep(flags.since, flags.filter().as_deref());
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
            cluster.reach().plugin_flags()
        );
        let exit = incidents::show(&listing, all, flags.json, &next)?;
        Ok(if has_failed { Exit::Error } else { exit })
    })
}

/// A node that does not answer is named, and does not hide the others.
async fn list(recorders: &[Recorder], kubectl: &Kubectl) -> Listing {
    let mut all = Listing::default();
    let mut replies = stream::iter(recorders)
        .map(async |recorder| (&recorder.node, recorder.list(kubectl).await))
        .buffered(NODES_AT_ONCE);
    while let Some((node, reply)) = replies.next().await {
        match reply {
            Ok(listing) => all.incidents.extend(listing.incidents),
            Err(error) => all.unreadable.push(format!("node {node}: {error:#}")),
        }
    }
    all.sort();
    all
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
        recorder.fetch(&flags.cluster.kubectl(), name).await?,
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
