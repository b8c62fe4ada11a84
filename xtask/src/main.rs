//! Build and test tasks. `docs/development.md` describes them.

mod bpf;
mod cache;
mod command;
mod conda;
mod files;
mod toolchain;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::workspace::Workspace;

/// Build and test tasks for throttletrace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the BPF programs into the checked-in object
    Bpf {
        /// Compare with the checked-in object and leave it as it is
        #[arg(long)]
        check: bool,
    },
}

fn run(task: Task) -> Result<()> {
    let workspace = Workspace::locate()?;
    match task {
        Task::Bpf { check: false } => bpf::update(&workspace),
        Task::Bpf { check: true } => bpf::check(&workspace),
    }
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
