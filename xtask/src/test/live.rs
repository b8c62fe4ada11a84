//! The tests that trace for real. One static build serves this machine and every guest.

use std::path::{Path, PathBuf};
use std::{env, fmt};

use anyhow::Result;
use clap::ValueEnum;

use super::{TESTS_PACKAGE, TIME_LIMIT};
use crate::command::{CommandExt, Transcript};
use crate::guest::Arch;
use crate::workspace::Workspace;
use crate::{chart, dist, go, root};

#[derive(Clone, Copy, ValueEnum)]
pub enum Hooks {
    Auto,
    Functions,
    Kprobes,
    Tracepoints,
}

impl fmt::Display for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub struct Live {
    pub product: PathBuf,
    pub tests: PathBuf,
    /// Without it, its tests say that they cannot run, or under CI fail.
    pub go_server: Option<PathBuf>,
}

impl Live {
    pub fn build(workspace: &Workspace, arch: Arch) -> Result<Self> {
        let mut build = workspace.cargo("test");
        build.args(["--no-run", "--package", TESTS_PACKAGE, "--test", "live"]);
        Ok(Self {
            product: dist::build_for(workspace, Some(arch))?,
            tests: dist::static_for(&mut build, "live", Some(arch))?,
            go_server: go::server(workspace, arch)
                .inspect_err(|error| eprintln!("There is no Go server: {error:#}"))
                .ok(),
        })
    }

    /// What the tests read from their environment, wherever they run.
    pub fn variables(product: &Path, hooks: Hooks) -> Vec<(&'static str, String)> {
        let mut variables = vec![
            ("THROTTLETRACE_BIN", product.display().to_string()),
            ("THROTTLETRACE_HOOKS", hooks.to_string()),
        ];
        variables.extend(env::var("CI").map(|value| ("CI", value)));
        variables
    }

    pub fn run_here(&self) -> Result<Transcript> {
        let mut variables = Self::variables(&self.product, Hooks::Auto);
        if let Some(server) = &self.go_server {
            variables.push(("THROTTLETRACE_GO_SERVER", server.display().to_string()));
        }
        match chart::prometheus() {
            Ok(bin) => variables.push(("THROTTLETRACE_PROMETHEUS", bin.display().to_string())),
            // Its test then says that it cannot run, or under CI fails.
            Err(error) => eprintln!("There is no Prometheus: {error:#}"),
        }
        root::command(&self.tests, &variables).watch(TIME_LIMIT)
    }
}
