//! Starts a program in a cgroup as a runtime does: a child enters the cgroup and then execs.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use throttletrace_tests::cgroup::Cgroup;
use throttletrace_tests::clock::PATIENCE;

use crate::scenario::Entry;

/// Killed when dropped. Each program also ends when its input closes.
pub struct Process {
    child: Child,
    lines: Receiver<String>,
}

impl Process {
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
        let mut child = Command::new(env::current_exe()?)
            .args(["--enter", "--"])
            .args(argv)
            .envs(env.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().context("no pipe")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = output.lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.send(line))
        });
        let mut process = Self { child, lines };
        let to_join = match entry {
            Entry::Joins => cgroup.dir().display().to_string(),
            Entry::IsMoved => cgroup.add(process.child.id()).map(|()| String::new())?,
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

    /// For a program that prints nothing. `None` if it had to be killed.
    pub fn finish_within(mut self, timeout: Duration) -> Result<Option<ExitStatus>> {
        match self.lines.recv_timeout(timeout) {
            Err(RecvTimeoutError::Timeout) => Ok(None),
            _ => Ok(Some(self.child.wait()?)),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The child's side of [`Process::start`].
pub fn enter(argv: &[String]) -> Result<()> {
    let (program, arguments) = argv.split_first().context("no program")?;
    let cgroup = io::stdin()
        .lines()
        .next()
        .context("the parent has gone")??;
    if !cgroup.is_empty() {
        fs::write(
            Path::new(&cgroup).join("cgroup.procs"),
            process::id().to_string(),
        )?;
    }
    println!("entered");
    Err(Command::new(program).args(arguments).exec()).context(program.clone())
}
