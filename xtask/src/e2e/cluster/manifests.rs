//! Every manifest in `deploy/` passes a server-side dry run, with no warning.

use std::path::Path;

use anyhow::{Result, ensure};

use super::Evidence;
use super::output::Recorded;
use crate::e2e::Checks;
use crate::workspace::Workspace;
use crate::{chart, files};

/// Their paths within `deploy/`.
pub fn all(workspace: &Workspace) -> Result<Vec<String>> {
    let deploy = workspace.root.join("deploy");
    let mut found = below(&deploy, &deploy)?;
    // The chart is there as it renders. The guest has no Prometheus Operator to know its kinds.
    found.retain(|path| !path.starts_with("chart/") && !chart::MONITORING.ends_with(path));
    ensure!(!found.is_empty(), "{} has no manifests", deploy.display());
    Ok(found)
}

fn below(dir: &Path, top: &Path) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for path in files::list(dir)? {
        if path.is_dir() {
            found.extend(below(&path, top)?);
        } else if path
            .extension()
            .is_some_and(|it| it == "yaml" || it == "yml")
        {
            found.push(path.strip_prefix(top)?.display().to_string());
        }
    }
    Ok(found)
}

pub fn check(evidence: &Evidence) -> Result<Checks> {
    let check = |manifest: String| {
        let result = dry_run(&evidence.dir.join(&manifest));
        (format!("{manifest} passes a dry run"), result)
    };
    Ok(all(evidence.workspace)?.into_iter().map(check).collect())
}

fn dry_run(dir: &Path) -> Result<()> {
    let run = Recorded::read(dir)?;
    ensure!(run.status == 0 && run.stderr.is_empty(), "{}", run.stderr);
    let is_new = |line: &str| line.ends_with(" created (server dry run)");
    ensure!(
        !run.stdout.is_empty() && run.stdout.lines().all(is_new),
        "the server did not judge all of it:\n{}",
        run.stdout
    );
    Ok(())
}
