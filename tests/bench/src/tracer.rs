//! The tracers that are compared, and what the kernel says of their programs.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use throttletrace_tests::clock::{sleep_ms, wait_until};
use throttletrace_tests::metrics::{self, Scrape};
use throttletrace_tests::product::{self, Running, Signal};

use crate::debian::Debian;
use crate::stage::Stage;

#[derive(Clone, Copy)]
pub enum Tracer<'a> {
    Ours {
        hooks: &'static str,
    },
    /// Of both pods. It is idle where a trace rests.
    Recorder,
    Runqlat(&'a Debian),
    Bpftrace(&'a Debian),
    Empty {
        is_armed: bool,
    },
}

pub fn our_command(stage: &Stage, hooks: &str) -> Result<Command> {
    let mut command = product::command()?;
    command.args(["--json", "--hooks", hooks, "--cgroup"]);
    command.arg(&stage.traced.pod.spec.name);
    Ok(stage.node.host(command))
}

impl Tracer<'_> {
    pub fn name(self) -> String {
        match self {
            Self::Ours { hooks: "auto" } => "throttletrace".into(),
            Self::Ours { hooks } => hooks.into(),
            Self::Recorder => "idle recorder".into(),
            Self::Runqlat(_) => "runqlat -c".into(),
            Self::Bpftrace(_) => "bpftrace".into(),
            Self::Empty { is_armed: false } => "empty resting hooks".into(),
            Self::Empty { is_armed: true } => "empty armed hooks".into(),
        }
    }

    /// Returns once its hooks are attached.
    pub fn start(self, stage: &mut Stage) -> Result<Attached> {
        let (cgroup, incidents) = (stage.traced.v2.dir(), TempDir::new()?);
        let mut command = match self {
            Self::Ours { hooks } => our_command(stage, hooks)?,
            Self::Recorder => {
                let mut command = product::command()?;
                command.args(["record", "--listen=127.0.0.1:0", "--idle-after=1s"]);
                command.args(["--cgroup", &stage.pods.path(), "--dir"]);
                command.arg(incidents.path());
                stage.node.host(command)
            }
            Self::Runqlat(debian) => {
                let mut command = debian.command("usr/sbin/runqlat");
                command.arg("-c").arg(cgroup);
                command
            }
            Self::Bpftrace(debian) => {
                // It needs tracefs, which is mounted where only it can see it.
                let script = "mount -t tracefs tracefs /sys/kernel/tracing; exec \"$@\" >&2";
                let mut command = product::piped("unshare");
                command.args(["--mount", "sh", "-c", script, "sh"]);
                command.args(debian.argv("usr/bin/bpftrace"));
                command.args(["-B", "none", "-e", include_str!("../runqlat.bt")]);
                command.arg(fs::metadata(cgroup)?.ino().to_string());
                command
            }
            Self::Empty { is_armed } => {
                let mut command = product::piped(std::env::current_exe()?);
                command.arg(format!("--empty-hooks={is_armed}"));
                command
            }
        };
        let mut running = Running::spawn(&mut command)?;
        stage.system.add(running.pid())?;
        match self {
            // It does not flush its greeting into a pipe.
            Self::Runqlat(_) => wait_until("runqlat has attached its three programs", || {
                Ok(descriptors(running.pid(), "link_id").len() >= 3)
            })?,
            _ => running.wait_for_line(|line| line.starts_with("Tracing"))?,
        }
        if let Self::Recorder = self {
            (stage.prober).probe_patiently(stage.server.address, "/healthz")?;
            let address = metrics::address_of(&running)?;
            wait_until("the recorder is idle", || {
                Ok(Scrape::of(address)?.sum("tier_seconds_total", &[("tier", "idle")]) > 0.0)
            })?;
        }
        sleep_ms(50);
        Ok(Attached(running, Some(incidents)))
    }
}

/// The number after `key` in each of a process's descriptors that has one.
fn descriptors(pid: u32, key: &str) -> Vec<(u64, String)> {
    let entries = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter();
    let texts = (entries.flatten().flatten()).filter_map(|one| fs::read_to_string(one.path()).ok());
    Vec::from_iter(texts.filter_map(|text| Some((field(&text, key)?, text))))
}

/// The kernel's memory in a process's BPF maps.
pub fn tables_mib(pid: u32) -> f64 {
    let maps = descriptors(pid, "map_id").into_iter();
    let maps =
        BTreeMap::from_iter(maps.filter_map(|(id, text)| Some((id, field(&text, "memlock")?))));
    maps.values().sum::<u64>() as f64 / f64::from(1 << 20)
}

/// Reads a line such as `VmRSS:  120 kB`.
pub fn field(text: &str, key: &str) -> Option<u64> {
    let rest = (text.lines()).find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// With the folder that it writes to.
pub struct Attached(pub Running, pub Option<TempDir>);

impl Attached {
    /// The time spent in its programs. It grows only while the kernel's statistics are on.
    pub fn hook_ns(&self) -> Result<u64> {
        self.of_programs("run_time_ns")
    }

    /// How often its programs have run, in the same way.
    pub fn runs(&self) -> Result<u64> {
        self.of_programs("run_cnt")
    }

    fn of_programs(&self, key: &str) -> Result<u64> {
        let programs = descriptors(self.0.pid(), key).into_iter();
        let mut times = Vec::from_iter(programs.map(|(ns, text)| (field(&text, "prog_id"), ns)));
        times.sort();
        times.dedup_by_key(|(id, _)| *id);
        ensure!(!times.is_empty(), "the tracer has no program to time");
        Ok(times.iter().map(|(_, ns)| ns).sum())
    }

    pub fn stop(self) -> Result<()> {
        let finished = self.0.signal(Signal::INT)?;
        drop(self.1);
        ensure!(finished.status.success(), "{finished}");
        Ok(())
    }
}
