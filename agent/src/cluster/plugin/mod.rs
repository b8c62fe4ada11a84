//! The kubectl plugin's work: find the pod, run a debug pod on its node, and read that pod's log.

mod debug_pod;
mod kubectl;
mod lines;
mod log;
mod manifest;
mod namespace;
#[cfg(unix)]
mod proxy;
mod roster;
mod subject;
mod target;
mod trouble;
#[cfg(unix)]
mod watchdog;

use anyhow::anyhow;

pub use self::{
    debug_pod::DebugPod,
    kubectl::{Kubectl, Login, log_in},
    log::Log,
    manifest::{Settings, Work},
    namespace::offer_namespace,
    roster::{Order, Roster, first_pods, listings},
    subject::Subject,
    target::{Selection, Target},
};
use super::api::Fault;

/// The error for a request that failed for no more particular reason.
pub fn failed(what: &str, fault: &Fault) -> anyhow::Error {
    let next = match fault.code() {
        Some(401) => "Log in to the cluster again.",
        Some(403) => "Ask an administrator for the roles in deploy/rbac-plugin.yaml.",
        Some(_) => "Try again; `kubectl get nodes` shows whether the cluster is well.",
        None => "Check that `kubectl get pods` works with the same kubeconfig and context.",
    };
    anyhow!("cannot {what}: {fault}\n{next}")
}
