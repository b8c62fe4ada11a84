//! Runs the live tests in a guest.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use crate::command::Transcript;
use crate::guest::{self, Guest, Image, Kernel};
use crate::test::{Hooks, Live, Tally};
use crate::workspace::Workspace;

const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);

#[derive(Args)]
pub struct Options {
    /// The guest's Debian kernel
    #[arg(long, value_enum, default_value_t)]
    pub kernel: Kernel,
    /// How the guest mounts cgroups
    #[arg(long, value_enum, default_value_t = Cgroup::V2)]
    pub cgroup: Cgroup,
    /// The hook set to trace with
    #[arg(long, value_enum, default_value_t = Hooks::Auto)]
    pub hooks: Hooks,
    /// Leave out the tests whose names contain this
    #[arg(long)]
    pub skip: Vec<String>,
    /// Run only the tests whose names contain this
    pub filter: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Cgroup {
    /// Only v1, with cpu and cpuacct mounted together
    V1,
    /// Only v2, with the cpu controller enabled below the root
    V2,
}

impl fmt::Display for Cgroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Options {
    pub fn title(&self) -> String {
        let Self {
            kernel,
            cgroup,
            hooks,
            ..
        } = self;
        format!("live tests on Linux {kernel}, cgroup {cgroup}, hooks {hooks}")
    }

    pub fn image(&self) -> Result<Image> {
        Image::get(self.kernel, &[])
    }

    pub fn boot(&self, workspace: &Workspace, live: &Live) -> Result<Transcript> {
        let name = format!("live-{}-{}-{}", self.kernel, self.cgroup, self.hooks);
        let guest = Guest::new(workspace, &name, self.image()?, "live")?;
        guest.install("throttletrace", &live.product)?;
        guest.install("live", &live.tests)?;
        let mut variables = Live::variables("/usr/local/bin/throttletrace".as_ref(), self.hooks);
        variables.extend([
            ("THROTTLETRACE_GUEST", "1".into()),
            ("CGROUP", self.cgroup.to_string()),
            ("SKIP", self.skip.join(" ")),
            ("FILTER", self.filter.clone().unwrap_or_default()),
        ]);
        guest.set_env(&variables)?;
        guest.run(TIME_LIMIT)
    }
}

pub fn run(workspace: &Workspace, options: &Options, tally: &mut Tally) -> Result<()> {
    if let Some(reason) = guest::why_unavailable() {
        bail!(reason);
    }
    let live = Live::build(workspace)?;
    tally.suite(&options.title(), || options.boot(workspace, &live));
    Ok(())
}
