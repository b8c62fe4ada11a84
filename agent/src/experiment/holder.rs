//! Works a dial on a thread of its own, as a slow API server must never hold up a tick.

use std::{
    sync::mpsc::{self, Receiver, SyncSender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::{
    dial::{Dial, Journal},
    guard::Guard,
};
use throttletrace_core::event::{Halt, Left};

/// Errors pass: an API server restarts, or cgroup v1 still counts a container that has just ended.
const PATIENCE: Duration = Duration::from_secs(10);
/// For kubelet too. A debug pod that is deleted has 30 s in all.
const UNDO_PATIENCE: Duration = Duration::from_secs(20);

pub struct Holder {
    /// Closing it has the limit put back.
    wishes: Option<SyncSender<u64>>,
    troubles: Receiver<Halt>,
    thread: Option<JoinHandle<Left>>,
}

impl Holder {
    pub fn start(journal: Journal, guard: Guard) -> Result<Self> {
        let (wishes, wished) = mpsc::sync_channel(1);
        let (complain, troubles) = mpsc::sync_channel(1);
        let work = move || {
            let (mut journal, mut guard) = (journal, guard);
            let held = follow(&mut journal, &mut guard, &wished);
            let failed = |error| Some(Halt::Failed(format!("{error:#}")));
            if let Some(halt) = held.unwrap_or_else(failed) {
                let _ = complain.send(halt);
            }
            if guard.has_taken_over() {
                journal.disown();
            }
            let left = journal.undo(UNDO_PATIENCE);
            // Otherwise the guard goes on trying.
            if !matches!(left, Left::Raised(_)) {
                guard.dismiss();
            }
            left
        };
        let thread = thread::Builder::new().name("limit".into()).spawn(work);
        Ok(Self {
            wishes: Some(wishes),
            troubles,
            thread: Some(thread.context("cannot start a thread")?),
        })
    }

    /// Never waits. A wish that finds the thread busy is lost, and is repeated at the next tick.
    pub fn hold(&self, millicores: u64) {
        if let Some(wishes) = &self.wishes {
            let _ = wishes.try_send(millicores);
        }
    }

    pub fn trouble(&self) -> Option<Halt> {
        self.troubles.try_recv().ok()
    }

    pub fn release(&mut self) -> Left {
        self.wishes = None;
        let left = self.thread.take().and_then(|thread| thread.join().ok());
        left.unwrap_or_else(|| Left::Raised("it was not put back here; check it".into()))
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.release();
    }
}

/// Holds each wished limit until the wishes end, or it must stop. `journal` is kept up to date.
fn follow(
    journal: &mut Journal,
    guard: &mut Guard,
    wished: &Receiver<u64>,
) -> Result<Option<Halt>> {
    let mut dial = journal.clone().open()?;
    let (mut last, mut worked) = (None, Instant::now());
    for millicores in wished {
        let is_fresh =
            |(held, at): (u64, Instant)| held == millicores && at.elapsed() < dial.period();
        if last.is_some_and(is_fresh) {
            continue;
        }
        last = Some((millicores, Instant::now()));
        let held = hold(dial.as_mut(), guard, millicores);
        *journal = dial.journal();
        match held {
            Ok(None) => worked = Instant::now(),
            Err(error) if worked.elapsed() < PATIENCE => log::debug!("{error:#}"),
            other => return other,
        }
    }
    Ok(None)
}

fn hold(dial: &mut dyn Dial, guard: &mut Guard, millicores: u64) -> Result<Option<Halt>> {
    if let Some(halt) = dial.aim(millicores)? {
        return Ok(Some(halt));
    }
    if guard.tell(&dial.journal()).is_err() {
        let why = "the process that would put it back after a kill has ended";
        return Ok(Some(match guard.has_taken_over() {
            true => Halt::Interrupted,
            false => Halt::Failed(why.into()),
        }));
    }
    dial.turn().map(|()| None)
}
