//! A traced pod and a bystander, on a network of their own.

use std::thread;

use anyhow::{Result, anyhow};
use throttletrace_tests::cgroup::{Cgroup, Hierarchy, Sandbox};
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::netns::Netns;
use throttletrace_tests::node::{Driver, Node, Pod};
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::{Client, Prober};
use throttletrace_tests::workload::server::{Config, Server};

/// By then the hooks for a late probe are attached, even in an emulated guest.
const ARMED_MS: u64 = 400;

pub struct Place {
    pub pod: Pod,
    pub container: Cgroup,
    /// The container in cgroup v2, by which the peers filter.
    pub v2: Cgroup,
}

impl Place {
    fn new(node: &Node, name: &str) -> Result<Self> {
        let (pod, [mut container]) = node.deploy(name, ["app"])?;
        let v2 = container.twin(Hierarchy::V2)?;
        Ok(Self { pod, container, v2 })
    }
}

/// Fields are dropped in order, so processes end before their cgroups are removed.
pub struct Stage {
    pub prober: Prober,
    pub server: Server,
    pub traced: Place,
    pub bystander: Place,
    pub pods: Cgroup,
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
        let (traced, system) = (Place::new(&node, "api")?, node.system()?);
        let mut kubelet = sandbox.child("kubelet.service")?;
        kubelet.twin(Hierarchy::V2)?;
        Ok(Self {
            prober: network.enter(|| Prober::start(&kubelet))?,
            pods: sandbox.child("kubepods.slice")?,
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
