//! Runs the jobs of `tests/cluster` under real Kubernetes and runtimes in guests, and then their checks.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Args;

use crate::command::CommandExt;
use crate::guest::{self, Arch, Guest, Image, Kernel, apt::Apt};
use crate::test::Tally;
use crate::workspace::Workspace;
use crate::{cache, conda, dist, go, image};

pub const PACKAGE: &str = "throttletrace-cluster-tests";

const JOBS: [&str; 3] = ["crun", "kubelet", "cluster"];
/// In the order in which they run. `patched` needs `example`.
const STAGES: [&str; 11] = [
    "manifests",
    "fixed",
    "example",
    "patched",
    "recorder",
    "endings",
    "try",
    "loop",
    "charts",
    "outage",
    "workload",
];

pub const KUBERNETES_VERSIONS: [&str; 2] = ["1.34.3", "1.33.4"];
/// The first Debian release with containerd 2. Its programs run on the guest's C library.
const CONTAINERD_2_SUITE: &str = "forky";
const CRUN_PACKAGES: [&str; 4] = ["conmon", "crun", "dbus", "systemd"];
/// The same for both jobs with kubelet, so that one image is made.
const DEBIAN_PACKAGES: [&str; 9] = [
    "bsdutils",
    "containerd",
    "containernetworking-plugins",
    "curl",
    "etcd-server",
    "openssl",
    "procps",
    "runc",
    "systemd",
];
const TIME_LIMIT: Duration = Duration::from_secs(45 * 60);

#[derive(Args)]
pub struct Options {
    /// Only crun and conmon, only kubelet with static pods, or only the cluster [default: all]
    #[arg(long, value_parser = JOBS)]
    job: Option<String>,
    /// The version of Kubernetes
    #[arg(long, value_parser = KUBERNETES_VERSIONS, default_value = KUBERNETES_VERSIONS[0])]
    kubernetes: String,
    /// The major version of containerd
    #[arg(long, value_parser = ["1", "2"], default_value = "1")]
    containerd: String,
    /// A stage of the job `cluster` to run; repeatable [default: all]
    #[arg(long = "stage", value_parser = STAGES)]
    stages: Vec<String>,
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
    let product = dist::build(workspace)?;
    let build = |name| {
        let mut build = workspace.cargo("build");
        dist::static_executable(build.args(["--package", PACKAGE]), name)
    };
    let (checks, pod) = (build(PACKAGE)?, build("pod")?);
    let stages = chosen(&STAGES, &options.stages);
    for job in chosen(&JOBS, options.job.as_slice()) {
        let name = format!("e2e-{job}");
        let out = Guest::dir(workspace, &name).join("out");
        let boot = || {
            let guest = match job {
                "crun" => guest(workspace, &name, job, &CRUN_PACKAGES)?,
                _ => node(workspace, &name, job, options)?,
            };
            guest.install("pod", &pod)?;
            guest.install("throttletrace", &product)?;
            match job {
                // It has real TLS and HTTP/2, which the Rust server only imitates.
                "kubelet" => guest.install("go-server", &go::server(workspace, Arch::Amd64)?)?,
                "cluster" => add_control_plane(workspace, &guest, &product, options)?,
                _ => {}
            }
            let status = guest.run(TIME_LIMIT)?.status;
            println!("Logs, captures and reports are in {}", out.display());
            ensure!(status.success(), "the job failed ({status})");
            Ok(())
        };
        if options.recheck || tally.step(&format!("the job {job}"), boot).is_some() {
            let keep = (options.keep).then(|| format!("--keep={}", Kernel::default()));
            tally.suite(&format!("checks of {job}"), || {
                Command::new(&checks)
                    .env("THROTTLETRACE_BIN", &product)
                    .args(keep)
                    .arg(job)
                    .arg(&out)
                    .args(&stages)
                    .watch(TIME_LIMIT)
            });
        }
    }
    Ok(())
}

/// Those of `all` that are `named`, or else every one.
fn chosen(all: &[&'static str], named: &[String]) -> Vec<&'static str> {
    let is_chosen = |one: &&str| named.is_empty() || named.iter().any(|name| name == one);
    all.iter().copied().filter(is_chosen).collect()
}

/// A guest with systemd and the files of `job`.
fn guest(workspace: &Workspace, name: &str, job: &str, packages: &[&str]) -> Result<Guest> {
    let image = Image::get(Kernel::default(), packages)?;
    let layers = workspace.root.join("tests/cluster/guest");
    let guest = Guest::new(workspace, name, image, &layers.join(job))?;
    guest.overlay(&layers.join("node"), "")?;
    guest.set_env(&[])?;
    Ok(guest)
}

/// One that has containerd and kubelet too.
fn node(workspace: &Workspace, name: &str, job: &str, options: &Options) -> Result<Guest> {
    let guest = guest(workspace, name, job, &DEBIAN_PACKAGES)?;
    guest.install("kubelet", &options.kubernetes("node", "kubelet")?)?;
    if options.containerd == "2" {
        let programs = containerd_2()?;
        for name in ["containerd", "containerd-shim-runc-v2", "ctr"] {
            guest.install(name, &programs.join(name))?;
        }
    }
    Ok(guest)
}

/// The folder of its programs.
fn containerd_2() -> Result<PathBuf> {
    let root = cache::entry(&format!("containerd-{CONTAINERD_2_SUITE}"), |dir| {
        let apt = Apt::new(&dir.join("apt"), Arch::Amd64, Some(CONTAINERD_2_SUITE))?;
        apt.unpack_alone(&["containerd"], dir)?;
        apt.clean_up()
    })?;
    Ok(root.join("usr/bin"))
}

fn add_control_plane(
    workspace: &Workspace,
    guest: &Guest,
    product: &Path,
    options: &Options,
) -> Result<()> {
    // The name that the plugin and the examples use, whatever a release would call it.
    let name = concat!("localhost/throttletrace:", env!("CARGO_PKG_VERSION"));
    let contents = image::Options {
        binaries: vec![product.into()],
        name: Some(name.into()),
    };
    let archive = image::build(workspace, &contents)?;
    guest.add(&archive, "job/throttletrace.oci.tar")?;
    guest.overlay(&workspace.root.join("deploy"), "job/deploy")?;
    for (part, program) in [
        ("client", "kubectl"),
        ("server", "kube-apiserver"),
        ("server", "kube-controller-manager"),
        ("server", "kube-scheduler"),
    ] {
        guest.install(program, &options.kubernetes(part, program)?)?;
    }
    let stages = chosen(&STAGES, &options.stages).join(" ");
    guest.set_env(&[("IMAGE", name.into()), ("STAGES", stages)])
}

impl Options {
    /// A program from the package `kubernetes-PART`.
    fn kubernetes(&self, part: &str, program: &str) -> Result<PathBuf> {
        let prefix = conda::package(&format!("kubernetes-{part}"), &self.kubernetes)?;
        Ok(prefix.join("bin").join(program))
    }
}
