//! A node of the test's own, with a recorder on it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use throttletrace_tests::cgroup::{Cgroup, Sandbox};
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::metrics::{self, Scrape};
use throttletrace_tests::node::{Driver, Node, Pod, PodSpec};
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::workload::server::Config;

use crate::subject::Subject;

pub struct Site {
    pub node: Node,
    pods: Cgroup,
    pub sandbox: Sandbox,
}

impl Site {
    pub fn new() -> Result<Self> {
        let sandbox = Sandbox::new()?;
        Ok(Self {
            node: Node::new(&sandbox, Driver::Systemd)?,
            pods: sandbox.child("kubepods.slice")?,
            sandbox,
        })
    }

    pub fn pod(&self, name: &str) -> Result<Pod> {
        self.node.pod(PodSpec::new("shop", name))
    }

    pub fn serve_in(&self, container: Cgroup, config: Config) -> Result<Subject> {
        Subject::start(&self.sandbox, container, config)
    }

    /// A pod with a server in its container `app`, and the pod's name.
    pub fn serve(&self, name: &str) -> Result<(Subject, String)> {
        let (pod, [container]) = self.node.deploy(name, ["app"])?;
        Ok((self.serve_in(container, Config::default())?, pod.spec.name))
    }

    /// `top` or `record`, for all its pods.
    pub fn command(&self, name: &str) -> Result<Command> {
        let mut command = product::command()?;
        command.args([
            name,
            "--hooks",
            &product::hooks(),
            "--cgroup",
            &self.pods.path(),
        ]);
        Ok(self.node.host(command))
    }

    pub fn record(&self, dir: &Path, flags: &[&str]) -> Result<Recorder> {
        Recorder::start(self.command("record")?, dir, flags)
    }
}

pub struct Recorder {
    pub running: Running,
    pub address: SocketAddr,
}

impl Recorder {
    pub fn start(mut command: Command, dir: &Path, flags: &[&str]) -> Result<Self> {
        command.args(["--listen", "127.0.0.1:0"]).args(flags);
        let running = Running::tracing(command.arg("--dir").arg(dir))?;
        Ok(Self {
            address: metrics::address_of(&running)?,
            running,
        })
    }

    /// Returns the scrape in which a metric had reached `least`.
    pub fn wait_for(&self, name: &str, labels: &[(&str, &str)], least: f64) -> Result<Scrape> {
        let mut last = Scrape(String::new());
        let waited = wait_until(&format!("{name} {labels:?} is {least}"), || {
            last = Scrape::of(self.address)?;
            Ok(last.sum(name, labels) >= least)
        });
        waited.with_context(|| format!("{}\n{}", last.0, self.running.stderr()))?;
        Ok(last)
    }
}

/// What `report DIR` lists: each trigger and file.
pub fn incidents(dir: &Path, flags: &[&str]) -> Result<Vec<(String, PathBuf)>> {
    let listed = product::run(product::replay(dir)?.arg("--json").args(flags))?;
    let listing: Value = serde_json::from_str(&listed.exits(0)?.stdout)?;
    let all = listing["incidents"].as_array().context("no list")?.iter();
    let entry = |it: &Value| {
        Some((
            it["trigger"].as_str()?.into(),
            dir.join(it["file"].as_str()?),
        ))
    };
    all.map(|it| entry(it).context("an entry lacks a field"))
        .collect()
}
