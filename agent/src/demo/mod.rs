//! A small, real incident: a throttled server in a cgroup of its own, and a prober on loopback.

mod cgroup;
mod prober;
mod server;

use std::{
    io::{BufRead, BufReader, Write},
    net::SocketAddr,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};

use self::cgroup::DemoCgroup;
pub use self::server::{serve, serve_example};
use crate::node::hierarchy::Hierarchy;

pub const STORY: &str = "A server with two busy threads gets a CPU limit of 100m. /healthz needs 60 ms of CPU. \
    /ready needs none, but waits 1.3 s as if for a database. Both miss their 1 s timeout while throttled; \
    a higher limit would mend only one. This takes about 15 s.";

const ROUNDS: u32 = 4;

/// Its server is ended and its cgroup removed when it is dropped.
pub struct Incident {
    server: Server,
    cgroup: DemoCgroup,
    address: SocketAddr,
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        // These fail only if it has already ended.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Incident {
    pub fn stage(hierarchy: &Hierarchy) -> Result<Self> {
        let cgroup = DemoCgroup::create(hierarchy)?;
        let mut command = Command::new("/proc/self/exe");
        // Its own process group keeps a terminal's Ctrl-C for us.
        command
            .arg0("throttletrace")
            .arg("demo-server")
            .process_group(0);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut server = Server(child.context("cannot start the demo's server")?);
        cgroup.admit(server.0.id())?;
        server
            .0
            .stdin
            .as_mut()
            .context("no pipe to the demo's server")?
            .write_all(b"\n")?;
        let mut line = String::new();
        BufReader::new(
            server
                .0
                .stdout
                .take()
                .context("no pipe from the demo's server")?,
        )
        .read_line(&mut line)?;
        let address = line
            .trim()
            .parse()
            .context("the demo's server did not start\nIs the loopback interface up?")?;
        Ok(Self {
            server,
            cgroup,
            address,
        })
    }

    pub fn target(&self) -> String {
        self.cgroup.folder().to_string_lossy().into()
    }

    /// Probes both endpoints as kubelet would, and leaves time for the late replies.
    pub async fn probe(&self) {
        log::debug!("probing process {} at {}", self.server.0.id(), self.address);
        for _ in 0..ROUNDS {
            let round = tokio::time::sleep(Duration::from_millis(3500));
            tokio::join!(
                prober::get(self.address, "/healthz"),
                prober::get(self.address, "/ready"),
                round
            );
        }
    }
}
