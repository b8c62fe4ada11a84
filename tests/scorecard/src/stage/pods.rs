//! A scenario's cgroups, with the limits that kubelet would give them.

use anyhow::{Context, Result};
use throttletrace_tests::cgroup::{Cgroup, Hierarchy, Limit, Sandbox};
use throttletrace_tests::freezer::Freezer;
use throttletrace_tests::node::{Driver, Node, Pod};

use crate::scenario::{Scenario, Trouble};

pub struct Pods {
    pub node: Node,
    pub pod: Pod,
    pub app: Cgroup,
    other: Option<Cgroup>,
    /// Outside every pod, for kubelet and the product.
    pub system: Cgroup,
    pub freezer: Option<Freezer>,
    /// Of the instances of the app that have been removed.
    earlier_percent: u64,
    _sandbox: Sandbox,
}

impl Pods {
    pub fn new(scenario: &Scenario) -> Result<Self> {
        let trouble = scenario.trouble;
        let sandbox = Sandbox::new()?;
        let node = Node::new(&sandbox, Driver::Systemd)?;
        let (pod, [mut app]) = node.deploy("api", ["app"])?;
        let add = |(name, _)| node.container(&pod, name).map(|added| added.cgroup);
        let other = scenario.other_container().map(add).transpose()?;
        if let Some(millicores) = scenario.request_millicores {
            pod.cgroup.set_request(millicores)?;
            app.set_request(millicores)?;
        }
        if let Trouble::MemoryLimit { mib } = trouble {
            app.limit_memory(mib << 20)?;
        }
        let freezer = match trouble {
            Trouble::Frozen if app.is_v2() => Some(Freezer::new(&mut app, Hierarchy::V2)?),
            Trouble::Frozen => Some(Freezer::new(&mut app, Hierarchy::V1Freezer)?),
            _ => None,
        };
        Ok(Self {
            system: node.system()?,
            node,
            pod,
            app,
            other,
            freezer,
            earlier_percent: 0,
            _sandbox: sandbox,
        })
    }

    pub fn other(&self) -> Result<&Cgroup> {
        self.other.as_ref().context("the pod has one container")
    }

    /// The pod's limit is the sum of its containers', and it has none if one of them has none.
    pub fn limit(&self, scenario: &Scenario) -> Result<()> {
        let set_limit =
            |cgroup: &Cgroup, millicores| cgroup.set_limit(Limit::millicores(millicores));
        let sidecar = scenario.other_container().and_then(|(_, limit)| limit);
        if sidecar.is_some() || scenario.front.is_none() {
            set_limit(&self.pod.cgroup, scenario.millicores + sidecar.unwrap_or(0))?;
        }
        if !scenario.pod_limit_only {
            set_limit(&self.app, scenario.millicores)?;
        }
        sidecar.map_or(Ok(()), |millicores| set_limit(self.other()?, millicores))
    }

    /// Gives the app a new cgroup, as a restart does. The old one must have no process left.
    pub fn renew_app(&mut self) -> Result<()> {
        self.earlier_percent = self.throttled_percent()?;
        self.app.remove()?;
        self.app = self.node.container(&self.pod, "app")?.cgroup;
        Ok(())
    }

    pub fn throttled_percent(&self) -> Result<u64> {
        let mut highest = self.earlier_percent;
        for cgroup in [&self.pod.cgroup, &self.app].into_iter().chain(&self.other) {
            let stat = cgroup.stat()?;
            highest = highest.max(stat.throttled_periods * 100 / stat.periods.max(1));
        }
        Ok(highest)
    }
}
