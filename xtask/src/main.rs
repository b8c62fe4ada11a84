//! Build and test tasks. `docs/development.md` describes them.

mod bench;
mod bpf;
mod cache;
mod chart;
mod command;
mod conda;
mod cross;
mod demo;
mod dist;
mod e2e;
mod files;
mod go;
mod guest;
mod image;
mod kubectl;
mod page;
mod root;
mod scorecard;
mod test;
mod toolchain;
mod vm;
mod workflow;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::test::Tally;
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
    /// Build throttletrace and run its demo
    Demo {
        /// Arguments for `throttletrace demo`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Build a static binary as target/dist/throttletrace
    Dist {
        /// Build for arm64 on an x86-64 machine, as target/dist/arm64/throttletrace
        #[arg(long)]
        arm64: bool,
    },
    /// Write the container image as an OCI archive, target/dist/throttletrace.oci.tar
    Image(image::Options),
    /// Render the plain manifests in deploy/ from the Helm chart, and check it
    Chart,
    /// Check the GitHub workflow with actionlint and ShellCheck
    Workflow,
    /// Run every lint and test, on this machine and in guests
    Test,
    /// Check the page of --html in headless Chromium and Firefox
    Page,
    /// Test the plugin with a real kubectl, and the patches against a real API server
    Kubectl,
    /// Score the verdicts against scenarios whose truth is measured
    #[command(disable_help_flag = true)]
    Scorecard {
        /// Names of scenarios, and the flags that --help lists
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Measure what tracing costs, beside runqlat and bpftrace
    #[command(disable_help_flag = true)]
    Bench {
        /// Parts to measure, and the flags that --help lists
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run the live tests in guests: on every kernel, or on one
    Vm(vm::Options),
    /// Trace pods under real Kubernetes in guests, and compare with what Kubernetes says
    E2e(e2e::Options),
}

fn run(task: Task) -> Result<ExitCode> {
    let workspace = Workspace::locate()?;
    let mut tally = Tally::from_env();
    match task {
        Task::Bpf { check: false } => return bpf::update(&workspace).map(|()| ExitCode::SUCCESS),
        Task::Bpf { check: true } => return bpf::check(&workspace).map(|()| ExitCode::SUCCESS),
        Task::Demo { args } => return demo::run(&workspace, &args),
        Task::Dist { arm64 } => {
            let arch = arm64.then_some(guest::Arch::Arm64);
            println!("{}", dist::build_for(&workspace, arch)?.display());
            return Ok(ExitCode::SUCCESS);
        }
        Task::Scorecard { args } => return scorecard::run(&workspace, &args),
        Task::Bench { args } => return bench::run(&workspace, &args),
        Task::Image(options) => {
            println!("{}", image::build(&workspace, &options)?.display());
            return Ok(ExitCode::SUCCESS);
        }
        Task::Chart => {
            chart::update(&workspace)?;
            chart::test(&workspace, &mut tally);
        }
        Task::Workflow => workflow::lint(&workspace, &mut tally),
        Task::Test => test::run(&workspace, &mut tally)?,
        Task::Page => page::run(&workspace, &mut tally)?,
        Task::Kubectl => kubectl::run(&workspace, &mut tally)?,
        Task::Vm(options) => vm::run(&workspace, options, &mut tally)?,
        Task::E2e(options) => e2e::run(&workspace, &options, &mut tally)?,
    }
    Ok(tally.finish())
}

fn main() -> ExitCode {
    let result = if bpf::wrapper::is_active() {
        bpf::wrapper::run()
    } else {
        run(Task::parse())
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
