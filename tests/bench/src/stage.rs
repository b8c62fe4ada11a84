//! A traced pod and a bystander, on a network of their own.

use std::fs;
use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result, anyhow};
use throttletrace_tests::cgroup::{Cgroup, Sandbox};
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::netns::Netns;
use throttletrace_tests::node::{Driver, Node, Pod, PodSpec};
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::{Client, Prober};
use throttletrace_tests::workload::server::{Config, Server};

/// By then the hooks for a late probe are attached, even in an emulated guest.
const ARMED_MS: u64 = 300;

/// The peers filter by cgroup v2. Where the cpu controller is on v1, a container needs one in each.
struct Twin(PathBuf);

impl Twin {
    fn new(name: &str) -> Result<Self> {
        let (mounts, own) = (
            fs::read_to_string("/proc/self/mounts")?,
            fs::read_to_string("/proc/self/cgroup")?,
        );
        let mut mounts = mounts.lines().map(|line| Vec::from_iter(line.split(' ')));
        let mount = mounts.find(|fields| fields.get(2) == Some(&"cgroup2"));
        let own = own.lines().find_map(|line| line.strip_prefix("0::"));
        let (mount, own) = mount.zip(own).context("the peers need cgroup v2 mounted")?;
        let id = std::process::id();
        let dir = format!("{}{own}/throttletrace-bench-{id}-{name}", mount[1]);
        fs::create_dir(&dir)?;
        Ok(Self(dir.into()))
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("left {} behind: {error}", self.0.display());
        }
    }
}

pub struct Place {
    pub pod: Pod,
    pub container: Cgroup,
    twin: Option<Twin>,
}

impl Place {
    fn new(node: &Node, name: &str) -> Result<Self> {
        let pod = node.pod(PodSpec::new("shop", name))?;
        let container = node.container(&pod, "app")?.cgroup;
        let is_v2 = container.dir().join("cgroup.controllers").exists();
        Ok(Self {
            twin: (!is_v2).then(|| Twin::new(name)).transpose()?,
            pod,
            container,
        })
    }

    pub fn add(&self, pid: u32) -> Result<()> {
        self.container.add(pid)?;
        Ok(fs::write(
            self.v2_dir().join("cgroup.procs"),
            pid.to_string(),
        )?)
    }

    pub fn v2_dir(&self) -> PathBuf {
        (self.twin.as_ref()).map_or(self.container.dir().into(), |twin| twin.0.clone())
    }
}

/// Fields are dropped in order, so processes end before their cgroups are removed.
pub struct Stage {
    pub prober: Prober,
    pub server: Server,
    pub traced: Place,
    pub bystander: Place,
    /// Outside every pod, for clients and tracers.
    pub system: Cgroup,
    pub network: Netns,
    pub node: Node,
    _sandbox: Sandbox,
}

impl Stage {
    pub fn new() -> Result<Self> {
        let (sandbox, network) = (Sandbox::new()?, Netns::new()?);
        let node = Node::new(&sandbox, Driver::Systemd)?;
        let (traced, system) = (Place::new(&node, "api")?, sandbox.child("system.slice")?);
        Ok(Self {
            prober: network.enter(|| Prober::start(&system))?,
            server: network.enter(|| Server::start(&traced.container, Config::default()))?,
            bystander: Place::new(&node, "other")?,
            traced,
            system,
            network,
            node,
            _sandbox: sandbox,
        })
    }

    /// Does `work` while one probe of the traced pod is late, and waits `ms` more for its reply.
    pub fn in_a_probe<T>(&mut self, ms: u64, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (prober, address) = (&mut self.prober, self.server.address);
        thread::scope(|scope| {
            let path = format!("/sleep/{}", ARMED_MS + ms);
            let probe =
                scope.spawn(move || prober.expect(Client::Kubelet, address, &path, Outcome::Ok));
            sleep_ms(ARMED_MS);
            let result = work()?;
            probe.join().map_err(|_| anyhow!("a thread panicked"))??;
            Ok(result)
        })
    }
}
