//! Checks that the published crate installs with stable Cargo alone.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::CommandExt;
use crate::files;
use crate::workspace::{PRODUCT, Workspace};

pub fn install_and_run(workspace: &Workspace) -> Result<()> {
    // Cargo does not take what is in this folder for a member of the workspace.
    let dir = workspace.target.join("package");
    files::remove_dir(&dir)?;
    workspace
        .cargo("package")
        .args(["--package", PRODUCT, "--allow-dirty", "--no-verify"])
        .run()?;
    let archive = files::list(&dir)?
        .into_iter()
        .find(|path| path.extension() == Some("crate".as_ref()))
        .with_context(|| format!("`cargo package` left no crate in {}", dir.display()))?;
    // The archive's times are fixed, which would hide changed files from Cargo.
    Command::new("tar")
        .arg("-xzmf")
        .arg(&archive)
        .current_dir(&dir)
        .run()?;

    let root = dir.join("installed");
    workspace
        .cargo("install")
        .args(["--quiet", "--debug", "--path"])
        .arg(archive.with_extension(""))
        .arg("--root")
        .arg(&root)
        // The folder and profile of the unit tests, so that their dependencies are reused.
        .arg("--target-dir")
        .arg(&workspace.target)
        .env("CARGO_PROFILE_DEV_DEBUG", "line-tables-only")
        .env_remove("RUSTC_BOOTSTRAP")
        .run()?;

    let printed = Command::new(root.join("bin").join(PRODUCT))
        .arg("--version")
        .read()?;
    // Every package takes its version from the workspace.
    let expected = format!("{PRODUCT} {}", env!("CARGO_PKG_VERSION"));
    ensure!(
        printed.starts_with(&expected),
        "`--version` printed {printed:?}, not {expected:?}"
    );
    Ok(())
}
