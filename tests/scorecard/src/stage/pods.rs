//! A scenario's cgroups, with the limits that kubelet would give them.

use anyhow::Result;
use throttletrace_tests::cgroup::{Cgroup, Hierarchy, Limit, Sandbox};
use throttletrace_tests::freezer::Freezer;
use throttletrace_tests::node::{Driver, Node, Pod};

use crate::scenario::{Scenario, Trouble};

pub struct Pods {
    pub node: Node,
    pub pod: Pod,
    pub app: Cgroup,
    pub sidecar: Cgroup,
    /// Outside every pod, for kubelet and the product.
    pub system: Cgroup,
    pub freezer: Option<Freezer>,
    _sandbox: Sandbox,
}

impl Pods {
    pub fn new(trouble: Trouble) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let node = Node::new(&sandbox, Driver::Systemd)?;
        let (pod, [mut app, sidecar]) = node.deploy("api", ["app", "istio-proxy"])?;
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
            sidecar,
            freezer,
            _sandbox: sandbox,
        })
    }

    /// The pod's limit is the sum of its containers'.
    pub fn limit(&self, scenario: &Scenario) -> Result<()> {
        let set_limit =
            |cgroup: &Cgroup, millicores| cgroup.set_limit(Limit::millicores(millicores));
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
