//! Runs other programs, with errors that say which one failed.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};

const POLL: Duration = Duration::from_millis(100);

/// What a program printed, and how it ended.
pub struct Transcript {
    pub stdout: String,
    pub status: ExitStatus,
}

pub trait CommandExt {
    /// Runs to the end, with output going to the terminal.
    fn run(&mut self) -> Result<()>;

    /// Runs to the end and returns stdout. Stderr is shown only on failure.
    fn read(&mut self) -> Result<String>;

    /// Runs to the end, showing stdout as it comes and also returning it.
    ///
    /// The program is killed after `limit`, and gets SIGTERM if xtask ends in any way.
    fn watch(&mut self, limit: Duration) -> Result<Transcript>;

    /// The command line, for messages.
    fn line(&self) -> String;

    /// What to say when the program does not start.
    fn cannot_start(&self) -> String;
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| self.cannot_start())?;
        ensure!(status.success(), "`{}` failed ({status})", self.line());
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| self.cannot_start())?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let message = format!("`{}` failed ({})\n{stderr}", self.line(), output.status);
            bail!("{}", message.trim_end());
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn watch(&mut self, limit: Duration) -> Result<Transcript> {
        die_with_parent(self);
        let child = self.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| self.cannot_start())?;
        let chunks = forward(child.stdout.take().context("stdout is not a pipe")?);
        let deadline = Instant::now() + limit;
        let mut stdout = Vec::new();
        let status = loop {
            // Asked first, so that all which the program wrote is read before the loop ends.
            let status = child.try_wait()?;
            match (chunks.recv_timeout(POLL), status) {
                (Ok(chunk), _) => {
                    io::stdout().write_all(&chunk)?;
                    io::stdout().flush()?;
                    stdout.extend(chunk);
                }
                (Err(_), Some(status)) => break status,
                (Err(RecvTimeoutError::Disconnected), None) => thread::sleep(POLL),
                (Err(RecvTimeoutError::Timeout), None) => {}
            }
            if Instant::now() > deadline {
                let limit = humantime::format_duration(limit);
                child
                    .kill()
                    .with_context(|| format!("cannot stop it after {limit}"))?;
                child.wait()?;
                bail!("it was still running after {limit}, and was killed");
            }
        };
        let stdout = String::from_utf8_lossy(&stdout).into_owned();
        Ok(Transcript { stdout, status })
    }

    fn line(&self) -> String {
        let words = [self.get_program()].into_iter().chain(self.get_args());
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        words.join(" ")
    }

    fn cannot_start(&self) -> String {
        let program = self.get_program().display();
        format!("cannot start `{program}`; check that it is installed and on PATH")
    }
}

/// Reads on another thread, as a pipe cannot be read with a timeout.
fn forward(mut pipe: impl Read + Send + 'static) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            if sender.send(buffer[..length].to_vec()).is_err() {
                break;
            }
        }
    });
    receiver
}

#[cfg(target_os = "linux")]
#[expect(
    unsafe_code,
    reason = "only the child can ask for its own death signal"
)]
fn die_with_parent(command: &mut Command) {
    use rustix::process::{Signal, set_parent_process_death_signal};
    use std::os::unix::process::CommandExt;

    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
}

#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}

/// Looks a program up on PATH.
pub fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn watching_keeps_the_status_of_a_failure() {
        let transcript = shell("exit 7").watch(Duration::from_secs(60)).unwrap();
        assert_eq!(transcript.status.code(), Some(7));
    }

    #[test]
    fn watching_kills_a_program_that_overruns() {
        let result = shell("exec sleep 60").watch(Duration::from_millis(200));
        let error = result.err().unwrap().to_string();
        assert!(error.contains("still running after 200ms"), "{error}");
    }
}
