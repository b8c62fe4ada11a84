//! A node and a pod, with addresses that no other scenario has.

use std::net::Ipv4Addr;
use std::process;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::Result;
use throttletrace_tests::netns::{Netns, PodNetwork};

pub struct Network {
    pair: PodNetwork,
    host_network: bool,
    pub node_ip: Ipv4Addr,
    pub pod_ip: Ipv4Addr,
}

impl Network {
    pub fn new(host_network: bool) -> Result<Self> {
        // A trace sees every prober on the machine, and knows its pod by address.
        static COUNT: AtomicU8 = AtomicU8::new(0);
        let (subnet, run) = (COUNT.fetch_add(1, Ordering::Relaxed), process::id() as u8);
        let [node_ip, pod_ip] = [1, 2].map(|host| Ipv4Addr::new(10, run, subnet, host));
        Ok(Self {
            pair: PodNetwork::between(node_ip, pod_ip)?,
            host_network,
            node_ip,
            pod_ip: if host_network { node_ip } else { pod_ip },
        })
    }

    pub fn node(&self) -> &Netns {
        &self.pair.node
    }

    pub fn pod(&self) -> &Netns {
        if self.host_network {
            &self.pair.node
        } else {
            &self.pair.pod
        }
    }

    /// Silently drops what the node sends to the pod, as a firewall would.
    pub fn drop_packets(&self) -> Result<()> {
        let device = if self.host_network { "lo" } else { "veth0" };
        (self.node()).run("tc", &format!("qdisc add dev {device} root blackhole"))
    }
}
