//! A scenario's cgroups, with the limits and weights that kubelet would give them.

use std::fs;
use std::path::Path;

use anyhow::Result;
use throttletrace_tests::cgroup::{Cgroup, Limit, Sandbox};
use throttletrace_tests::node::{Driver, Node, Pod, PodSpec};

use super::controllers::{self, Freezer, Twin};
use crate::scenario::{Scenario, Trouble};

pub struct Pods {
    pub node: Node,
    pub pod: Pod,
    pub app: Cgroup,
    pub sidecar: Cgroup,
    /// Outside every pod, for kubelet and the product.
    pub system: Cgroup,
    pub freezer: Option<Freezer>,
    memory: Option<Twin>,
    _sandbox: Sandbox,
}

impl Pods {
    pub fn new(trouble: Trouble) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let node = Node::new(&sandbox, Driver::Systemd)?;
        let pod = node.pod(PodSpec::new("shop", "api"))?;
        let app = node.container(&pod, "app")?.cgroup;
        Ok(Self {
            freezer: (trouble == Trouble::Frozen)
                .then(|| Freezer::new(&app))
                .transpose()?,
            memory: match trouble {
                Trouble::MemoryLimit { mib } => controllers::limit_memory(&sandbox, &app, mib)?,
                _ => None,
            },
            app,
            sidecar: node.container(&pod, "istio-proxy")?.cgroup,
            system: sandbox.child("system.slice")?,
            node,
            pod,
            _sandbox: sandbox,
        })
    }

    /// The app's cgroup in each hierarchy that the scenario uses.
    pub fn app_dirs(&self) -> Vec<&Path> {
        let freezer = self.freezer.iter().flat_map(|freezer| &freezer.twin);
        let twins = freezer.chain(&self.memory).map(Twin::dir);
        twins.chain([self.app.dir()]).collect()
    }

    /// Adds another pod, and returns its cgroup and its container's.
    pub fn add(&self, name: &str) -> Result<(Cgroup, Cgroup)> {
        let pod = self.node.pod(PodSpec::new("shop", name))?;
        let container = self.node.container(&pod, name)?.cgroup;
        Ok((pod.cgroup, container))
    }

    /// The pod's limit is the sum of its containers'.
    pub fn limit(&self, scenario: &Scenario) -> Result<()> {
        let sidecar = scenario.sidecar.map(|sidecar| sidecar.millicores);
        set_limit(&self.pod.cgroup, scenario.millicores + sidecar.unwrap_or(0))?;
        if !scenario.pod_limit_only {
            set_limit(&self.app, scenario.millicores)?;
        }
        sidecar.map_or(Ok(()), |millicores| set_limit(&self.sidecar, millicores))
    }

    pub fn throttled_percent(&self) -> Result<u64> {
        let mut highest = 0;
        for cgroup in [&self.pod.cgroup, &self.app, &self.sidecar] {
            let stat = cgroup.stat()?;
            highest = highest.max(stat.throttled_periods * 100 / stat.periods.max(1));
        }
        Ok(highest)
    }
}

pub fn set_limit(cgroup: &Cgroup, millicores: u64) -> Result<()> {
    cgroup.set_limit(Limit::ms(millicores / 10, 100))
}

pub fn set_request(cgroup: &Cgroup, millicores: u64) -> Result<()> {
    let shares = cgroup.dir().join("cpu.shares");
    if shares.exists() {
        fs::write(shares, (millicores * 1024 / 1000).to_string())?;
    } else {
        fs::write(
            cgroup.dir().join("cpu.weight"),
            (millicores / 10).to_string(),
        )?;
    }
    Ok(())
}
