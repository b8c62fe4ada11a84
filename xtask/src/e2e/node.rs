//! The guest that every job starts from: containerd, kubelet, the product and a workload.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::guest::{Guest, Image, Kernel};
use crate::workspace::Workspace;
use crate::{conda, dist};

const KUBERNETES_VERSION: &str = "1.34.3";
/// The same for every job, so that one image is made.
const PACKAGES: [&str; 9] = [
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
const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

pub fn prepare(workspace: &Workspace, job: &str, product: &Path) -> Result<Guest> {
    let mut build = workspace.cargo("build");
    let pod = dist::static_executable(build.args(["--package=xtask", "--bin=pod"]), "pod")?;
    let image = Image::get(Kernel::default(), &PACKAGES)?;
    let guest = Guest::new(workspace, &format!("e2e-{job}"), image, job)?;
    guest.overlay(&workspace.root.join("xtask/guest/node"), "")?;
    guest.install("kubelet", &kubernetes("node", "kubelet")?)?;
    guest.install("pod", &pod)?;
    guest.install("throttletrace", product)?;
    Ok(guest)
}

/// Where the `/out` of the job's last run is.
pub fn out(workspace: &Workspace, job: &str) -> PathBuf {
    Guest::dir(workspace, &format!("e2e-{job}")).join("out")
}

/// A program from the package `kubernetes-PART`.
pub fn kubernetes(part: &str, program: &str) -> Result<PathBuf> {
    let prefix = conda::package(&format!("kubernetes-{part}"), KUBERNETES_VERSION)?;
    Ok(prefix.join("bin").join(program))
}

pub fn run(guest: &Guest) -> Result<()> {
    let status = guest.run(TIME_LIMIT)?.status;
    let out = guest.out();
    println!("Logs, captures and reports are in {}", out.display());
    ensure!(status.success(), "the job failed ({status})");
    Ok(())
}
