//! A server with a cgroup and a prober of its own, so that several can be probed at once.

use anyhow::Result;
use throttletrace_tests::cgroup::{Cgroup, Limit};
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::{Client, Prober};
use throttletrace_tests::workload::server::{Config, Server};

pub const LIMIT: Limit = Limit::ms(10, 100);

/// Takes 1.5 s under [`LIMIT`], and passes easily without it.
pub const BUSY: &str = "/cpu/150";
pub const SLEEPING: &str = "/sleep/1300";

pub struct Subject {
    pub cgroup: Cgroup,
    pub server: Server,
    pub prober: Prober,
}

impl Subject {
    pub fn new(sandbox: &Cgroup, name: &str) -> Result<Self> {
        Self::start(sandbox, sandbox.child(name)?, Config::default())
    }

    pub fn start(sandbox: &Cgroup, cgroup: Cgroup, config: Config) -> Result<Self> {
        Ok(Self {
            server: Server::start(&cgroup, config)?,
            prober: Prober::start(&sandbox.child("kubelet")?)?,
            cgroup,
        })
    }

    /// Probes, and lets the handler finish: a verdict is only `measured` once the reply was seen.
    pub fn expect(&mut self, client: Client, path: &str, outcome: Outcome) -> Result<()> {
        self.prober
            .expect(client, self.server.address, path, outcome)?;
        self.server.wait_for_answer(path)
    }
}
