//! What a scenario is made of. Steps are described in docs/scorecard.md.

use serde::{Deserialize, Serialize};
use throttletrace_tests::report::{Cause, Wait};
pub use throttletrace_tests::workload::process::Entry;

use crate::record::Attempt;
use crate::rhythm::Rhythm;
use crate::third_party::Recipe;

/// Environment variables.
pub type Settings = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    Rust(Model),
    Python(Model),
    Go,
    Node,
    Java { workers: usize },
    JavaVirtualThreads,
    ThirdParty(&'static Recipe),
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
    /// A Python script that runs the health steps itself.
    Exec(Entry),
    /// An exec probe with this command line.
    Command(&'static [&'static str]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Get(&'static str),
    /// A path and a body.
    Post(&'static str, &'static str),
    /// A command whose reply is one line, as Redis has them.
    Line(&'static str),
    /// A method, which is called with an empty message.
    Grpc(&'static str),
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
    Charts,
    /// Staged once the rules were finished.
    FirstSight,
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
    /// The server that its recipe needs takes connections, but answers none.
    PeerHangs,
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

/// A server in the pod's other container, which takes the probes and the requests and asks the
/// scenario's server at `UPSTREAM`.
#[derive(Clone, Copy, Debug)]
pub struct Front {
    pub recipe: &'static Recipe,
    pub millicores: Option<u64>,
}

/// The liveness probe of a server that starts under its limit.
#[derive(Clone, Copy, Debug)]
pub struct Liveness {
    pub initial_delay_s: u64,
    pub failure_threshold: u32,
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
    /// It has the probe of a public chart or manifest.
    pub from_a_chart: bool,
    pub first_sight: bool,
    /// The product is given the pod's manifest.
    pub with_spec: bool,
    pub server: Server,
    pub probe: Probe,
    pub millicores: u64,
    pub request_millicores: Option<u64>,
    /// About how many millicores it uses with no limit, where its traffic does not say.
    pub appetite: Option<u64>,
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
    /// With this it starts under its limit too, and is killed and restarted as kubelet would.
    pub liveness: Option<Liveness>,
    pub backlog: u32,
    pub env: Settings,
    /// Settings that end the failures at the same limit, where the runtime burns the quota.
    pub cure: Settings,
    pub traffic: Traffic,
    pub rhythm: Rhythm,
    /// From the start of the load to the first probe.
    pub lead_ms: u64,
    /// The clients connect before the limit is set, so none is in the accept queue.
    pub established: bool,
    pub background: Background,
    pub dependency: Option<Dependency>,
    pub sidecar: Option<Sidecar>,
    pub front: Option<Front>,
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
        let (probe, timeout_s) = match server {
            Server::ThirdParty(recipe) => (recipe.probe, recipe.timeout_s),
            _ => (Probe::Http, None),
        };
        Self {
            name,
            truth,
            wait: None,
            queued_behind_requests: false,
            from_the_field: false,
            from_a_chart: false,
            first_sight: false,
            with_spec: false,
            server,
            probe,
            request_millicores: None,
            appetite: None,
            millicores: 100,
            no_limit: false,
            pod_limit_only: false,
            health: "",
            work: "",
            job: "",
            startup: "",
            liveness: None,
            backlog: 128,
            env: &[],
            cure: &[],
            traffic: Traffic::None,
            rhythm: Rhythm::Steady,
            lead_ms: 1000,
            established: false,
            background: Background::None,
            dependency: None,
            sidecar: None,
            front: None,
            neighbour: None,
            trouble: Trouble::None,
            host_network: false,
            drop_packets: false,
            prober_flags: &[],
            timeout_s,
            passes_first: 0,
            probes: 3,
            period_ms: 3000,
            slowest_reply_ms: 0,
            whole_cpu: false,
            in_ci: false,
            applies_advice: false,
        }
    }

    pub fn recipe(&self) -> Option<&'static Recipe> {
        match self.server {
            Server::ThirdParty(recipe) => Some(recipe),
            _ => None,
        }
    }

    /// That of the server which takes the probes and the requests.
    pub fn asked_recipe(&self) -> Option<&'static Recipe> {
        self.front.map(|front| front.recipe).or(self.recipe())
    }

    pub fn recipes(&self) -> impl Iterator<Item = &'static Recipe> + use<> {
        let needed = self.recipe().and_then(|recipe| recipe.needs);
        let front = self.front.map(|front| front.recipe);
        [self.recipe(), needed, front].into_iter().flatten()
    }

    /// The name of the pod's other container, and its limit. A chart's pod has none to spare.
    pub fn other_container(&self) -> Option<(&'static str, Option<u64>)> {
        match self.front {
            Some(front) => Some(("front", front.millicores)),
            None if self.from_a_chart => None,
            None => Some(("istio-proxy", self.sidecar.map(|it| it.millicores))),
        }
    }

    /// The path that an HTTP probe asks for.
    pub fn probe_path(&self) -> &'static str {
        match self.asked_recipe() {
            Some(recipe) if self.health.is_empty() => recipe.health_path,
            Some(recipe) => recipe.deep_path,
            None if self.probe == Probe::Redirect => "/moved",
            None if self.sidecar.is_some() => "/app-health/app/livez",
            None => "/healthz",
        }
    }

    pub fn starts_under_its_limit(&self) -> bool {
        !self.startup.is_empty() || self.liveness.is_some()
    }

    /// Whether a run went well. A start has only to be up before its budget ends.
    pub fn passes(&self, run: &[Attempt]) -> bool {
        match self.liveness {
            Some(_) => !run.iter().all(Attempt::failed),
            None => !run.iter().any(Attempt::failed),
        }
    }

    pub fn groups(&self) -> Vec<Group> {
        let go_or_node = matches!(self.server, Server::Go | Server::Node)
            || self.recipe().is_some_and(|recipe| recipe.go_or_node);
        let exec = matches!(self.probe, Probe::Exec(_) | Probe::Command(_));
        let groups = [
            (Group::OwnServers, self.recipe().is_none()),
            (Group::ThirdParty, self.recipe().is_some()),
            (Group::BusyGoOrNode, go_or_node && self.is_busy()),
            (Group::Exec, exec),
            (Group::FieldCases, self.from_the_field),
            (Group::Charts, self.from_a_chart),
            (Group::FirstSight, self.first_sight),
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
        let one_thread = self.recipe().is_some_and(|recipe| recipe.one_thread);
        let most = match (self.traffic, self.appetite) {
            (_, Some(millicores)) => millicores,
            _ if self.neighbour.is_some() => return Self::ALL,
            // It spends its quota in bursts, and must not queue for a CPU meanwhile.
            _ if self.whole_cpu && limited => return 1000.min(2 * self.millicores),
            _ if self.whole_cpu => 1000,
            (Traffic::Steady { pause_ms: 0, .. }, _) if one_thread => 1000,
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
        let minds = |recipe: &Recipe| recipe.minds_the_hang_up || !self.health.is_empty();
        let minds_the_hang_up = self.health.contains("watch")
            || self.server == Server::Node
            || self.asked_recipe().is_some_and(minds);
        match self.truth.cause() {
            _ if !matches!(self.probe, Probe::Http | Probe::Redirect) => false,
            Some(Cause::Backlog | Cause::NotListening | Cause::Unreachable) => false,
            Some(Cause::AppError) => true,
            // A queue that grows holds the last probes until after the trace.
            _ if matches!(self.traffic, Traffic::Rate { .. }) => false,
            _ => !minds_the_hang_up && self.trouble != Trouble::Killed && self.liveness.is_none(),
        }
    }
}
