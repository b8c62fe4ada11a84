//! A second process, which puts the limit back if the first dies or hangs.
//!
//! It reads journals from a pipe, one on each line. `null` dismisses it.

use std::{
    fs::{File, OpenOptions},
    io::{BufRead, BufReader, Read, Write},
    os::{
        fd::OwnedFd,
        unix::{fs::OpenOptionsExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::fs::{CWD, Mode, mkfifoat};

use super::dial::Journal;
use throttletrace_core::event::Left;

/// Not the product's, so that `pkill -9 throttletrace` spares it.
const NAME: &std::ffi::CStr = c"undo-cpu-limit";
/// Journals come every few seconds at most, so this is a process that is stopped or stuck.
const SILENCE: Duration = Duration::from_secs(30);
/// For the guard's container to start.
const START_PATIENCE: Duration = Duration::from_secs(120);
/// For an API server to come back.
const UNDO_PATIENCE: Duration = Duration::from_secs(600);

pub struct Guard {
    pipe: File,
    keeper: Keeper,
}

enum Keeper {
    Child(Child),
    /// It listens on this named pipe, and removes that once the limit is back.
    Neighbour(PathBuf),
}

/// Whichever end comes first makes it.
fn make_pipe(path: &Path) {
    let _ = mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR);
}

impl Guard {
    /// The guard shares `lock`, so that no other experiment begins before it has done.
    pub fn spawn(lock: Option<&File>) -> Result<Self> {
        let lock = lock.map(File::try_clone).transpose()?;
        let mut child = Command::new("/proc/self/exe")
            .arg0(&*NAME.to_string_lossy())
            .arg("undo")
            // Out of reach of the terminal's signals.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(lock.map_or_else(Stdio::null, Stdio::from))
            .spawn()
            .context("cannot start the process that puts the limit back after a kill")?;
        let pipe = child.stdin.take().context("the guard has no pipe")?;
        Ok(Self {
            pipe: OwnedFd::from(pipe).into(),
            keeper: Keeper::Child(child),
        })
    }

    /// Waits until a guard listens on the named pipe.
    pub fn join(path: &Path) -> Result<Self> {
        make_pipe(path);
        let deadline = Instant::now() + START_PATIENCE;
        let mut options = OpenOptions::new();
        options.write(true).custom_flags(libc::O_NONBLOCK);
        loop {
            match options.open(path) {
                Ok(pipe) => {
                    return Ok(Self {
                        pipe,
                        keeper: Keeper::Neighbour(path.into()),
                    });
                }
                Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(100)),
                Err(error) => {
                    let why = "the container that puts the limit back after a kill has not started";
                    return Err(error).context(why);
                }
            }
        }
    }

    pub fn tell(&mut self, journal: &Journal) -> Result<()> {
        let line = serde_json::to_string(journal)? + "\n";
        Ok(self.pipe.write_all(line.as_bytes())?)
    }

    /// Whether it has taken this process for dead, and has put the limit back.
    pub fn has_taken_over(&mut self) -> bool {
        match &mut self.keeper {
            Keeper::Child(child) => {
                matches!(child.try_wait(), Ok(Some(status)) if status.success())
            }
            Keeper::Neighbour(pipe) => !pipe.exists(),
        }
    }

    pub fn dismiss(mut self) {
        let _ = self.pipe.write_all(b"null\n");
        drop(self.pipe);
        if let Keeper::Child(mut child) = self.keeper {
            let _ = child.wait();
        }
    }
}

/// The guard's end of the pipe: the named one, or else standard input.
pub fn listen(path: Option<&Path>) -> Result<Box<dyn Read + Send>> {
    let _ = rustix::thread::set_name(NAME);
    let Some(path) = path else {
        return Ok(Box::new(std::io::stdin()));
    };
    make_pipe(path);
    let pipe = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok(Box::new(pipe))
}

/// Returns what became of the limit, if it fell to the guard to put it back.
pub fn keep(pipe: Box<dyn Read + Send>) -> Result<Option<Left>> {
    let (sender, journals) = mpsc::sync_channel(1);
    thread::Builder::new().spawn(move || {
        let lines = BufReader::new(pipe).lines().map_while(Result::ok);
        // A line that a kill has cut short speaks of a change that was not made.
        let mut journals = lines.flat_map(|line| serde_json::from_str::<Option<Journal>>(&line));
        journals.try_for_each(|journal| sender.send(journal).ok())
    })?;
    let mut latest = None;
    loop {
        match journals.recv_timeout(SILENCE) {
            Ok(journal) => latest = journal,
            Err(RecvTimeoutError::Timeout) if latest.is_none() => {}
            Err(_) => {
                return Ok(latest.map(|journal| match journal.undo(UNDO_PATIENCE) {
                    Left::Raised(why) => Left::Raised(journal.reach().within(&why)),
                    left => left,
                }));
            }
        }
    }
}
