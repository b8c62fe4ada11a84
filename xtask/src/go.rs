//! Builds the Go test server, stripped as the servers that people run are.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::command::CommandExt;
use crate::guest::Arch;
use crate::workspace::Workspace;
use crate::{cache, conda};

const GO_VERSION: &str = "1.26.3";

pub fn server(workspace: &Workspace, arch: Arch) -> Result<PathBuf> {
    let program = workspace
        .target
        .join(format!("guest/go-server-{}", arch.name()));
    Command::new(conda::package("go", GO_VERSION)?.join("go/bin/go"))
        .current_dir(workspace.root.join("tests/scorecard/servers/go/server"))
        .env_remove("GOROOT")
        .envs([
            ("CGO_ENABLED", "0"),
            ("GOTOOLCHAIN", "local"),
            ("GOARCH", arch.name()),
        ])
        .env("GOCACHE", cache::dir()?.join("go-build"))
        .args(["build", "-trimpath", "-buildvcs=false", "-ldflags=-s", "-o"])
        .arg(&program)
        .run()?;
    Ok(program)
}
