//! What to trace, checked as far as it can be without loading anything.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;

use crate::{
    kernel::{Choice, preflight},
    node::{
        hierarchy::Hierarchy,
        replicas::Replicas,
        target::{Resolver, Target},
    },
};
use throttletrace_core::event::Reach;

const TICK: Duration = Duration::from_millis(100);

pub struct Plan {
    pub hierarchy: Hierarchy,
    pub host_root: PathBuf,
    pub targets: Vec<Target>,
    /// Workloads, whose pods are traced as they come.
    pub followed: Vec<Replicas>,
    /// Ports whose ordinary requests are timed.
    pub request_ports: Vec<u16>,
    /// Paths whose requests count as probes, whoever sends them.
    pub probe_paths: Vec<String>,
    pub hooks: Choice,
    pub reach: Reach,
    /// The time between two rounds.
    pub gap: Duration,
    /// For a recorder: how long it rests after a failure, and after its start.
    pub idle_after: Option<Duration>,
}

impl Plan {
    /// With nothing `given` or `followed`, every pod on the node.
    pub fn new(
        given: &[String],
        mut followed: Vec<Replicas>,
        host_root: &Path,
        hooks: Choice,
    ) -> Result<Self> {
        preflight::privileges()?;
        preflight::lockdown(host_root)?;
        let hierarchy = Hierarchy::find(host_root)?;
        let (resolver, mut targets) = (Resolver::new(&hierarchy, host_root), Vec::new());
        for name in given {
            match resolver.find(name)? {
                Some(target) => targets.push(target),
                None => followed
                    .push(Replicas::find(&resolver, name)?.ok_or_else(|| resolver.no_match(name))?),
            }
        }
        if targets.is_empty() && followed.is_empty() {
            targets.push(resolver.all_pods()?);
        }
        Ok(Self {
            hierarchy,
            host_root: host_root.into(),
            targets,
            followed,
            request_ports: Vec::new(),
            probe_paths: Vec::new(),
            hooks,
            reach: Reach::default(),
            gap: TICK,
            idle_after: None,
        })
    }

    pub fn labels(&self) -> Vec<String> {
        let named = self.targets.iter().map(|target| target.label.clone());
        Vec::from_iter(named.chain(self.followed.iter().map(Replicas::label)))
    }

    /// For `try`: puts in a workload's place the pod that its limits have held back for longest.
    pub fn pick_the_worst_replica(&mut self) {
        let Some(replicas) = self.followed.pop() else {
            return;
        };
        let hierarchy = &self.hierarchy;
        let throttled_ns = |target: &Target| {
            let levels = hierarchy.walk(&target.scope).into_iter();
            let counters = levels.filter_map(|(id, path)| hierarchy.counters(id, &path));
            counters.map(|it| it.throttled_ns).sum::<u64>()
        };
        let all = replicas.targets(&Resolver::new(hierarchy, &self.host_root));
        self.targets
            .extend(all.into_iter().max_by_key(throttled_ns));
    }
}
