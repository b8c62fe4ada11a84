//! Follows one pod for as long as it lives, and tells each finding once, as it is decided.
//!
//! The verdicts are those of a report: both come from an [`Observer`].

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    analysis::{observer::Observer, streaks::FOLLOWED_NS},
    event::{Cgroup, Event, Names, Owner, ProbeRole, Role, USUAL_THRESHOLD, Window},
    report::{Cause, Outcome, ProbeReport, Reason, Restart},
    units::{CgroupId, SECOND, Span, Time},
};

/// After an exit, the time allowed for late replies, the sandbox's end and the API server's word.
const SETTLING_NS: u64 = 5 * SECOND;
/// How long findings wait for their container's name, and how many may.
const NAMING_NS: u64 = 15 * SECOND;
const MAX_HELD: usize = 4096;
/// Twice kubelet's longest back-off.
const SUCCESSION_NS: u64 = 600 * SECOND;

/// For this long, a port that has never answered is taken to be on its way up.
const START_UP_NS: u64 = 300 * SECOND;
const SHORT_ID: usize = 12;

/// Whom a finding is about. A part that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ContainerName {
    pub namespace: String,
    pub pod: String,
    pub container: String,
}

impl ContainerName {
    pub fn label(&self) -> String {
        let parts = [&self.namespace, &self.pod, &self.container].map(String::as_str);
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("/")
    }

    /// A container of a pod that has no name counts as the pod, since its id changes at each
    /// restart. Outside a pod, its id or else its path stands in.
    pub fn of(names: Names, path: &str) -> Self {
        let pod = names.pod.or(names.pod_uid);
        let id = names
            .container_id
            .map(|id| id.chars().take(SHORT_ID).collect());
        let stand_in = pod.is_none().then(|| id.unwrap_or_else(|| path.into()));
        Self {
            namespace: names.namespace.unwrap_or_default(),
            pod: pod.unwrap_or_default(),
            container: names.container.or(stand_in).unwrap_or_default(),
        }
    }
}

/// How a running container is set up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setup {
    pub owner: Option<Owner>,
    /// Of the probes in its spec, if that is known.
    pub roles: Option<Vec<ProbeRole>>,
    /// The tightest that applies.
    pub limit_millicores: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Finding {
    /// A container is running.
    Present,
    /// Told again when it changes.
    Setup(Box<Setup>),
    /// Its CPU time between two readings.
    Used {
        len_ns: u64,
        cpu_ns: u64,
    },
    /// The lengths of some windows.
    Stalls(Vec<u64>),
    /// Further wall time with a CPU throttled.
    Stalled(u64),
    Probe(Box<ProbeReport>),
    /// As many failures in a row as kubelet acts on.
    FailureRun,
    Restart(Box<Restart>),
}

pub type Findings = Vec<(Arc<ContainerName>, Finding)>;

#[derive(Default)]
struct Entry {
    subject: Option<Arc<ContainerName>>,
    held: Vec<Finding>,
    is_present: bool,
    setup: Option<Setup>,
    /// The last reading of its CPU time.
    used: Option<(Time, u64)>,
    stalled_ns: u64,
    has_passed: bool,
    end_is_told: bool,
}

#[derive(Default)]
pub struct PodAnalysis {
    seen: Observer,
    entries: BTreeMap<CgroupId, Entry>,
    tidied: Time,
}

fn has_its_name(cgroup: &Cgroup) -> bool {
    let names = &cgroup.names;
    names.pod_uid.is_none()
        || (names.pod.is_some() && (names.container.is_some() || names.container_id.is_none()))
}

/// An end that is harm in itself. Any other counts only if the container is started again.
fn is_harm(end: &Restart) -> bool {
    match end.reason {
        Reason::Liveness | Reason::Startup | Reason::Oom | Reason::Evicted => true,
        Reason::Exited => end.exit_code != Some(0),
        Reason::Stopped | Reason::Unknown => false,
    }
}

impl PodAnalysis {
    pub fn push(&mut self, event: Event, findings: &mut Findings) {
        let closed = (event.windows().first().is_some_and(|it| !it.open)).then(|| event.clone());
        let described = match &event {
            Event::Cgroup(cgroup) => Some(cgroup.id),
            _ => None,
        };
        let may_set_up = matches!(event, Event::Cgroup(_) | Event::Spec(_) | Event::Limit(_));
        let is_a_reading = matches!(&event, Event::Tick(tick) if !tick.counters.is_empty());
        let sorted = self.seen.push(event);
        if let Some(closed) = closed {
            self.windows(closed.windows(), findings);
        }
        if let Some(id) = described {
            self.name(id, false, findings);
        }
        if may_set_up || is_a_reading {
            self.survey(is_a_reading, findings);
        }
        // The restart itself is told.
        for judged in sorted
            .probes
            .into_iter()
            .filter(|it| !it.report.during_restart)
        {
            self.probe(judged.report, findings);
        }
    }

    /// Tells what the passing of time decides. With `is_last`, nothing waits.
    pub fn poll(&mut self, now: Time, is_last: bool, findings: &mut Findings) {
        if !is_last && now.since(self.tidied) < SECOND {
            return;
        }
        self.tidied = now;
        for id in Vec::from_iter(self.seen.units.keys().copied()) {
            self.review(id, now, is_last, findings);
        }
    }

    /// For each container in trouble, or lately ended: from the first failure or signal that may
    /// explain its end, up to that end or `now`. A capture that starts within would misjudge it.
    pub fn stories(&self, now: Time) -> Vec<Span> {
        let stories = self.seen.units.values().filter_map(|unit| {
            let end = unit.end().unwrap_or(now);
            // A signal that it has long outlived was a reload.
            let signals = unit.signals.iter().map(|signal| signal.at);
            let signal = signals.filter(|at| end.since(*at) < SUCCESSION_NS).min();
            let streaks = unit.streaks.at(signal.unwrap_or(end).plus(SECOND));
            let runs = streaks
                .iter()
                .filter_map(|it| Some(it.failures.first()?.at));
            Some(runs.chain(signal).min()?.to(end))
        });
        stories.collect()
    }

    fn cgroup(&self, id: CgroupId) -> Option<&Cgroup> {
        self.seen.cgroups.get(id).map(|account| &account.cgroup)
    }

    /// Settles whom a unit's findings are about, once its name is known or `at_last`.
    fn name(&mut self, id: CgroupId, at_last: bool, findings: &mut Findings) {
        let Some(cgroup) = self.cgroup(id).filter(|cgroup| cgroup.unit == id) else {
            return;
        };
        if !at_last && !has_its_name(cgroup) {
            return;
        }
        let is_present = cgroup.selected
            && cgroup.started.is_some()
            && matches!(cgroup.role, Role::Container | Role::Plain)
            && has_its_name(cgroup);
        let subject = Arc::new(ContainerName::of(cgroup.names.clone(), &cgroup.path));
        let entry = self.entries.entry(id).or_default();
        let news = is_present.then_some(Finding::Present).into_iter();
        let news = news.chain(std::mem::take(&mut entry.held));
        findings.extend(news.map(|finding| (subject.clone(), finding)));
        (entry.subject, entry.is_present) = (Some(subject), is_present);
    }

    /// Tells what each running container has used, or else what has changed in how it is set up.
    fn survey(&mut self, is_a_reading: bool, findings: &mut Findings) {
        let seen = &self.seen;
        for (id, entry) in self.entries.iter_mut().filter(|(_, it)| it.is_present) {
            let is_running = seen.units.get(id).is_some_and(|it| it.end().is_none());
            let account = seen.cgroups.get(*id).filter(|_| is_running);
            let Some((account, subject)) = account.zip(entry.subject.as_ref()) else {
                continue;
            };
            let finding = if is_a_reading {
                let now = (seen.cgroups.usage_below(account)).map(|ns| (seen.last_tick, ns));
                let before = std::mem::replace(&mut entry.used, now);
                before.zip(now).map(|(before, now)| Finding::Used {
                    len_ns: now.0.since(before.0),
                    cpu_ns: now.1.saturating_sub(before.1),
                })
            } else {
                let (names, limit) = (&account.cgroup.names, seen.cgroups.tightest_around(account));
                let spec = seen.specs.of_container(names).map(|(_, spec)| spec);
                let setup = Setup {
                    owner: (seen.specs.of_pod(names)).and_then(|pod| pod.owner.clone()),
                    roles: spec.map(|spec| spec.probes.iter().map(|it| it.role).collect()),
                    limit_millicores: limit.is_finite().then(|| limit.round() as u64),
                };
                let has_changed = entry.setup.replace(setup.clone()).as_ref() != Some(&setup);
                has_changed.then(|| Finding::Setup(Box::new(setup)))
            };
            findings.extend(finding.map(|finding| (subject.clone(), finding)));
        }
    }

    fn tell(&mut self, id: CgroupId, finding: Finding, findings: &mut Findings) {
        let entry = self.entries.entry(id).or_default();
        match &entry.subject {
            Some(subject) => findings.push((subject.clone(), finding)),
            None => entry.held.push(finding),
        }
        if entry.held.len() >= MAX_HELD {
            self.name(id, true, findings);
        }
    }

    /// They are of one cgroup.
    fn windows(&mut self, windows: &[Window], findings: &mut Findings) {
        let (cgroups, cgroup) = (&self.seen.cgroups, windows.first().map(|it| it.cgroup));
        let Some(account) = cgroup.and_then(|it| cgroups.unit_of(it)) else {
            return;
        };
        let (id, own) = (account.cgroup.id, &account.cgroup);
        // A pod's windows are its containers' too.
        let is_shown = match own.role {
            Role::Container | Role::Plain => own.selected,
            Role::Pod => own.selected && cgroups.below(account).is_empty(),
            Role::Ancestor | Role::Infrastructure => false,
        };
        let Some(unit) = self.seen.units.get(&id).filter(|_| is_shown) else {
            return;
        };
        let mut counted = cgroups.counted(account).into_iter();
        let is_counted = counted.any(|level| Some(level.cgroup.id) == cgroup);
        let total_ns = unit.stalled.total_ns();
        let told_ns = &mut self.entries.entry(id).or_default().stalled_ns;
        let more_ns = total_ns.saturating_sub(std::mem::replace(told_ns, total_ns));
        if is_counted {
            let lengths = windows.iter().map(|it| it.len_ns).collect();
            self.tell(id, Finding::Stalls(lengths), findings);
        }
        if more_ns > 0 {
            self.tell(id, Finding::Stalled(more_ns), findings);
        }
    }

    fn probe(&mut self, probe: ProbeReport, findings: &mut Findings) {
        let id = probe.unit;
        let threshold = probe.failure_threshold.unwrap_or(USUAL_THRESHOLD);
        let probed = self.seen.units.get(&probe.probed);
        let reached = probed.and_then(|unit| unit.streaks.reached(&probe, threshold));
        let (Some(cgroup), Some(unit)) = (self.cgroup(id), self.seen.units.get(&id)) else {
            return;
        };
        if !cgroup.selected && cgroup.role != Role::Pod && !unit.implicated {
            return;
        }
        let has_passed = self.entries.get(&id).is_some_and(|entry| entry.has_passed);
        let born = cgroup.started.unwrap_or(unit.life.0);
        // Neither of these is trouble: most pods fail a few probes on their way up and down.
        let is_starting = !has_passed
            && probe.cause == Some(Cause::NotListening)
            && probe.at.since(born) < START_UP_NS;
        let is_run = !is_starting && reached.is_some_and(|at| !unit.is_ending(at));
        self.entries.entry(id).or_default().has_passed |=
            matches!(probe.outcome, Outcome::Ok | Outcome::Answered);
        self.tell(id, Finding::Probe(Box::new(probe)), findings);
        if is_run {
            self.tell(id, Finding::FailureRun, findings);
        }
    }

    fn review(&mut self, id: CgroupId, now: Time, is_last: bool, findings: &mut Findings) {
        let Some(unit) = self.seen.units.get_mut(&id) else {
            return;
        };
        unit.stalled.forget_before(now.minus(FOLLOWED_NS));
        let (found, gone) = unit.life;
        let ended = unit.end();
        let entry = self.entries.get(&id);
        let is_untold = entry.is_none_or(|entry| !entry.end_is_told);
        if is_untold && ended.is_some_and(|at| is_last || now.since(at) >= SETTLING_NS) {
            self.end(id, findings);
        }
        let is_held = self
            .entries
            .get(&id)
            .is_some_and(|entry| !entry.held.is_empty());
        if is_held && (is_last || now.since(found) >= NAMING_NS) {
            self.name(id, true, findings);
        }
        if gone.is_some_and(|gone| now.since(gone) > SUCCESSION_NS) {
            self.seen.cgroups.forget(id);
            self.seen.units.remove(&id);
            self.entries.remove(&id);
        }
    }

    fn end(&mut self, id: CgroupId, findings: &mut Findings) {
        let cgroup = self.cgroup(id).filter(|cgroup| cgroup.selected);
        // In a pod, a container that never had a name is the sandbox.
        let cgroup = cgroup.filter(|cgroup| has_its_name(cgroup) || cgroup.names.pod.is_none());
        let Some(end) = cgroup.and_then(|cgroup| self.seen.restart(cgroup)) else {
            self.entries.entry(id).or_default().end_is_told = true;
            return;
        };
        if end.restarted || is_harm(&end) {
            self.entries.entry(id).or_default().end_is_told = true;
            self.tell(id, Finding::Restart(Box::new(end)), findings);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        event::{Ending, Probe, Signal},
        testing::{APP, START, Story, late, split},
        units::MS,
    };

    /// A probe that starts in that second, and whose handler takes that long.
    fn probe(second: u64, handler_ms: u64) -> (Time, Event) {
        let mut probe = Probe {
            start: START.plus(second * SECOND),
            ..late(split(0, 0, 0, handler_ms))
        };
        if handler_ms < 1000 {
            (probe.ending, probe.status) = (Ending::Answered, Some(200));
            probe.end_ns = handler_ms * MS;
        }
        let replied = probe.start.plus(handler_ms * MS);
        (replied, Event::Probe(Box::new(probe)))
    }

    fn each_second(handlers_ms: impl IntoIterator<Item = u64>) -> Vec<(Time, Event)> {
        let seconds = (0..).zip(handlers_ms);
        seconds.map(|(second, ms)| probe(second, ms)).collect()
    }

    /// Each event comes at its time, as a probe does at its reply.
    fn has_a_run(mut events: Vec<(Time, Event)>) -> bool {
        let (mut pod, mut findings) = (PodAnalysis::default(), Findings::new());
        events.sort_by_key(|(at, _)| *at);
        let arrival = Story::pod().events.into_iter().map(|event| (START, event));
        for (at, event) in arrival.chain(events) {
            pod.push(event, &mut findings);
            pod.poll(at, false, &mut findings);
        }
        (findings.iter()).any(|(_, finding)| matches!(finding, Finding::FailureRun))
    }

    #[test]
    fn three_in_a_row_are_a_run_in_whatever_order_they_are_answered() {
        let handlers_ms = [5, 1400, 4000, 9000];
        for case in 0..4usize.pow(5) {
            let case = [0, 1, 2, 3, 4].map(|place| handlers_ms[case / 4usize.pow(place) % 4]);
            let expected = (case.windows(3)).any(|three| three.iter().all(|ms| *ms > 1000));
            assert_eq!(has_a_run(each_second(case)), expected, "{case:?}");
        }
    }

    #[test]
    fn many_passes_before_the_late_replies_neither_hide_a_run_nor_make_one() {
        let then_well = |first: &[u64]| each_second(first.iter().copied().chain([5; 130]));
        assert!(has_a_run(then_well(&[5, 110_000, 115_000, 120_000])));
        assert!(!has_a_run(then_well(&[60_000, 5, 60_000, 5, 60_000])));
    }

    #[test]
    fn an_id_names_a_container_only_outside_a_pod() {
        let named = |pod_uid: Option<&str>| {
            let names = Names {
                pod_uid: pod_uid.map(String::from),
                container_id: Some("0123456789abcdef".into()),
                ..Names::default()
            };
            ContainerName::of(names, "/path").label()
        };
        assert_eq!([Some("uid"), None].map(named), ["uid", "0123456789ab"]);
    }

    #[test]
    fn a_run_counts_if_it_was_complete_before_the_stop() {
        let stopped_in = |second| {
            let at = START.plus(second * SECOND);
            let signal = Signal {
                at,
                cgroup: APP,
                process: Default::default(),
                number: 15,
            };
            let mut events = each_second([9000; 3]);
            events.push((at, Event::Signal(signal)));
            has_a_run(events)
        };
        assert!(stopped_in(5));
        assert!(!stopped_in(1));
    }
}
