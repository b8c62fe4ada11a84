//! Network namespaces, joined as a node is to its pod.

use std::fs::File;
use std::io::Read;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::Unsupported;
use crate::cgroup::Cgroup;
use crate::workload::prober::Prober;
use crate::workload::server::{Config, Server};

/// A network namespace, kept alive by a shell that ends when its input closes.
pub struct Netns {
    holder: Child,
}

impl Netns {
    pub fn new() -> Result<Self> {
        let holder = Command::new("unshare")
            .args(["-n", "sh", "-c", "echo; read line"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| Unsupported(format!("cannot run unshare: {error}")))?;
        let mut netns = Self { holder };
        let mut ready = netns.holder.stdout.take().context("no pipe")?;
        ready
            .read_exact(&mut [0])
            .map_err(|_| Unsupported("cannot make a network namespace".into()))?;
        netns.ip("link set lo up")?;
        Ok(netns)
    }

    /// Runs `work` in the namespace. The sockets and processes that it makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let namespace = File::open(format!("/proc/{}/ns/net", self.holder.id()))?;
        thread::scope(|scope| {
            let thread = scope.spawn(|| {
                move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
                work()
            });
            thread.join().map_err(|_| anyhow!("a thread panicked"))?
        })
    }

    /// Runs a tool such as `ip` or `tc` in the namespace.
    pub fn run(&self, program: &str, arguments: &str) -> Result<()> {
        let output = self.enter(|| {
            let output = Command::new(program).args(arguments.split(' ')).output();
            Ok(output.map_err(|error| Unsupported(format!("cannot run {program}: {error}")))?)
        })?;
        let message = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{program} {arguments}: {}",
            message.trim()
        );
        Ok(())
    }

    fn ip(&self, arguments: &str) -> Result<()> {
        self.run("ip", arguments)
    }
}

impl Drop for Netns {
    fn drop(&mut self) {
        // Waiting closes the holder's input.
        let _ = self.holder.wait();
    }
}

/// Two new namespaces with a veth pair between them, and no route to anywhere else.
pub struct PodNetwork {
    pub node: Netns,
    pub pod: Netns,
    pub pod_address: Ipv4Addr,
}

impl PodNetwork {
    pub const NODE_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
    pub const POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

    pub fn new() -> Result<Self> {
        Self::between(Self::NODE_ADDRESS, Self::POD_ADDRESS)
    }

    /// With two addresses of one /24.
    pub fn between(node_address: Ipv4Addr, pod_address: Ipv4Addr) -> Result<Self> {
        let (node, pod) = (Netns::new()?, Netns::new()?);
        // BusyBox cannot name the peer, so let the kernel name both ends.
        node.ip("link add type veth")
            .map_err(|error| Unsupported(format!("no veth devices: {error:#}")))?;
        node.ip(&format!("link set veth1 netns {}", pod.holder.id()))?;
        for (netns, device, address) in
            [(&node, "veth0", node_address), (&pod, "veth1", pod_address)]
        {
            netns.ip(&format!("addr add {address}/24 dev {device}"))?;
            netns.ip(&format!("link set {device} up"))?;
        }
        Ok(Self {
            node,
            pod,
            pod_address,
        })
    }

    /// Starts a server on the pod's address.
    pub fn serve(&self, container: &Cgroup) -> Result<Server> {
        self.pod.enter(|| Server::start(container, self.config()))
    }

    /// The same, with its port not yet open.
    pub fn serve_closed(&self, container: &Cgroup) -> Result<Server> {
        (self.pod).enter(|| Server::start_closed(container, self.config()))
    }

    /// Starts a prober on the node's side.
    pub fn prober(&self, cgroup: &Cgroup) -> Result<Prober> {
        self.node.enter(|| Prober::start(cgroup))
    }

    fn config(&self) -> Config {
        Config {
            ip: self.pod_address.into(),
            ..Config::default()
        }
    }
}
