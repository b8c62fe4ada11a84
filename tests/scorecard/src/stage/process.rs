//! Starts a program in a cgroup as a runtime does: a child joins the cgroup and then execs.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use throttletrace_tests::cgroup::Cgroup;
use throttletrace_tests::clock::PATIENCE;

/// Killed when dropped. Each program also ends when its input closes.
pub struct Process {
    child: Child,
    lines: Receiver<String>,
}

impl Process {
    /// Returns as the program is exec'd.
    pub fn start(cgroup: &Cgroup, argv: &[OsString], env: &[(&str, String)]) -> Result<Self> {
        let mut child = Command::new(env::current_exe()?)
            .arg("--enter")
            .arg(cgroup.dir())
            .arg("--")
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
        let process = Self { child, lines };
        process
            .line()
            .with_context(|| format!("cannot start {argv:?}"))?;
        Ok(process)
    }

    pub fn line(&self) -> Result<String> {
        self.lines
            .recv_timeout(PATIENCE)
            .context("a workload did not answer")
    }

    pub fn ask(&mut self) -> Result<String> {
        writeln!(self.child.stdin.as_mut().context("no pipe")?)?;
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
pub fn enter(cgroup: &Path, argv: &[String]) -> Result<()> {
    let (program, arguments) = argv.split_first().context("no program")?;
    fs::write(cgroup.join("cgroup.procs"), process::id().to_string())?;
    println!("entered");
    Err(Command::new(program).args(arguments).exec()).context(program.clone())
}
