//! Every manifest in `deploy/` passes a server-side dry run, with no warning.

use std::path::Path;

use anyhow::{Result, ensure};

use super::Evidence;
use super::output::Recorded;
use crate::{Checks, files};

pub fn check(evidence: &Evidence) -> Result<Checks> {
    let check = |manifest: &str| {
        let result = dry_run(&evidence.dir.join(manifest));
        (format!("{manifest} passes a dry run"), result)
    };
    let list = files::read_text(&evidence.dir.join("list.txt"))?;
    ensure!(list.lines().count() > 1, "too few manifests: {list}");
    Ok(list.lines().map(check).collect())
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
