//! The pods of `guest/kubelet/etc/kubernetes/manifests`, and what is true of each.

use throttletrace_tests::report::Cause;

pub const NAMESPACE: &str = "shop";

pub struct Pod {
    /// kubelet adds the node's name to that of a static pod.
    pub name: &'static str,
    pub container: &'static str,
    pub probe_path: &'static str,
    /// Why its probes time out, for a pod that is put in trouble.
    pub cause: Option<Cause>,
    pub restarts: bool,
}

pub const PODS: [Pod; 3] = [
    Pod {
        name: "busy-node1",
        container: "api",
        probe_path: "/healthz",
        cause: Some(Cause::Throttling),
        restarts: true,
    },
    Pod {
        name: "sleepy-node1",
        container: "worker",
        probe_path: "/ready",
        cause: Some(Cause::Blocked),
        restarts: false,
    },
    Pod {
        name: "healthy-node1",
        container: "web",
        probe_path: "/healthz",
        cause: None,
        restarts: false,
    },
];

const KINDS: &str = "kinds-node1";

pub const TARGETS: [&str; 4] = [PODS[0].name, PODS[1].name, PODS[2].name, KINDS];

/// One container's probes.
pub struct Series {
    pub pod: &'static str,
    pub container: &'static str,
    pub kind: &'static str,
    pub least_timeouts: usize,
}

pub const SERIES: [Series; 7] = [
    Series::http(&PODS[0]),
    Series::http(&PODS[1]),
    Series::http(&PODS[2]),
    Series::of_kind("https"),
    Series::of_kind("grpc"),
    Series::of_kind("tcp"),
    Series::of_kind("exec"),
];

impl Series {
    const fn http(pod: &Pod) -> Self {
        Self {
            pod: pod.name,
            container: pod.container,
            kind: "http",
            least_timeouts: if pod.cause.is_some() { 3 } else { 0 },
        }
    }

    const fn of_kind(kind: &'static str) -> Self {
        Self {
            pod: KINDS,
            container: kind,
            kind,
            least_timeouts: 3,
        }
    }
}
