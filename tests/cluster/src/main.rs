//! Checks what a job of `guest/` left behind against what Kubernetes said. `cargo xtask e2e` runs
//! the job in a guest, and then this.

mod capture;
mod cluster;
mod crun;
mod failures;
mod files;
mod kubelet;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;
use libtest_mimic::{Arguments, Trial};

/// Each check's title and result.
type Checks = Vec<(String, Result<()>)>;

#[derive(Parser)]
struct Options {
    /// `kubelet`, `cluster` or `crun`
    job: String,
    /// The guest's /out
    out: PathBuf,
    /// The stages of `cluster` that ran
    stages: Vec<String>,
    /// If all is well, save the captures and the truth in tests/captures, as from this kernel
    #[arg(long, value_name = "KERNEL")]
    keep: Option<String>,
}

impl Options {
    /// The kernel to name the saved files after, if they are to be saved.
    fn keep_after(&self, checks: &Checks) -> Option<&str> {
        let all_passed = checks.iter().all(|(_, result)| result.is_ok());
        self.keep.as_deref().filter(|_| all_passed)
    }
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let checks = match options.job.as_str() {
        "kubelet" => kubelet::check(&options)?,
        "cluster" => cluster::check(&options)?,
        "crun" => crun::check(&options)?,
        other => bail!("there is no job {other}"),
    };
    let trials = checks.into_iter().map(|(title, result)| {
        Trial::test(title, || {
            result.map_err(|error| format!("{error:#}").into())
        })
    });
    let arguments = Arguments {
        test_threads: Some(1),
        ..Arguments::default()
    };
    Ok(libtest_mimic::run(&arguments, trials.collect()).exit_code())
}

/// Puts `prefix` before each title.
fn under(prefix: &str, checks: Checks) -> impl Iterator<Item = (String, Result<()>)> {
    (checks.into_iter()).map(move |(title, result)| (format!("{prefix}: {title}"), result))
}
