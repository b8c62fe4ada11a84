//! A third-party server's processes, as a runtime starts and stops them.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use throttletrace_tests::cgroup::Cgroup;
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::workload::process::Process;

use crate::variables::Env;

/// `terminationGracePeriodSeconds`, cut short.
const GRACE: Duration = Duration::from_secs(2);

/// Every process of its cgroup is killed when this is dropped.
pub struct Container {
    cgroup: Cgroup,
    /// Ends the server should the scorecard be killed, as only our own servers watch their input.
    _warden: Process,
    first: Process,
}

impl Container {
    /// `command` takes the place of the container's first process, as after an entrypoint script.
    pub fn start(
        cgroup: &Cgroup,
        outside: &Cgroup,
        command: &str,
        dir: &Path,
        env: &Env,
    ) -> Result<Self> {
        let shell = |line: String| ["sh", "-c", &line].map(OsString::from);
        let env = [env.clone(), vec![("DIR", dir.display().to_string())]].concat();
        let line = format!(r#"cd "$DIR"; exec {command} </dev/null >>log 2>&1"#);
        let first = Process::start(cgroup, &shell(line), &env)?;
        let line = format!("read -r _; kill -KILL -{}", first.pid());
        Ok(Self {
            cgroup: cgroup.clone(),
            _warden: Process::start(outside, &shell(line), &[])?,
            first,
        })
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = Pid::from_raw(self.first.pid().try_into()?).context("no process")?;
        Ok(kill_process(pid, signal)?)
    }

    /// SIGTERM, and SIGKILL after the grace period.
    pub fn stop(self) -> Result<()> {
        self.signal(Signal::TERM)?;
        let deadline = Instant::now() + GRACE;
        while Instant::now() < deadline && self.pids().contains(&self.first.pid().try_into()?) {
            sleep_ms(20);
        }
        Ok(())
    }

    fn pids(&self) -> Vec<i32> {
        let text = fs::read_to_string(self.cgroup.dir().join("cgroup.procs")).unwrap_or_default();
        Vec::from_iter(text.lines().filter_map(|line| line.parse().ok()))
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // Some servers' children leave the process group, and one may fork meanwhile.
        for _ in 0..500 {
            let pids = self.pids();
            if pids.is_empty() {
                break;
            }
            for pid in pids.into_iter().filter_map(Pid::from_raw) {
                let _ = kill_process(pid, Signal::KILL);
            }
            sleep_ms(20);
        }
    }
}
