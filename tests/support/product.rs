//! Runs the binary under test.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::{env, fmt, fs};

use anyhow::{Context, Result, anyhow, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};

use crate::clock::wait_until;
use crate::ensure_eq;
use crate::report::Report;

/// `THROTTLETRACE_BIN`, else the workspace's release build, else its debug build.
pub fn binary() -> Result<PathBuf> {
    if let Some(path) = env::var_os("THROTTLETRACE_BIN").map(PathBuf::from) {
        let missing = || format!("THROTTLETRACE_BIN is {}", path.display());
        return path.canonicalize().with_context(missing);
    }
    let target = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target");
    ["release", "debug"]
        .map(|profile| target.join(profile).join("throttletrace"))
        .into_iter()
        .find(|path| path.exists())
        .context("no binary to test: run `cargo build`, or set THROTTLETRACE_BIN")
}

/// The value for `--hooks`, from `THROTTLETRACE_HOOKS`.
pub fn hooks() -> String {
    env::var("THROTTLETRACE_HOOKS").unwrap_or_else(|_| "auto".into())
}

/// What a report calls them.
pub fn hook_set() -> String {
    hooks().replace("kprobes", "functions")
}

/// The binary with no arguments yet.
pub fn command() -> Result<Command> {
    Ok(piped(binary()?))
}

/// Any program, with its output set up for [`Running`].
pub fn piped(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .env("NO_COLOR", "1")
        // If the tests themselves run in a cluster, its API server is not theirs to ask.
        .env_remove("KUBERNETES_SERVICE_HOST")
        .env_remove("KUBECONFIG")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// A command that traces `targets` with the hooks under test.
pub fn trace(targets: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Command> {
    let mut command = command()?;
    command.args(["--hooks", &hooks()]);
    for target in targets {
        command.args(["--cgroup", target.as_ref()]);
    }
    Ok(command)
}

/// A command that tries higher limits on `target`, once it has consent.
pub fn try_limit(target: &str, phase_ms: u64) -> Result<Command> {
    let mut command = command()?;
    command.args(["try", "--hooks", &hooks(), "--cgroup", target]);
    command.arg(format!("--phase={phase_ms}ms"));
    Ok(command)
}

/// A command that reports on a capture.
pub fn replay(capture: impl AsRef<Path>) -> Result<Command> {
    let mut command = command()?;
    command.arg("report").arg(capture.as_ref());
    Ok(command)
}

pub fn run(command: &mut Command) -> Result<Finished> {
    Running::spawn(command)?.wait()
}

/// A process that is killed when dropped.
pub struct Running {
    child: Child,
    stdout: Collector,
    stderr: Collector,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let spawned = command.spawn();
        let mut child = spawned.with_context(|| format!("cannot run {command:?}"))?;
        Ok(Self {
            stdout: Collector::new(child.stdout.take()),
            stderr: Collector::new(child.stderr.take()),
            child,
        })
    }

    /// Returns once tracing is live.
    pub fn tracing(command: &mut Command) -> Result<Self> {
        let mut running = Self::spawn(command)?;
        running.wait_for_line(|line| line.starts_with("Tracing "))?;
        Ok(running)
    }

    /// Like [`Self::tracing`], in a process group of its own, as a shell would start it.
    pub fn tracing_as_job(command: &mut Command) -> Result<Self> {
        Self::tracing(command.process_group(0))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// The values of `key` that the kernel gives for its descriptors.
    pub fn fdinfo(&self, key: &str) -> Result<Vec<u64>> {
        let mut values = Vec::new();
        for entry in fs::read_dir(format!("/proc/{}/fdinfo", self.pid()))? {
            // The process opens and closes other files meanwhile.
            let info = fs::read_to_string(entry?.path()).unwrap_or_default();
            for value in info.lines().filter_map(|line| line.strip_prefix(key)) {
                values.push(value.trim_start_matches(':').trim().parse()?);
            }
        }
        Ok(values)
    }

    /// Waits for a line on stderr.
    pub fn wait_for_line(&mut self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        wait_until("the expected line is on stderr", || {
            let found = self.stderr.text().lines().any(&wanted);
            if let (false, Some(status)) = (found, self.child.try_wait()?) {
                self.stderr.finish()?;
                let found = self.stderr.text().lines().any(&wanted);
                ensure!(found, "it ended early, with {status}");
            }
            Ok(found)
        })
        .with_context(|| format!("stderr:\n{}", self.stderr.text()))
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    pub fn send(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends a signal that ends it.
    pub fn signal(mut self, signal: Signal) -> Result<Finished> {
        if !self.has_ended() {
            self.send(signal)?;
        }
        self.wait()
    }

    /// Interrupts the whole job, as a terminal does. Needs [`Self::tracing_as_job`].
    pub fn ctrl_c(self) -> Result<Finished> {
        kill_process_group(Pid::from_child(&self.child), Signal::INT)?;
        self.wait()
    }

    /// Stops a trace that has `--json`, and returns its report.
    pub fn report(self) -> Result<Report> {
        self.signal(Signal::TERM)?.live_report()
    }

    pub fn wait(mut self) -> Result<Finished> {
        wait_until("it exits", || Ok(self.child.try_wait()?.is_some()))
            .with_context(|| format!("stderr:\n{}", self.stderr.text()))?;
        Ok(Finished {
            status: self.child.wait()?,
            stdout: self.stdout.finish()?,
            stderr: self.stderr.finish()?,
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Drains a pipe, so that the process never blocks on it.
struct Collector {
    bytes: Arc<Mutex<Vec<u8>>>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Collector {
    fn new(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&bytes);
        let thread = pipe.map(|mut pipe| {
            thread::spawn(move || {
                let mut buffer = [0; 4096];
                while let length @ 1.. = pipe.read(&mut buffer)? {
                    let mut bytes = shared.lock().unwrap_or_else(PoisonError::into_inner);
                    bytes.extend_from_slice(&buffer[..length]);
                }
                Ok(())
            })
        });
        Self { bytes, thread }
    }

    fn text(&self) -> String {
        let bytes = self.bytes.lock().unwrap_or_else(PoisonError::into_inner);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn finish(&mut self) -> Result<String> {
        if let Some(thread) = self.thread.take() {
            wait_until("no process holds its output", || Ok(thread.is_finished()))?;
            thread.join().map_err(|_| anyhow!("a thread panicked"))??;
        }
        Ok(self.text())
    }
}

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn exits(&self, code: i32) -> Result<&Self> {
        ensure_eq!(self.status.code(), Some(code), "{self}");
        ensure!(!self.stderr.contains("panicked"), "{self}");
        Ok(self)
    }

    /// Checks that stderr has each of `phrases`, in any case.
    pub fn says(&self, phrases: &[&str]) -> Result<&Self> {
        self.has(&self.stderr, phrases).context("on stderr")
    }

    /// Checks that stdout has each of `phrases`, in any case.
    pub fn prints(&self, phrases: &[&str]) -> Result<&Self> {
        self.has(&self.stdout, phrases).context("on stdout")
    }

    fn has(&self, text: &str, phrases: &[&str]) -> Result<&Self> {
        for phrase in phrases {
            ensure!(mentions(text, &[phrase]), "no {phrase:?}: {self}");
        }
        Ok(self)
    }

    /// Checks that stdout fits in 100 columns, and that no output has escape sequences.
    pub fn is_plain_text(&self) -> Result<&Self> {
        for line in self.stdout.lines() {
            ensure!(line.chars().count() <= 100, "over 100 columns: {line}");
        }
        let escapes = self.stdout.contains('\x1b') || self.stderr.contains('\x1b');
        ensure!(!escapes, "escape sequences in {:?}", self.to_string());
        Ok(self)
    }

    /// The report of a successful run with `--json`.
    pub fn report(&self) -> Result<Report> {
        Report::parse(&self.exits(0)?.stdout)
    }

    /// Like [`Self::report`], and checks that it used the hooks under test and ran to its end.
    pub fn live_report(&self) -> Result<Report> {
        let report = self.report()?;
        if hooks() != "auto" {
            ensure_eq!(report.hooks, hook_set());
        }
        ensure!(!report.cut, "a finished trace says that it is cut");
        Ok(report)
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            status,
            stdout,
            stderr,
        } = self;
        write!(
            f,
            "{status}\n--- stdout\n{stdout:.4000}\n--- stderr\n{stderr:.4000}"
        )
    }
}

/// Whether `text` has one of `phrases`, in any case and wherever its lines were wrapped.
pub fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .to_lowercase();
    phrases
        .iter()
        .any(|phrase| text.contains(&phrase.to_lowercase()))
}
