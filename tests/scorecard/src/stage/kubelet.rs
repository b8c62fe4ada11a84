//! Whoever sends a scenario's probes.

use std::net::SocketAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use throttletrace_tests::cgroup::Cgroup;
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::{Prober, TIMEOUT};

use super::network::Network;
use super::process::Process;
use crate::record::Attempt;
use crate::scenario::{Entry, Probe, Scenario};
use crate::toolchain::{Argv, Toolchain};

pub enum Kubelet {
    Go(Process),
    /// Plain HTTP only, for machines without Go.
    Rust(Prober, SocketAddr),
    /// Like containerd, it starts the clock at the exec and ends a late command with SIGKILL.
    Runtime {
        entry: Entry,
        container: Cgroup,
        argv: Argv,
        env: Vec<(&'static str, String)>,
    },
}

impl Kubelet {
    /// Call inside the node's network namespace.
    pub fn start(
        scenario: &Scenario,
        tools: &Toolchain,
        cgroup: &Cgroup,
        address: SocketAddr,
    ) -> Result<Self> {
        if tools.go_prober.is_empty() {
            return Ok(Self::Rust(Prober::start(cgroup)?, address));
        }
        let kind = match scenario.probe {
            Probe::Https => "-kind=https",
            Probe::Tcp => "-kind=tcp",
            Probe::Grpc => "-kind=grpc",
            Probe::Redirect => "-path=/moved",
            _ if scenario.sidecar.is_some() => "-path=/app-health/app/livez",
            _ => "-path=/healthz",
        };
        let mut argv = tools.go_prober.clone();
        argv.extend([kind.into(), format!("-address={address}").into()]);
        argv.extend(scenario.prober_flags.iter().map(Into::into));
        let timeout = |seconds| format!("-timeout={seconds}s").into();
        argv.extend(scenario.timeout_s.map(timeout));
        let process = Process::start(cgroup, &argv, &[])?;
        process.line()?;
        Ok(Self::Go(process))
    }

    pub fn probe(&mut self, network: &Network) -> Result<Attempt> {
        let start_ns = SystemTime::now()
            .duration_since(UNIX_EPOCH)?
            .as_nanos()
            .try_into()?;
        let outcome = match self {
            Self::Go(process) => return Ok(serde_json::from_str(&process.ask("")?)?),
            Self::Rust(prober, address) => prober.probe(*address, "/healthz")?.outcome,
            Self::Runtime {
                entry,
                container,
                argv,
                env,
            } => {
                let run =
                    || Process::start_by(*entry, container, argv, env)?.finish_within(TIMEOUT);
                match network.pod().enter(run)? {
                    Some(status) if status.success() => Outcome::Ok,
                    Some(_) => Outcome::Failed,
                    None => Outcome::Timeout,
                }
            }
        };
        Ok(Attempt { start_ns, outcome })
    }
}
