//! The parent's end of a process in a cgroup: a workload of ours, or any other program.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Role, VARIABLE, send, write_line};
use crate::cgroup::Cgroup;
use crate::clock::PATIENCE;

/// How a runtime's child gets into the container's cgroup.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entry {
    Joins,
    /// By its parent, as runc does it.
    IsMoved,
}

/// Killed when dropped, with its children. Each program must also end when its input closes.
pub struct Process {
    child: Child,
    lines: Receiver<String>,
    /// Its output is not read while this is locked.
    reading: Arc<Mutex<()>>,
}

impl Process {
    /// Starts a program as a runtime does: a child enters the cgroup and then execs.
    pub fn start(cgroup: &Cgroup, argv: &[OsString], env: &[(&str, String)]) -> Result<Self> {
        Self::start_by(Entry::Joins, cgroup, argv, env)
    }

    /// Returns as the program is exec'd.
    pub fn start_by(
        entry: Entry,
        cgroup: &Cgroup,
        argv: &[OsString],
        env: &[(&str, String)],
    ) -> Result<Self> {
        let mut process = Self::idle(env)?;
        let joins = match entry {
            Entry::Joins => cgroup.procs_files(),
            Entry::IsMoved => cgroup.add(process.pid()).map(|()| Vec::new())?,
        };
        process.send(&Role::Program(argv.into(), joins))?;
        (process.receive::<()>()).with_context(|| format!("cannot start {argv:?}"))?;
        Ok(process)
    }

    pub(super) fn spawn(cgroup: &Cgroup, role: &Role) -> Result<Self> {
        let mut process = Self::idle(&[])?;
        cgroup.add(process.pid())?;
        process.send(role)?;
        Ok(process)
    }

    /// The child does nothing until it has its role, so all its work is in the cgroup.
    fn idle(env: &[(&str, String)]) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .env(VARIABLE, "1")
            .envs(env.iter().cloned())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start a workload")?;
        let output = BufReader::new(child.stdout.take().context("no pipe")?);
        let (sender, lines) = mpsc::channel();
        let reading = Arc::new(Mutex::new(()));
        let gate = Arc::clone(&reading);
        thread::spawn(move || {
            let mut lines = output.lines().map_while(Result::ok);
            lines.try_for_each(|line| {
                drop(gate.lock());
                sender.send(line)
            })
        });
        Ok(Self {
            child,
            lines,
            reading,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        write_line(self.child.stdin.as_mut().context("no pipe")?, message)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_str(&self.line()?)?)
    }

    pub fn line(&self) -> Result<String> {
        self.lines
            .recv_timeout(PATIENCE)
            .context("a workload did not answer")
    }

    pub fn ask(&mut self, line: &str) -> Result<String> {
        writeln!(self.child.stdin.as_mut().context("no pipe")?, "{line}")?;
        self.line()
    }

    pub fn while_unread<T>(&self, work: impl FnOnce() -> T) -> T {
        let _held = self.reading.lock();
        work()
    }

    /// `None` if it had to be killed.
    pub fn finish_within(mut self, timeout: Duration) -> Result<Option<ExitStatus>> {
        let deadline = Instant::now() + timeout;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.lines.recv_timeout(left) {
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => return Ok(None),
                Err(RecvTimeoutError::Disconnected) => return Ok(Some(self.child.wait()?)),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once it has been waited for, its id may be another's.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        let _ = self.child.wait();
    }
}

/// The child's side of [`Process::start`].
pub(super) fn exec(argv: &[OsString], joins: &[PathBuf]) -> Result<()> {
    let (program, arguments) = argv.split_first().context("no program")?;
    for file in joins {
        fs::write(file, process::id().to_string())?;
    }
    send(&())?;
    let mut command = Command::new(program);
    let error = command.args(arguments).env_remove(VARIABLE).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}
