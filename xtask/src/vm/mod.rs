//! Runs the live tests in guests.

mod matrix;

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use crate::command::Transcript;
use crate::guest::{self, Guest, Image, Kernel};
use crate::test::{Hooks, Live, Tally};
use crate::workspace::Workspace;

const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(Args)]
pub struct Options {
    /// Run every test in one guest with this kernel [default: the table of docs/results/platforms.md]
    #[arg(long, value_enum)]
    kernel: Option<Kernel>,
    /// How that guest mounts cgroups
    #[arg(long, value_enum, default_value_t = Cgroup::V2, requires = "kernel")]
    cgroup: Cgroup,
    /// The hook set that it traces with
    #[arg(long, value_enum, default_value_t = Hooks::Auto, requires = "kernel")]
    hooks: Hooks,
    /// What is unusual about it
    #[arg(long, value_enum, default_value_t, requires = "kernel")]
    setting: Setting,
    /// Leave out the tests whose names contain this
    #[arg(long, requires = "kernel")]
    skip: Vec<String>,
    /// Run only the tests whose names contain one of these
    #[arg(requires = "kernel")]
    filters: Vec<String>,
    /// Write the table to docs/results/platforms.md
    #[arg(long, conflicts_with = "kernel")]
    write_docs: bool,
    /// Keep the rows that have passed with this same binary
    #[arg(long, conflicts_with = "kernel")]
    resume: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Cgroup {
    /// Only v1, with cpu and cpuacct mounted together
    V1,
    /// Only v2, with the cpu controller enabled below the root
    V2,
}

/// `xtask/guest/live/job/main` sets each up.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Setting {
    #[default]
    Plain,
    /// In its own cgroup and PID namespaces, as on kind
    Nested,
    /// With only the capabilities that the docs list
    Capabilities,
    /// Four CPUs, of which one is offline at the start and another goes while tracing
    CpuOffline,
    LockdownIntegrity,
    /// Tracing must refuse
    LockdownConfidentiality,
    /// With the kernel's BTF hidden, tracing must refuse
    NoBtf,
    /// The same, but with --btf
    BtfFile,
}

fn name(value: impl ValueEnum) -> String {
    value
        .to_possible_value()
        .unwrap_or_default()
        .get_name()
        .into()
}

pub struct Run {
    pub kernel: Kernel,
    pub cgroup: Cgroup,
    pub hooks: Hooks,
    pub setting: Setting,
    pub skip: Vec<String>,
    pub filters: Vec<String>,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kernel, cgroup, hooks) = (self.kernel, name(self.cgroup), self.hooks);
        write!(
            f,
            "live tests on Linux {kernel}, cgroup {cgroup}, hooks {hooks}"
        )?;
        match self.setting {
            Setting::Plain => Ok(()),
            setting => write!(f, ", {}", name(setting)),
        }
    }
}

impl Run {
    pub fn image(&self) -> Result<Image> {
        Image::get(self.kernel, &[])
    }

    fn name(&self) -> String {
        let (cgroup, setting) = (name(self.cgroup), name(self.setting));
        format!("live-{}-{cgroup}-{}-{setting}", self.kernel, self.hooks)
    }

    pub fn boot(&self, workspace: &Workspace, live: &Live) -> Result<Transcript> {
        let job = workspace.root.join("xtask/guest/live");
        let mut guest = Guest::new(workspace, &self.name(), self.image()?, &job)?;
        if self.setting == Setting::CpuOffline {
            guest.cpus = 4;
        }
        guest.install("throttletrace", &live.product)?;
        guest.install("live", &live.tests)?;
        let mut variables = Live::variables("/usr/local/bin/throttletrace".as_ref(), self.hooks);
        variables.extend([
            ("THROTTLETRACE_GUEST", "1".into()),
            ("CGROUP", name(self.cgroup)),
            ("SETTING", name(self.setting)),
            ("SKIP", self.skip.join(" ")),
            ("FILTERS", self.filters.join(" ")),
        ]);
        if let Some(server) = &live.go_server {
            guest.install("go-server", server)?;
            variables.push(("THROTTLETRACE_GO_SERVER", "/usr/local/bin/go-server".into()));
        }
        guest.set_env(&variables)?;
        guest.run(TIME_LIMIT)
    }
}

pub fn run(workspace: &Workspace, options: Options, tally: &mut Tally) -> Result<()> {
    if let Some(reason) = guest::why_unavailable() {
        bail!(reason);
    }
    let Some(kernel) = options.kernel else {
        return matrix::run(workspace, options.resume, options.write_docs, tally);
    };
    let live = Live::build(workspace, kernel.arch())?;
    let run = Run {
        kernel,
        cgroup: options.cgroup,
        hooks: options.hooks,
        setting: options.setting,
        skip: options.skip,
        filters: options.filters,
    };
    tally.suite(&run.to_string(), || run.boot(workspace, &live));
    Ok(())
}
