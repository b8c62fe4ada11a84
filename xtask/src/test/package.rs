//! Checks that the published crates install with stable Cargo alone.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::CommandExt;
use crate::files;
use crate::workspace::{self, CORE, PRODUCT, Workspace};

pub fn install_and_run(workspace: &Workspace) -> Result<()> {
    // Cargo does not take what is in this folder for a member of the workspace.
    let dir = workspace.target.join("package");
    files::remove_dir(&dir)?;
    workspace
        .cargo("package")
        .args(["--package", CORE, "--package", PRODUCT])
        .args(["--allow-dirty", "--no-verify"])
        .run()?;
    // Every package takes its version from the workspace.
    let version = env!("CARGO_PKG_VERSION");
    let [core, product] = [CORE, PRODUCT].map(|name| format!("{name}-{version}"));
    for name in [&core, &product] {
        // The archive's times are fixed, which would hide changed files from Cargo.
        Command::new("tar")
            .args(["-xzmf", &format!("{name}.crate")])
            .current_dir(&dir)
            .run()?;
    }
    // The registry would supply the core crate. Here its packaged copy stands in.
    let patch = format!("patch.crates-io.{CORE}.path={:?}", dir.join(core));
    workspace::cargo()
        .args(["update", "--quiet", "--workspace", "--config", &patch])
        .current_dir(dir.join(&product))
        .run()?;

    let root = dir.join("installed");
    workspace
        .cargo("install")
        .args(["--quiet", "--debug", "--config", &patch, "--path"])
        .arg(dir.join(product))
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
    let expected = format!("{PRODUCT} {version}");
    ensure!(
        printed.starts_with(&expected),
        "`--version` printed {printed:?}, not {expected:?}"
    );
    Ok(())
}
