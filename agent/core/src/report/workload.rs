//! The part of the report about the pods of one workload together.

use std::net::SocketAddr;

use serde::Serialize;

use super::{Advice, Cause, Certainty, Container, Tally};
use crate::{family, units::CgroupId};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// Their names, in the order of `replicas`.
    pub pods: Vec<String>,
    #[serde(skip)]
    pub summary: Tally,
    /// By their first failure; those with none come last.
    pub replicas: Vec<Replica>,
    #[serde(skip)]
    pub patterns: Vec<Shape>,
    /// With one value for all its pods. Each names the container in `leads` that it is for.
    #[serde(skip)]
    pub advice: Vec<Advice>,
    /// For each container's name: the most harmed of those that have today's settings.
    #[serde(skip)]
    pub leads: Vec<CgroupId>,
}

impl Workload {
    pub fn label(&self) -> String {
        family::label(&self.namespace, &self.kind, &self.name)
    }

    /// With one pod, that pod's report says it all.
    pub fn has_several_pods(&self) -> bool {
        self.pods.len() > 1
    }

    pub fn has(&self, container: &Container) -> bool {
        container.workload() == Some((&self.namespace, &self.kind, &self.name))
    }
}

/// One pod. Its cause, use and limit are those of its most harmed container.
#[derive(Clone, Debug, Serialize)]
pub struct Replica {
    pub pod: String,
    pub node: Option<String>,
    /// It was removed while it was traced.
    pub gone: bool,
    /// A probe failed, or a container ended otherwise than by an ordinary stop.
    pub hurt: bool,
    pub probes: u64,
    pub failed: u64,
    pub restarts: u64,
    pub first_failure: Option<String>,
    /// Of most of its failures.
    pub cause: Option<Cause>,
    pub certainty: Option<Certainty>,
    pub used_millicores: Option<u64>,
    pub limit_millicores: Option<u64>,
    pub took_over: Option<TakeOver>,
}

/// Its use of CPU was steady, rose just after another pod went out, and then it failed too.
#[derive(Clone, Debug, Serialize)]
pub struct TakeOver {
    pub from: String,
    pub because: Outage,
    pub before_millicores: u64,
    pub after_millicores: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outage {
    Unready,
    Restarted,
    /// A probe whose role is not known failed as often in a row as kubelet acts on.
    Failing,
}

/// How the pods' failures go together.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Shape {
    /// The replicas say from whom, and how much.
    LoadMoved,
    /// With no `peer`, they failed for something that was not seen.
    AtOnce {
        pods: u64,
        peer: Option<SocketAddr>,
        certainty: Certainty,
    },
    OneNode {
        node: String,
        /// Its probes waited for CPUs that others had.
        short_of_cpu: bool,
        pods_elsewhere: u64,
    },
    /// Pods with other CPU or probe settings outlived some, and the advice is for the later ones.
    SettingsChanged { pods: u64, probes: u64, failed: u64 },
    /// Pods that ran side by side had different CPU limits. `None` is no limit.
    LimitsDiffer { highest_millicores: Option<u64> },
}
