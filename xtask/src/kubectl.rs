//! Tests the plugin with a real kubectl, and the patches against a real API server with no node.

use std::env;
use std::time::Duration;

use anyhow::Result;

use crate::command::CommandExt;
use crate::conda;
use crate::e2e::KUBERNETES_VERSIONS;
use crate::test::Tally;
use crate::workspace::{self, PRODUCT, Workspace};

const PACKAGES: [(&str, &str); 3] = [
    ("kubernetes-client", KUBERNETES_VERSIONS[0]),
    ("kubernetes-server", KUBERNETES_VERSIONS[0]),
    ("etcd", "3.4.16"),
];
const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);

pub fn run(workspace: &Workspace, tally: &mut Tally) -> Result<()> {
    let mut build = workspace.cargo("build");
    let product = workspace::executable(build.args(["--package", PRODUCT]), PRODUCT)?;
    let mut folders = Vec::new();
    for (name, version) in PACKAGES {
        folders.push(conda::package(name, version)?.join("bin"));
    }
    let folders = env::join_paths(folders)?;
    tally.suite("kubectl and the API server", || {
        workspace
            .cargo("test")
            .args(["--package", "throttletrace-tests", "--test", "offline"])
            .args(["--", "--ignored", "kubernetes::"])
            .env("THROTTLETRACE_BIN", &product)
            .env("THROTTLETRACE_KUBERNETES", &folders)
            .watch(TIME_LIMIT)
    });
    tally.suite("Events in kubectl describe", || {
        workspace
            .cargo("test")
            .args(["--package", "throttletrace-tests", "--test", "live"])
            .args(["--", "events::kubectl"])
            .env("THROTTLETRACE_BIN", &product)
            .env("THROTTLETRACE_KUBERNETES", &folders)
            .watch(TIME_LIMIT)
    });
    Ok(())
}
