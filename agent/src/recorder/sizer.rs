//! Finds the limit to advise for a pod in trouble, from a report of its history. That has a thread
//! of its own, as it must never hold up tracing.

use std::{
    collections::BTreeMap,
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

use super::{Recorder, history::Past};
use crate::monitor::Update;
use throttletrace_core::{
    analysis::{Analysis, pods::follow::Finding},
    capture::Flaws,
    event::Incident,
    render::Exporter,
    report::Cause,
    units::{CgroupId, SECOND, Time},
};

/// Between two reports of a pod whose trouble goes on.
const GAP_NS: u64 = 30 * SECOND;
/// It rests this many times as long as it has worked, however many pods are in trouble.
const REST: u32 = 50;

struct Wanted {
    /// How far its history must reach.
    due: Time,
    last_trouble: Time,
}

pub struct Sizer {
    wanted: BTreeMap<CgroupId, Wanted>,
    jobs: SyncSender<Past>,
}

fn may_need_a_limit(finding: &Finding) -> bool {
    match finding {
        Finding::Probe(probe) => {
            probe.outcome.is_failure()
                && !probe.recorded.is_of_a_start
                && matches!(probe.root_cause(), Some(Cause::Throttling | Cause::Unknown))
        }
        Finding::Restart(restart) => restart.reason.is_a_probes(),
        _ => false,
    }
}

impl Sizer {
    pub fn start(exporter: Exporter) -> Result<Self> {
        let (jobs, queue) = mpsc::sync_channel(0);
        thread::Builder::new()
            .name("sizer".into())
            .spawn(move || work(queue, &exporter))
            .context("cannot start a thread to size limits")?;
        let wanted = BTreeMap::new();
        Ok(Self { wanted, jobs })
    }

    pub fn take(&mut self, updates: &[Update], recorder: &Recorder, now: Time) {
        let past = |home: &CgroupId| recorder.pods.get(home).map(|pod| &pod.history.past);
        self.wanted.retain(|home, _| past(home).is_some());
        for update in updates {
            if update.findings.iter().any(|(_, it)| may_need_a_limit(it)) {
                let first = Wanted {
                    due: now,
                    last_trouble: now,
                };
                self.wanted.entry(update.home).or_insert(first).last_trouble = now;
            }
        }
        let ready = self.wanted.iter_mut().filter_map(|(home, wanted)| {
            Some((
                *home,
                past(home).filter(|it| it.end() >= wanted.due)?,
                wanted,
            ))
        });
        let Some((home, past, wanted)) = ready.min_by_key(|(.., wanted)| wanted.due) else {
            return;
        };
        if self.jobs.try_send(past.clone()).is_ok() {
            wanted.due = past.end().plus(GAP_NS);
            if wanted.last_trouble <= past.end() {
                self.wanted.remove(&home);
            }
        }
    }
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

fn work(queue: Receiver<Past>, exporter: &Exporter) {
    for past in queue {
        let (start, mut analysis) = (cpu_time(), Analysis::default());
        let replayed = past.replay(&Incident::default(), |event| {
            analysis.push(event);
            Ok(())
        });
        drop(past);
        if replayed.is_ok() {
            let report = analysis.finish(&Flaws::default());
            exporter.metrics().standings.advise(&report);
        }
        thread::sleep(cpu_time().saturating_sub(start) * REST);
    }
}
