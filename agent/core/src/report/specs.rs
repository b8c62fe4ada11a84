//! Where a `--pod-spec` file and the trace do not go together.

use std::collections::BTreeSet;

use super::{Advice, Fix};
use crate::event::ProbeRole;

/// Workloads are named as `Deployment shop/api`.
#[derive(Clone, Debug, Default)]
pub struct SpecGaps {
    /// Where the files describe no traced pod: what they do describe.
    pub unused: Vec<String>,
    pub ties: Vec<Tie>,
    /// Each with its container.
    pub differences: Vec<(String, Difference)>,
    /// Advice that the file already follows, by its cgroup and its probe.
    pub followed: BTreeSet<(String, Fix, Option<String>)>,
}

impl SpecGaps {
    pub fn follows(&self, advice: &Advice) -> bool {
        (self.followed).contains(&(advice.cgroup.clone(), advice.fix, advice.probe.clone()))
    }
}

/// Several workloads fit one pod equally well.
#[derive(Clone, Debug, PartialEq)]
pub struct Tie {
    pub pod: String,
    pub workloads: Vec<String>,
    /// The only one with probes, if there is one.
    pub used: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Difference {
    /// In millicores.
    Limit {
        file: Option<u64>,
        traced: Option<u64>,
    },
    /// The prober gave up after `traced_ns`, or else was still waiting then.
    Timeout {
        probe: String,
        file_s: u32,
        traced_ns: u64,
        gave_up: bool,
    },
    /// A probe that was traced, and is not in the file.
    Lacks(String),
    /// By the API server, as are the next.
    Setting {
        role: ProbeRole,
        field: &'static str,
        file: u32,
        live: u32,
    },
    Owner {
        file: String,
        live: String,
    },
}
