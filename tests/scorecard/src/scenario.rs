//! What a scenario is made of. Steps are described in docs/scorecard.md.

use serde::{Deserialize, Serialize};

use crate::verdicts::Cause;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    Rust(Model),
    Python(Model),
    Go,
    Node,
    Java { workers: usize },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    Threads,
    Pool(usize),
    Single,
    Loop,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    Http,
    /// HTTP to a path that redirects to the health endpoint.
    Redirect,
    Https,
    Tcp,
    Grpc,
    /// A Python script that runs the health steps itself.
    Exec(Entry),
}

/// How a runtime's child gets into the container's cgroup.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entry {
    Joins,
    /// By its parent, as runc does it.
    IsMoved,
}

/// Why the probes are meant to fail.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Truth {
    /// They pass with no limit. The report names this cause: `throttling` itself, or the full
    /// queue or closed port that it led to.
    Limit(Cause),
    /// They fail with no limit too.
    Other(Cause),
    /// They pass, throttled as the pod is.
    Harmless,
}

/// Which of the figures a scenario counts towards.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    Main,
    /// Counts as `Main`, and is shown by itself too: a killed command never finishes its path.
    Exec,
    BusyGoOrNode,
    WallClockSpin,
}

/// Requests for `/work`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Traffic {
    None,
    /// This many, just before each probe.
    Burst(usize),
    /// One to the dependency, just before each probe.
    DependencyBurst,
    /// From clients that each wait for a reply, pause, and ask again.
    Steady {
        clients: usize,
        pause_ms: u64,
    },
}

/// Where a process that spends quota runs, beside the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Background {
    None,
    App,
    /// In the pod's other container.
    Sidecar,
}

/// Another pod, which the `call` step asks.
#[derive(Clone, Copy, Debug)]
pub struct Dependency {
    pub work: &'static str,
    pub millicores: Option<u64>,
}

/// Istio's agent, which takes kubelet's probe and makes its own.
#[derive(Clone, Copy, Debug)]
pub struct Sidecar {
    pub steps: &'static str,
    pub millicores: u64,
}

/// A pod that never rests, on the server's CPU. Both requests are in millicores.
#[derive(Clone, Copy, Debug)]
pub struct Neighbour {
    pub our_request: u64,
    pub its_request: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub name: &'static str,
    pub truth: Truth,
    pub server: Server,
    pub probe: Probe,
    pub millicores: u64,
    /// The containers have no limit of their own.
    pub pod_limit_only: bool,
    pub health: &'static str,
    pub work: &'static str,
    /// If there are any steps, the server starts under its limit, and probes don't wait for it.
    pub startup: &'static str,
    pub backlog: u32,
    pub env: &'static [(&'static str, &'static str)],
    pub traffic: Traffic,
    /// The clients connect before the limit is set, so none is in the accept queue.
    pub established: bool,
    pub background: Background,
    pub dependency: Option<Dependency>,
    pub sidecar: Option<Sidecar>,
    pub neighbour: Option<Neighbour>,
    pub host_network: bool,
    pub drop_packets: bool,
    pub prober_flags: &'static [&'static str],
    /// In place of the prober's own.
    pub timeout_s: Option<u64>,
    pub probes: u32,
    /// Long enough for one probe's leftover work to end before the next.
    pub period_ms: u64,
    /// It needs a whole CPU, so no other scenario runs meanwhile.
    pub alone: bool,
    pub in_ci: bool,
    pub applies_advice: bool,
}

impl Scenario {
    pub const fn new(name: &'static str, server: Server, truth: Truth) -> Self {
        Self {
            name,
            truth,
            server,
            probe: Probe::Http,
            millicores: 100,
            pod_limit_only: false,
            health: "",
            work: "",
            startup: "",
            backlog: 128,
            env: &[],
            traffic: Traffic::None,
            established: false,
            background: Background::None,
            dependency: None,
            sidecar: None,
            neighbour: None,
            host_network: false,
            drop_packets: false,
            prober_flags: &[],
            timeout_s: None,
            probes: 3,
            period_ms: 3000,
            alone: false,
            in_ci: false,
            applies_advice: false,
        }
    }

    pub fn group(&self) -> Group {
        let busy = matches!(self.traffic, Traffic::Steady { .. });
        match self.server {
            _ if self.health.contains("spin:") => Group::WallClockSpin,
            Server::Go | Server::Node if busy => Group::BusyGoOrNode,
            _ if matches!(self.probe, Probe::Exec(_)) => Group::Exec,
            _ => Group::Main,
        }
    }
}
