//! Reads the programs of Go processes on a thread of its own, as a file may be large or slow.

use std::{
    collections::HashMap,
    fs::File,
    os::unix::fs::MetadataExt,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread,
    time::{Duration, Instant},
};

use throttletrace_core::{event::GoUnreadable, go, record::abi::GoLayout, units::CgroupId};

/// A process that finds the queue full asks again at its next probe.
const MAX_WAITING: usize = 64;
/// Files whose layout is remembered. They are all forgotten to make room.
const MAX_FILES: usize = 1024;

#[derive(Clone, Copy)]
pub struct GoProcess {
    /// 0 if it is outside this PID namespace.
    pub pid: u32,
    pub cgroup: CgroupId,
    pub is_probed: bool,
}

#[derive(Clone, Copy)]
pub struct GoProgram {
    pub layout: GoLayout,
    pub follows_the_limit: bool,
}

pub type Finding = (GoProcess, Result<GoProgram, GoUnreadable>);

#[derive(Default)]
pub struct GoPrograms {
    /// The thread starts when it is first needed, and ends once this is dropped.
    reader: Option<(SyncSender<GoProcess>, Receiver<Finding>)>,
    waiting: usize,
}

impl GoPrograms {
    pub fn ask(&mut self, process: GoProcess) {
        if self.reader.is_none() {
            self.reader = start_reader();
        }
        if let Some((questions, _)) = &self.reader {
            self.waiting += usize::from(questions.try_send(process).is_ok());
        }
    }

    /// What has been found by the end of `patience`, or sooner if that is all.
    pub fn take(&mut self, patience: Duration) -> Vec<Finding> {
        let Some((_, findings)) = &self.reader else {
            return Vec::new();
        };
        let deadline = Instant::now() + patience;
        let next = |_| {
            findings
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .ok()
        };
        let found = Vec::from_iter((0..self.waiting).map_while(next));
        self.waiting -= found.len();
        found
    }
}

fn start_reader() -> Option<(SyncSender<GoProcess>, Receiver<Finding>)> {
    let (questions, asked) = sync_channel::<GoProcess>(MAX_WAITING);
    let (found, findings) = sync_channel(MAX_WAITING);
    let work = move || {
        let mut known = Known::new();
        let mut answers = asked.iter().map(|it| (it, program_of(it.pid, &mut known)));
        answers.try_for_each(|finding| found.send(finding))
    };
    thread::Builder::new().spawn(work).ok()?;
    Some((questions, findings))
}

/// By device, inode and time of last change.
type Known = HashMap<(u64, u64, i64, i64), Result<GoProgram, GoUnreadable>>;

fn program_of(pid: u32, known: &mut Known) -> Result<GoProgram, GoUnreadable> {
    let file = File::open(format!("/proc/{pid}/exe")).or(Err(GoUnreadable::Hidden))?;
    let about = file.metadata().or(Err(GoUnreadable::Hidden))?;
    if known.len() >= MAX_FILES {
        known.clear();
    }
    let identity = (about.dev(), about.ino(), about.ctime(), about.ctime_nsec());
    *known.entry(identity).or_insert_with(|| {
        Ok(GoProgram {
            layout: go::layout(&file)?,
            follows_the_limit: go::follows_the_limit(&file),
        })
    })
}
