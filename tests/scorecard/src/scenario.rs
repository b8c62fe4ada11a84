//! What a scenario is made of. Steps are described in docs/scorecard.md.

use serde::{Deserialize, Serialize};
use throttletrace_tests::report::{Cause, Wait};
pub use throttletrace_tests::workload::process::Entry;

use crate::third_party::Package;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    Rust(Model),
    Python(Model),
    Go,
    Node,
    Java { workers: usize },
    JavaVirtualThreads,
    ThirdParty(Package),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    Threads,
    Pool(usize),
    Single,
    Loop,
    /// One thread that switches between tasks, and never calls epoll or poll.
    Tasks,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Probe {
    Http,
    /// HTTP to a path that redirects to the health endpoint.
    Redirect,
    Https,
    Tcp,
    Grpc,
    /// A Python script that runs the health steps itself, or for Redis `redis-cli ping`.
    Exec(Entry),
}

/// Why the probes are meant to fail.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Truth {
    /// They pass with no limit. The report names this cause: `throttling` itself, or the full
    /// queue, closed port or error that it led to.
    Limit(Cause),
    /// They fail with no limit too.
    Other(Cause),
    /// They pass, throttled as the pod is.
    Harmless,
}

impl Truth {
    pub fn cause(self) -> Option<Cause> {
        match self {
            Self::Limit(cause) | Self::Other(cause) => Some(cause),
            Self::Harmless => None,
        }
    }

    pub fn is_limit(self) -> bool {
        matches!(self, Self::Limit(_))
    }
}

/// The figures that a scenario counts towards. It can be in several.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Group {
    OwnServers,
    ThirdParty,
    BusyGoOrNode,
    Exec,
    FieldCases,
    /// The server writes its reply in the end, though the prober may have gone.
    Replies,
}

/// Requests on the server's ordinary route.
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
    /// From new clients, however many are still waiting.
    Rate {
        per_second: u32,
    },
}

/// What the node does to the container, with its CPU limit and without.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    None,
    /// As its last probe times out.
    Killed,
    /// From the start of each probe until after its timeout.
    Frozen,
    /// Nobody reads its standard output for that long.
    UnreadLog,
    /// The name server loses each query once.
    LostQuery,
    MemoryLimit {
        mib: u64,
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
    /// The wait that the report should name.
    pub wait: Option<Wait>,
    /// The report should say that the probe waited behind other requests.
    pub queued_behind_requests: bool,
    pub from_the_field: bool,
    pub server: Server,
    pub probe: Probe,
    pub millicores: u64,
    /// It has no limit to lift.
    pub no_limit: bool,
    /// The containers have no limit of their own.
    pub pod_limit_only: bool,
    pub health: &'static str,
    pub work: &'static str,
    /// What an event loop does between its turns, for as long as the load lasts.
    pub job: &'static str,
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
    pub trouble: Trouble,
    pub host_network: bool,
    pub drop_packets: bool,
    pub prober_flags: &'static [&'static str],
    /// In place of the prober's own.
    pub timeout_s: Option<u64>,
    /// Probes that come before the load and the trouble, and pass.
    pub passes_first: u32,
    pub probes: u32,
    /// Long enough for one probe's leftover work to end before the next.
    pub period_ms: u64,
    /// How long a reply may take, where that is longer than the period.
    pub slowest_reply_ms: u64,
    /// A handler needs a whole CPU for a second or more.
    pub whole_cpu: bool,
    pub in_ci: bool,
    pub applies_advice: bool,
}

impl Scenario {
    /// The demand of a run with a neighbour, or on every CPU, which needs the machine to itself.
    pub const ALL: u64 = u64::MAX;

    pub const fn new(name: &'static str, server: Server, truth: Truth) -> Self {
        Self {
            name,
            truth,
            wait: None,
            queued_behind_requests: false,
            from_the_field: false,
            server,
            probe: Probe::Http,
            millicores: 100,
            no_limit: false,
            pod_limit_only: false,
            health: "",
            work: "",
            job: "",
            startup: "",
            backlog: 128,
            env: &[],
            traffic: Traffic::None,
            established: false,
            background: Background::None,
            dependency: None,
            sidecar: None,
            neighbour: None,
            trouble: Trouble::None,
            host_network: false,
            drop_packets: false,
            prober_flags: &[],
            timeout_s: None,
            passes_first: 0,
            probes: 3,
            period_ms: 3000,
            slowest_reply_ms: 0,
            whole_cpu: false,
            in_ci: false,
            applies_advice: false,
        }
    }

    pub fn package(&self) -> Option<Package> {
        match self.server {
            Server::ThirdParty(package) => Some(package),
            _ => None,
        }
    }

    pub fn groups(&self) -> Vec<Group> {
        use Package::{Caddy, Express, Prometheus};
        let go_or_node = matches!(
            self.server,
            Server::Go | Server::Node | Server::ThirdParty(Caddy | Express | Prometheus)
        );
        let groups = [
            (Group::OwnServers, self.package().is_none()),
            (Group::ThirdParty, self.package().is_some()),
            (Group::BusyGoOrNode, go_or_node && self.is_busy()),
            (Group::Exec, matches!(self.probe, Probe::Exec(_))),
            (Group::FieldCases, self.from_the_field),
            (Group::Replies, self.replies()),
        ];
        Vec::from_iter(groups.iter().filter(|one| one.1).map(|one| one.0))
    }

    /// Whether something beside the probes is meant to keep the pod at its limit.
    pub fn is_kept_throttled(&self) -> bool {
        !self.no_limit && (self.is_busy() || self.background != Background::None)
    }

    /// Whether it is the sidecar's limit that holds the probes up, if any does.
    pub fn is_of_the_sidecar(&self) -> bool {
        self.sidecar.is_some() && self.background == Background::Sidecar
    }

    /// About how many millicores a run uses.
    pub fn demand(&self, limited: bool) -> u64 {
        let most = match (self.traffic, self.package()) {
            _ if self.neighbour.is_some() => return Self::ALL,
            // It spends its quota in bursts, and must not queue for a CPU meanwhile.
            _ if self.whole_cpu && limited => return 1000.min(2 * self.millicores),
            _ if self.whole_cpu => 1000,
            (Traffic::Steady { pause_ms: 0, .. }, Some(Package::Express | Package::Nginx)) => 1000,
            (Traffic::Steady { pause_ms: 0, .. }, Some(Package::Redis | Package::Uvicorn)) => 1000,
            (Traffic::Steady { pause_ms: 0, .. }, _) => Self::ALL,
            _ if self.is_busy() || self.background != Background::None => 450,
            _ => 200,
        };
        if limited && !self.no_limit {
            most.min(self.millicores + 50)
        } else {
            most
        }
    }

    fn is_busy(&self) -> bool {
        matches!(self.traffic, Traffic::Steady { .. } | Traffic::Rate { .. })
            || !self.job.is_empty()
    }

    /// By its construction, as a prober that has gone cannot see a reply.
    fn replies(&self) -> bool {
        use Package::{Express, Uvicorn};
        let minds_the_hang_up = self.health.contains("watch")
            || matches!(
                self.server,
                Server::Node | Server::ThirdParty(Express | Uvicorn)
            )
            || (self.package().is_some() && !self.health.is_empty());
        match self.truth.cause() {
            _ if !matches!(self.probe, Probe::Http | Probe::Redirect) => false,
            Some(Cause::Backlog | Cause::NotListening | Cause::Unreachable) => false,
            Some(Cause::AppError) => true,
            // A queue that grows holds the last probes until after the trace.
            _ if matches!(self.traffic, Traffic::Rate { .. }) => false,
            _ => !minds_the_hang_up && self.trouble != Trouble::Killed,
        }
    }
}
