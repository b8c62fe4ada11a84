//! Writes incidents on a thread of its own, as a slow disk must never hold up tracing.

use std::{
    collections::VecDeque,
    io::{self, Write},
    path::PathBuf,
    sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::sync::watch;

use super::{history::Past, store::Store};
use throttletrace_core::render;
use throttletrace_core::{
    analysis::Analysis,
    capture::{Flaws, Numbering},
    event::{Event, Incident, Trigger},
    units::{CgroupId, Time},
};

/// When it is full, an incident waits in its pod's history.
const MAX_QUEUED: usize = 64;
/// Incidents kept in memory for another try; those that came first stay.
const MAX_FAILED: usize = 16;
/// Incidents whose names are remembered, so that they can be written again.
const MAX_NAMED: usize = 8192;
const CHORES_EVERY: Duration = Duration::from_secs(5);

/// Of a pod's latest incident that is on the disk: its first trigger's time, and its name.
pub type LastSaved = Option<(Time, String)>;

pub struct Job {
    pub home: CgroupId,
    /// Of the first trigger. With `home`, it tells one incident from another.
    pub since: Time,
    pub incident: Incident,
    pub past: Past,
    pub saved: watch::Sender<LastSaved>,
}

pub enum Outcome {
    /// With what the report says. An incident is new only the first time that it is written.
    Saved {
        path: PathBuf,
        answer: String,
        is_new: bool,
    },
    Failed(anyhow::Error),
}

pub struct Saver {
    jobs: SyncSender<Job>,
    thread: JoinHandle<usize>,
}

impl Saver {
    pub fn start(store: Store, tell: impl Fn(Outcome) + Send + 'static) -> Result<Self> {
        let (jobs, queue) = mpsc::sync_channel(MAX_QUEUED);
        let worker = Worker {
            store,
            named: VecDeque::new(),
            failed: Vec::new(),
        };
        let thread = thread::Builder::new()
            .name("saver".into())
            .spawn(move || worker.run(&queue, tell))
            .context("cannot start a thread to save incidents")?;
        Ok(Self { jobs, thread })
    }

    /// False if the queue is full and it was not told to `wait`.
    pub fn submit(&self, job: Job, wait: bool) -> bool {
        match wait {
            true => self.jobs.send(job).is_ok(),
            false => self.jobs.try_send(job).is_ok(),
        }
    }

    /// Returns how many incidents could still not be saved.
    pub fn finish(self) -> usize {
        drop(self.jobs);
        self.thread.join().unwrap_or(1)
    }
}

type Key = (CgroupId, Time, bool);

impl Job {
    fn key(&self) -> Key {
        (
            self.home,
            self.since,
            self.incident.trigger == Trigger::Signal,
        )
    }

    fn each_line(&self, mut each: impl FnMut(Event, &[u8]) -> io::Result<()>) -> io::Result<()> {
        let (mut numbering, mut line) = (Numbering::default(), Vec::new());
        self.past.replay(&self.incident, |event| {
            line.clear();
            numbering.append(&event, &mut line)?;
            each(event, &line)
        })
    }

    /// The size of its records after the header, and the report's answer.
    fn measure(&self) -> io::Result<(u64, String)> {
        let (mut analysis, mut bytes) = (Analysis::default(), 0);
        self.each_line(|event, line| {
            if !matches!(event, Event::Header(_)) {
                bytes += line.len() as u64;
            }
            analysis.push(event);
            Ok(())
        })?;
        Ok((bytes, render::answer(&analysis.finish(&Flaws::default()))))
    }
}

struct Worker {
    store: Store,
    named: VecDeque<(Key, String)>,
    failed: Vec<Job>,
}

impl Worker {
    fn run(mut self, queue: &Receiver<Job>, tell: impl Fn(Outcome)) -> usize {
        let mut chores = Instant::now();
        loop {
            let next = queue.recv_timeout(CHORES_EVERY);
            let is_last = matches!(next, Err(RecvTimeoutError::Disconnected));
            if let Ok(mut job) = next {
                self.failed.retain(|older| older.key() != job.key());
                let outcome = self.save(&mut job).unwrap_or_else(Outcome::Failed);
                let is_passing = |error: &anyhow::Error| error.is::<io::Error>();
                if matches!(&outcome, Outcome::Failed(error) if is_passing(error))
                    && self.failed.len() < MAX_FAILED
                {
                    self.failed.push(job);
                }
                tell(outcome);
            }
            if is_last || chores.elapsed() >= CHORES_EVERY {
                chores = Instant::now();
                self.store.tidy();
                for mut job in std::mem::take(&mut self.failed) {
                    match self.save(&mut job) {
                        Ok(saved) => tell(saved),
                        Err(_) => self.failed.push(job),
                    }
                }
            }
            if is_last {
                return self.failed.len();
            }
        }
    }

    fn save(&mut self, job: &mut Job) -> Result<Outcome> {
        let known = self.named.iter().find(|(key, _)| *key == job.key());
        job.incident.file = known.map(|(_, name)| name.clone()).unwrap_or_default();
        let is_new = known.is_none();
        self.store.admit(&mut job.incident);
        let bytes = loop {
            let (bytes, answer) = job.measure()?;
            job.incident.answer = answer;
            let bytes =
                bytes + serde_json::to_vec(&job.past.header(&job.incident))?.len() as u64 + 1;
            if bytes <= self.store.max_bytes() {
                break bytes;
            }
            ensure!(
                job.past.drop_one(job.since),
                "an incident of {bytes} bytes is larger than --max-size\nRaise it, or lower --after."
            );
        };
        let path = self
            .store
            .write(&job.incident, bytes, |out: &mut dyn Write| {
                job.each_line(|_, line| out.write_all(line))
            })?;
        if is_new {
            if self.named.len() == MAX_NAMED {
                self.named.pop_front();
            }
            self.named.push_back((job.key(), job.incident.file.clone()));
        }
        if job.incident.trigger != Trigger::Signal {
            let this = Some((job.since, job.incident.file.clone()));
            (job.saved).send_modify(|last| *last = last.take().max(this));
        }
        let answer = job.incident.answer.clone();
        Ok(Outcome::Saved {
            path,
            answer,
            is_new,
        })
    }
}
