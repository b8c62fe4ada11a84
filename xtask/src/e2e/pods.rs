//! The pods of `xtask/guest/kubelet/etc/kubernetes/manifests`, and what is true of each.

pub const NAMESPACE: &str = "shop";

pub struct Pod {
    /// kubelet adds the node's name to that of a static pod.
    pub name: &'static str,
    pub container: &'static str,
    pub probe_path: &'static str,
    /// Why its probes time out, for a pod that is put in trouble.
    pub cause: Option<&'static str>,
    pub restarts: bool,
}

pub const PODS: [Pod; 3] = [
    Pod {
        name: "busy-node1",
        container: "api",
        probe_path: "/healthz",
        cause: Some("throttling"),
        restarts: true,
    },
    Pod {
        name: "sleepy-node1",
        container: "worker",
        probe_path: "/ready",
        cause: Some("blocked"),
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
