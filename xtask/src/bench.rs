//! Builds the benchmarks and fetches their peers, then runs them as root or in a guest.

use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::command::CommandExt;
use crate::e2e::KUBERNETES_VERSIONS;
use crate::guest::apt;
use crate::guest::{self, Guest, Image, Kernel};
use crate::workspace::Workspace;
use crate::{cache, conda, dist, files, root};

pub const PACKAGE: &str = "throttletrace-bench";
const PEERS: [&str; 4] = ["bpftrace", "libbpf-tools", "nginx", "wrk"];
const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);

fn peers() -> Result<PathBuf> {
    cache::entry(
        &cache::name_for("bench-peers", (apt::RELEASE, PEERS)),
        |dir| apt::unpack(apt::RELEASE, &PEERS, dir),
    )
}

pub fn run(workspace: &Workspace, args: &[String]) -> Result<ExitCode> {
    if let Some(reason) = guest::why_unavailable() {
        bail!(reason);
    }
    let product = dist::build(workspace)?;
    let mut build = workspace.cargo("build");
    let bench = dist::static_executable(build.args(["--package", PACKAGE]), PACKAGE)?;
    if args.iter().any(|arg| arg == "--guest") {
        return in_a_guest(workspace, &product, &bench, args).map(|()| ExitCode::SUCCESS);
    }
    let peers = peers()?;
    if let Some(reason) = root::why_unavailable() {
        bail!(reason);
    }
    let mut variables = vec![("THROTTLETRACE_BIN", product.display().to_string())];
    if args.iter().any(|arg| arg == "--fleet") {
        let kubectl = conda::package("kubernetes-client", KUBERNETES_VERSIONS[0])?.join("bin");
        variables.push(("THROTTLETRACE_KUBERNETES", kubectl.display().to_string()));
    }
    let mut bench = root::command(&bench, &variables);
    // With xtask gone, Ctrl-C does not give the prompt back before the cgroups are removed.
    let error = bench.arg("--debian").arg(peers).args(args).exec();
    Err(error).context(bench.cannot_start())
}

fn in_a_guest(workspace: &Workspace, product: &Path, bench: &Path, args: &[String]) -> Result<()> {
    let (write_docs, args): (Vec<_>, Vec<_>) =
        (args.iter().map(String::as_str)).partition(|arg| *arg == "--write-docs");
    let job = workspace.root.join("xtask/guest/bench");
    let image = Image::get(Kernel::V6_12, &["libbpf-tools"])?;
    let guest = Guest::new(workspace, "bench", image, &job)?;
    guest.install("throttletrace", product)?;
    guest.install("bench", bench)?;
    guest.set_env(&[("ARGUMENTS", args.join(" "))])?;
    let status = guest.run(TIME_LIMIT)?.status;
    ensure!(status.success(), "the benchmark failed ({status})");
    if write_docs.is_empty() {
        return Ok(());
    }
    let results = files::read_text(&guest.out().join("results.md"))?;
    files::fill_in(
        &workspace.root.join("docs/results/cost.md"),
        "guest",
        &results,
    )
}
