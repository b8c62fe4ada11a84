//! What a pod's spec and the API server add. Nothing here may hold a secret: no headers,
//! arguments, environment or probe output.

use serde::{Deserialize, Serialize};

use super::Kind;

/// The probes of one pod, or of each pod of a workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub source: SpecSource,
    pub namespace: Option<String>,
    /// The pod's name; for a workload or a static pod, the part before its suffix.
    pub name: Option<String>,
    /// Of the object with that name, which says what suffix its pods get. None for a `generateName`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    pub containers: Vec<ContainerSpec>,
    /// What a patch must change: the workload that makes the pod, or else the `Pod` itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// It has `spec.resources`, and so cannot be resized.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub has_own_resources: bool,
}

/// A later spec with the same one replaces the earlier.
pub type SpecKey = (SpecSource, [Option<String>; 3]);

impl Spec {
    /// From files, in all.
    pub const MAX_GIVEN: usize = 16_384;

    pub fn key(&self) -> SpecKey {
        let parts = [&self.name, &self.namespace, &self.kind];
        (self.source, parts.map(Option::clone))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    /// Its API group, unless that is one of Kubernetes' own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl Owner {
    /// For a pod that has no other, or none that is known.
    pub fn pod(name: &str) -> Self {
        Self {
            kind: "Pod".into(),
            name: name.into(),
            group: None,
        }
    }
}

/// The most trusted first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpecSource {
    #[default]
    File,
    Api,
    Manifest,
    /// There was no spec.
    Inferred,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ContainerSpec {
    pub name: String,
    /// Listed among the init containers.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub sidecar: bool,
    /// Whether a webhook added it, so that the owner's template lacks it. `None` if not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub injected: Option<bool>,
    pub cpu_request_millicores: Option<u64>,
    pub cpu_limit_millicores: Option<u64>,
    pub probes: Vec<ProbeSpec>,
}

/// With kubelet's defaults filled in, and named ports resolved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeSpec {
    pub role: ProbeRole,
    pub kind: Kind,
    pub port: Option<u16>,
    /// Starts with a slash, and has no query.
    pub path: Option<String>,
    /// For an exec: its [`command_digest`].
    pub digest: Option<u16>,
    pub timeout_s: u32,
    pub period_s: u32,
    pub initial_delay_s: u32,
    pub failure_threshold: u32,
    pub success_threshold: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeRole {
    Startup,
    Liveness,
    Readiness,
}

impl ProbeRole {
    pub fn name(self) -> &'static str {
        match self {
            Self::Startup => "startup",
            Self::Liveness => "liveness",
            Self::Readiness => "readiness",
        }
    }
}

/// Something that the API server says of a pod. It may come twice, and late.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodEvent {
    /// RFC 3339, by the cluster's clock; good to a second at best.
    pub time: String,
    pub namespace: String,
    pub pod: String,
    pub container: Option<String>,
    pub says: Says,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Says {
    /// An Unhealthy event, which stands for `count` failures so far.
    ProbeFailed {
        role: ProbeRole,
        count: u32,
    },
    /// A Killing event for a failed probe.
    KilledByProbe {
        role: ProbeRole,
    },
    Evicted,
    Deleted,
    /// From a container's status. The id has no runtime prefix.
    Terminated {
        container_id: String,
        exit_code: u32,
        oom_killed: bool,
    },
    /// The server could not be asked; `why` is a few words with the next step.
    Unavailable {
        why: String,
    },
}

/// Pods of a traced workload that are in none of its captures.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Untraced {
    pub why: WhyUntraced,
    pub node: Option<String>,
    pub count: u64,
    /// The names of the first of them.
    pub pods: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhyUntraced {
    /// Its debug pod never traced, or stopped early.
    NodeFailed,
    PastTheCap,
    /// Their node was traced, and its tracer never met them.
    NotFound,
    /// The API server stopped listing the pods, so there may be new ones.
    NotListed,
}

impl Untraced {
    const MAX_NAMED: usize = 100;

    pub fn new(why: WhyUntraced, node: Option<&str>, pods: &[&str]) -> Self {
        Self {
            why,
            node: node.map(String::from),
            count: pods.len() as u64,
            pods: Vec::from_iter(pods.iter().take(Self::MAX_NAMED).map(|it| it.to_string())),
        }
    }
}

/// Tells an exec probe's command from others. Sixteen bits are too few to give an argument away.
pub fn command_digest<'a>(program: &'a [u8], arguments: impl IntoIterator<Item = &'a [u8]>) -> u16 {
    /// The kernel side copies only the start of a command line.
    const COMPARED_BYTES: usize = 200;
    let name = program
        .rsplit(|byte| *byte == b'/')
        .next()
        .unwrap_or(program);
    let mut crc = flate2::Crc::new();
    let words = [name]
        .into_iter()
        .chain(arguments)
        .flat_map(|word| word.iter().copied().chain([0]));
    crc.update(&words.take(COMPARED_BYTES).collect::<Vec<u8>>());
    crc.sum() as u16
}

/// kubelet's default for `failureThreshold`.
pub const USUAL_THRESHOLD: u32 = 3;
