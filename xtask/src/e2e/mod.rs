//! Traces pods under real Kubernetes in a guest, and compares with what Kubernetes says.

mod capture;
mod cluster;
mod failures;
mod kubelet;
mod node;
mod report;
mod time;
mod wording;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use crate::guest;
use crate::test::Tally;
use crate::workspace::Workspace;

/// Each check's title and result.
type Checks = Vec<(String, Result<()>)>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Job {
    /// Static pods under kubelet alone
    Kubelet,
    /// The plugin, `kubectl debug`, the manifests and each way to end, with an API server
    Cluster,
}

#[derive(Args)]
pub struct Options {
    /// The one job to run [default: all]
    #[arg(long)]
    job: Option<Job>,
    /// A stage of the job `cluster` to run; repeatable [default: all]
    #[arg(long = "stage")]
    stages: Vec<cluster::Stage>,
    /// Boot no guest, and check the output of the last run again
    #[arg(long)]
    recheck: bool,
    /// If all is well, save the captures and the truth in tests/captures
    #[arg(long)]
    keep: bool,
}

pub fn run(workspace: &Workspace, options: &Options, tally: &mut Tally) -> Result<()> {
    if let Some(reason) = guest::why_unavailable() {
        bail!(reason);
    }
    let jobs = Job::value_variants().iter();
    for job in jobs.filter(|job| options.job.is_none_or(|chosen| chosen == **job)) {
        match job {
            Job::Kubelet => kubelet::run(workspace, options, tally)?,
            Job::Cluster => cluster::run(workspace, options, tally)?,
        }
    }
    Ok(())
}
