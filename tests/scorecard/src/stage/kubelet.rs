//! Whoever sends a scenario's probes.

use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use throttletrace_tests::cgroup::Cgroup;
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::Prober;
use throttletrace_tests::workload::process::Process;

use super::network::Network;
use crate::record::Attempt;
use crate::scenario::{Entry, Probe, Scenario};
use crate::toolchain::{Argv, Toolchain};
use crate::variables::Env;

pub enum Kubelet {
    Go(Process),
    /// Plain HTTP only, for machines without Go.
    Rust(Prober, SocketAddr),
    /// Like containerd, it starts the clock at the exec and ends a late command with SIGKILL.
    Runtime {
        entry: Entry,
        container: Cgroup,
        timeout: Duration,
        argv: Argv,
        env: Env,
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
        let path = scenario.probe_path();
        let kind = match scenario.probe {
            Probe::Https => "-kind=https",
            Probe::Tcp => "-kind=tcp",
            Probe::Grpc => "-kind=grpc",
            _ => &format!("-path={path}"),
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

    /// Sends exec probes to a container's new instance.
    pub fn follow(&mut self, instance: &Cgroup) {
        if let Self::Runtime { container, .. } = self {
            *container = instance.clone();
        }
    }

    pub fn probe(&mut self, network: &Network) -> Result<Attempt> {
        match self {
            Self::Go(process) => Ok(serde_json::from_str(&process.ask("")?)?),
            Self::Rust(prober, address) => {
                timed(|| Ok(prober.probe(*address, "/healthz")?.outcome))
            }
            Self::Runtime {
                entry,
                container,
                timeout,
                argv,
                env,
            } => {
                // In a throttled container the exec can come half a second after the fork.
                let start = || Process::start_by(*entry, container, argv, env);
                let command = network.pod().enter(start)?;
                timed(|| {
                    Ok(match command.finish_within(*timeout)? {
                        Some(status) if status.success() => Outcome::Ok,
                        Some(_) => Outcome::Failed,
                        None => Outcome::Timeout,
                    })
                })
            }
        }
    }
}

fn timed(probe: impl FnOnce() -> Result<Outcome>) -> Result<Attempt> {
    let (since_epoch, start) = (
        SystemTime::now().duration_since(UNIX_EPOCH)?,
        Instant::now(),
    );
    Ok(Attempt {
        start_ns: since_epoch.as_nanos().try_into()?,
        outcome: probe()?,
        took_ns: Some(start.elapsed().as_nanos().try_into()?),
    })
}
