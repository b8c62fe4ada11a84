//! Starts a program in a cgroup as a runtime does: a child enters the cgroup and then execs.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use throttletrace_tests::clock::PATIENCE;

use crate::scenario::Entry;

/// Killed when dropped, with its children. Each program also ends when its input closes.
pub struct Process {
    child: Child,
    lines: Receiver<String>,
    /// Its output is not read while this is locked.
    reading: Arc<Mutex<()>>,
}

impl Process {
    pub fn start(cgroups: &[&Path], argv: &[OsString], env: &[(&str, String)]) -> Result<Self> {
        Self::start_by(Entry::Joins, cgroups, argv, env)
    }

    /// Returns as the program is exec'd.
    pub fn start_by(
        entry: Entry,
        cgroups: &[&Path],
        argv: &[OsString],
        env: &[(&str, String)],
    ) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .args(["--enter", "--"])
            .args(argv)
            .envs(env.iter().cloned())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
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
        let mut process = Self {
            child,
            lines,
            reading,
        };
        let to_join = match entry {
            Entry::Joins => serde_json::to_string(cgroups)?,
            Entry::IsMoved => join(cgroups, process.child.id()).map(|()| "[]".into())?,
        };
        process
            .ask(&to_join)
            .with_context(|| format!("cannot start {argv:?}"))?;
        Ok(process)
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

fn join(cgroups: &[impl AsRef<Path>], pid: u32) -> io::Result<()> {
    (cgroups.iter())
        .try_for_each(|dir| fs::write(dir.as_ref().join("cgroup.procs"), pid.to_string()))
}

/// The child's side of [`Process::start`].
pub fn enter(argv: &[String]) -> Result<()> {
    let (program, arguments) = argv.split_first().context("no program")?;
    let cgroups = io::stdin()
        .lines()
        .next()
        .context("the parent has gone")??;
    join(
        &serde_json::from_str::<Vec<String>>(&cgroups)?,
        process::id(),
    )?;
    println!("entered");
    Err(Command::new(program).args(arguments).exec()).context(program.clone())
}
