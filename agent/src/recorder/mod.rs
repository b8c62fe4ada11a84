//! The flight recorder: keeps each pod's last minutes, and saves them when it is in trouble.

mod herald;
mod history;
mod packed;
pub mod plugin_port;
mod policy;
mod ration;
mod saver;
pub mod server;
mod sizer;
mod store;

use std::collections::BTreeMap;

use anyhow::Result;
use tokio::sync::watch;

use self::{
    herald::Trouble,
    history::History,
    policy::Policy,
    ration::{Grant, NodeRation, PodRation},
    saver::{Job, LastSaved},
};
pub use self::{
    herald::{Herald, Notice},
    saver::{Outcome, Saver},
    sizer::Sizer,
    store::{Bounds, Store},
};
use crate::{
    kernel::memory,
    monitor::{Monitor, Update},
};
use throttletrace_core::{
    analysis::pods::follow::Finding,
    event::{Event, Incident, SpecSource, Trigger},
    units::{CgroupId, SECOND, Time},
};

/// For all histories. Beyond it the largest loses its oldest part.
const MAX_HISTORY_BYTES: usize = 32 << 20;

#[derive(Default)]
struct Pod {
    history: History,
    policy: Policy,
    /// Whose incidents they are.
    about: Incident,
    /// When SIGUSR1 asked for it, until it has been saved.
    snapshot: Option<Time>,
    is_gone: bool,
    uid: Option<String>,
    ration: PodRation,
    /// The gravest trouble that waits to be posted. The pause between incidents does not hold for it.
    warning: Option<Trigger>,
    saved: watch::Sender<LastSaved>,
}

impl Pod {
    fn due(&self, now: Time) -> impl Iterator<Item = (Time, Trigger)> + use<> {
        let incident = self.policy.due(now).map(|open| (open.since, open.trigger));
        (incident.into_iter()).chain(self.snapshot.map(|at| (at, Trigger::Signal)))
    }

    fn is_due(&self, now: Time) -> bool {
        self.warning.is_some() || self.due(now).next().is_some()
    }

    fn learn(&mut self, home: CgroupId, events: &[Event]) {
        for event in events {
            if let Event::Spec(spec) = event
                && spec.source == SpecSource::Api
            {
                self.about.owner.clone_from(&spec.owner);
            }
            if let Event::Cgroup(cgroup) = event {
                if cgroup.id == home {
                    self.about.cgroup.clone_from(&cgroup.path);
                }
                if cgroup.names.pod.is_some() {
                    self.about.namespace.clone_from(&cgroup.names.namespace);
                    self.about.pod.clone_from(&cgroup.names.pod);
                    self.uid.clone_from(&cgroup.names.pod_uid);
                }
            }
        }
    }
}

pub struct Recorder<'a> {
    /// How much is kept from before a trigger, and recorded after it.
    before_ns: u64,
    after_ns: u64,
    pods: BTreeMap<CgroupId, Pod>,
    saver: Saver,
    herald: Option<&'a Herald>,
    ration: NodeRation,
    weighed: Time,
}

impl<'a> Recorder<'a> {
    pub fn new(saver: Saver, herald: Option<&'a Herald>, before_ns: u64, after_ns: u64) -> Self {
        Self {
            before_ns,
            after_ns,
            pods: BTreeMap::new(),
            saver,
            herald,
            ration: NodeRation::default(),
            weighed: Time(0),
        }
    }

    /// Saves every pod that has anything to show, or else every pod.
    pub fn snapshot(&mut self, now: Time) {
        let is_active = |pod: &Pod| pod.history.last_activity >= Some(pod.history.past.start());
        let any_active = self.pods.values().any(is_active);
        for pod in self
            .pods
            .values_mut()
            .filter(|pod| !any_active || is_active(pod))
        {
            pod.snapshot.get_or_insert(now);
        }
    }

    pub fn take(&mut self, updates: &[Update], monitor: &mut Monitor) -> Result<()> {
        self.absorb(updates, monitor, false)?;
        let now = monitor.now().at;
        if now.since(self.weighed) >= SECOND {
            self.weighed = now;
            self.fit_in_memory();
        }
        self.ask_for_checkpoints(monitor, false)
    }

    /// Saves the incidents that are still open. Returns how many could not be saved.
    pub fn finish(mut self, monitor: &mut Monitor) -> Result<usize> {
        let last_findings = monitor.flush();
        self.absorb(&last_findings, monitor, true)?;
        self.pods
            .values_mut()
            .for_each(|pod| pod.policy.cut_short());
        self.ask_for_checkpoints(monitor, true)?;
        let rounds = monitor.rounds.until_read()?;
        let updates = monitor.take(rounds);
        self.absorb(&updates, monitor, true)?;
        Ok(self.saver.finish())
    }

    /// A capture must end at a reading of the counters, so what is due waits for one.
    fn ask_for_checkpoints(&mut self, monitor: &mut Monitor, wait: bool) -> Result<()> {
        let now = monitor.now().at;
        let due = self.pods.iter().filter(|(_, pod)| pod.is_due(now));
        for home in Vec::from_iter(due.map(|(home, _)| *home)) {
            match monitor.checkpoint(home) {
                Some(update) => self.absorb(&[update], monitor, wait)?,
                None if self.pods.get(&home).is_some_and(|pod| pod.is_gone) => {
                    self.submit(home, monitor, wait);
                }
                None => {}
            }
        }
        self.pods.retain(|_, pod| !pod.is_gone || pod.is_due(now));
        Ok(())
    }

    fn absorb(&mut self, updates: &[Update], monitor: &Monitor, wait: bool) -> Result<()> {
        let now = monitor.now().at;
        for Update {
            home,
            share,
            findings,
        } in updates
        {
            let pod = self.pods.entry(*home).or_default();
            pod.learn(*home, &share.events);
            for (whose, finding) in findings {
                let (trigger, is_a_probes) = match finding {
                    Finding::FailureRun => (Trigger::ProbeFailures, true),
                    Finding::Restart(end) => (Trigger::Restart, end.reason.is_a_probes()),
                    _ => continue,
                };
                pod.policy.trouble(trigger, now, self.after_ns);
                if let Some(herald) = self.herald.filter(|_| is_a_probes && pod.uid.is_some()) {
                    match (pod.ration).ask(&mut self.ration, &whose.container, trigger, now) {
                        Grant::Post => pod.warning = pod.warning.max(Some(trigger)),
                        Grant::Repeat => {}
                        Grant::NodeIsSpent => herald.withhold(),
                    }
                }
            }
            if share.is_last {
                pod.is_gone = true;
                pod.policy.cut_short();
            }
            let is_due = pod.is_due(now);
            if pod.history.push(share, now, is_due)? {
                let from = pod.policy.open().map_or(now, |open| open.since);
                (pod.history.past).trim(from.minus(self.before_ns), &monitor.stories(*home));
                self.submit(*home, monitor, wait);
            }
        }
        Ok(())
    }

    fn submit(&mut self, home: CgroupId, monitor: &Monitor, wait: bool) {
        let (Some(pod), now) = (self.pods.get_mut(&home), monitor.now().at) else {
            return;
        };
        if let Some((trigger, herald)) = pod.warning.take().zip(self.herald) {
            herald.submit(Trouble {
                about: Incident {
                    trigger,
                    ..pod.about.clone()
                },
                uid: pod.uid.clone().unwrap_or_default(),
                past: pod.history.past.clone(),
                since: pod.policy.open().map(|open| open.since),
                saved: pod.saved.subscribe(),
            });
        }
        for (since, trigger) in pod.due(now) {
            let job = Job {
                home,
                since,
                incident: Incident {
                    time: monitor.wall(since),
                    trigger,
                    ..pod.about.clone()
                },
                past: pod.history.past.clone(),
                saved: pod.saved.clone(),
            };
            match (self.saver.submit(job, wait), trigger) {
                (false, _) => {}
                (true, Trigger::Signal) => pod.snapshot = None,
                (true, _) => pod.policy.saved(now),
            }
        }
    }

    fn fit_in_memory(&mut self) {
        let histories = self.pods.values_mut().map(|pod| &mut pod.history);
        let mut sized = Vec::from_iter(histories.map(|history| (history.bytes(), history)));
        let mut total: usize = sized.iter().map(|(bytes, _)| bytes).sum();
        if total > MAX_HISTORY_BYTES {
            // What the last call dropped has left holes all over the heap.
            memory::release_heap();
        }
        while total > MAX_HISTORY_BYTES {
            let Some((bytes, largest)) = sized.iter_mut().max_by_key(|(bytes, _)| *bytes) else {
                return;
            };
            if *bytes == 0 {
                return;
            }
            // One that cannot shrink is not picked again.
            let left = if largest.past.drop_one(Time(u64::MAX)) {
                largest.bytes()
            } else {
                0
            };
            total -= std::mem::replace(bytes, left).saturating_sub(left);
        }
    }
}
