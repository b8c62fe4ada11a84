//! A server with a cgroup and a prober of its own, so that several can be probed at once.

use anyhow::Result;
use throttletrace_tests::cgroup::{Cgroup, Limit};
use throttletrace_tests::ensure_staged;
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::{Attempt, Client, Prober};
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

    /// With its server held to one CPU.
    pub fn pinned(sandbox: &Cgroup, name: &str, cpu: usize) -> Result<Self> {
        let config = Config {
            cpu: Some(cpu),
            ..Config::default()
        };
        Self::start(sandbox, sandbox.child(name)?, config)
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
        self.attempt(client, path, outcome).map(drop)
    }

    /// Like [`Self::expect`], for a probe that must pass within that many ms.
    pub fn expect_within(&mut self, path: &str, ms: u64) -> Result<()> {
        let attempt = self.attempt(Client::Kubelet, path, Outcome::Ok)?;
        attempt.took_under(ms)
    }

    /// Like [`Self::expect`], for a timeout during which the kernel throttles it most of the time.
    pub fn expect_throttled(&mut self, client: Client, path: &str) -> Result<()> {
        let before = self.cgroup.stat()?;
        self.expect(client, path, Outcome::Timeout)?;
        let after = self.cgroup.stat()?;
        let throttled = after.throttled_periods - before.throttled_periods;
        let periods = after.periods - before.periods;
        ensure_staged!(
            throttled * 3 > periods * 2,
            "the kernel throttled {throttled} of {periods} periods of {path}"
        );
        Ok(())
    }

    fn attempt(&mut self, client: Client, path: &str, outcome: Outcome) -> Result<Attempt> {
        let attempt = (self.prober).expect(client, self.server.address, path, outcome)?;
        self.server.wait_for_answer(path).map(|()| attempt)
    }
}
