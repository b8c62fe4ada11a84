//! How each container of a node fared in its last five minutes, for the fleet's view and the metrics.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    follow::{ContainerName, Finding, Findings, Setup},
    metrics::{cause_of, cause_of_kill},
    ranking::{Margin, WINDOW_NS},
};
use crate::{
    analysis::advice::with_room,
    backlog::STRETCH_NS,
    event::{Owner, ProbeRole, Tick},
    report::{Cause, Certainty, Container, Fix, Outcome, ProbeReport, Reason, Report, Risk},
    units::{CgroupId, SECOND, Time},
};

const SLICE_NS: u64 = 30 * SECOND;
const MAX_CONTAINERS: usize = 4096;
/// Six of kubelet's usual periods, and two readings of a calm pod's CPU time.
const LEAST_WATCH_NS: u64 = 60 * SECOND;

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Hurt,
    AtRisk,
    Unknown,
    Harmless,
}

impl Standing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hurt => "hurt",
            Self::AtRisk => "at_risk",
            Self::Unknown => "unknown",
            Self::Harmless => "harmless",
        }
    }
}

/// What keeps a container from being called harmless. The most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    NoAnswer,
    NoRecorder,
    /// Its node's recorder does not know it.
    NotSeen,
    RecorderIsNew,
    RecordsLost,
    /// Its spec has none.
    HasNoProbes,
    Starting,
    ProbeNotSeen,
    /// It is not known whether a probe passed, or how near it came to its timeout.
    ResultNotKnown,
    /// From a later release.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Advised {
    pub millicores: u64,
    pub starting_point: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Figures {
    /// These two leave out the failures that a start is meant to have.
    pub probes: u64,
    pub failed: u64,
    pub restarts: u64,
    /// Of the gravest of those.
    pub restart_reason: Option<Reason>,
    /// Of the failures and the kills, each with its count.
    pub causes: Vec<((Cause, Certainty), u64)>,
    pub margin: Option<Margin>,
    /// While it was busiest.
    pub used_millicores: Option<u64>,
    pub limit_millicores: Option<u64>,
    pub advised: Option<Advised>,
}

impl Figures {
    /// Adds all but the use and the limit, which only go together.
    pub fn merge(&mut self, other: &Self) {
        self.probes = self.probes.saturating_add(other.probes);
        self.failed = self.failed.saturating_add(other.failed);
        self.restarts = self.restarts.saturating_add(other.restarts);
        let reasons = self.restart_reason.into_iter().chain(other.restart_reason);
        self.restart_reason = reasons.min();
        (other.causes.iter()).for_each(|(cause, count)| self.blame(*cause, *count));
        self.margin = self.margin.max(other.margin);
        self.advised = self.advised.max(other.advised);
    }

    fn blame(&mut self, cause: (Cause, Certainty), more: u64) {
        match self.causes.iter_mut().find(|it| it.0 == cause) {
            Some((_, count)) => *count = count.saturating_add(more),
            None => self.causes.push((cause, more)),
        }
    }

    /// The commonest. It is measured only if most of its cases are.
    pub fn cause(&self) -> Option<(Cause, Certainty)> {
        let cases = |cause: Cause| {
            let same = self.causes.iter().filter(|it| it.0.0 == cause);
            same.map(|it| it.1).fold(0, u64::saturating_add)
        };
        let rank = |it: &&((Cause, Certainty), u64)| (cases(it.0.0), it.1, it.0);
        self.causes.iter().max_by_key(rank).map(|it| it.0)
    }

    /// Advice that has been taken is no longer given.
    pub fn drop_advice_below(&mut self, limit_millicores: Option<u64>) {
        (self.advised).take_if(|it| limit_millicores.is_none_or(|limit| it.millicores <= limit));
    }
}

/// One container, as its node's recorder tells the plugin.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seen {
    pub name: ContainerName,
    pub owner: Option<Owner>,
    pub gone: bool,
    pub standing: Standing,
    pub gap: Option<Gap>,
    pub figures: Figures,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeView {
    /// Less than the window, for a recorder that is younger.
    pub watched_ns: u64,
    pub containers: Vec<Seen>,
}

#[derive(Default)]
struct Slice {
    /// Since boot.
    number: u64,
    figures: Figures,
    /// A bit for each role of which a probe was seen.
    roles: u8,
    was_starting: bool,
    was_undecided: bool,
    was_slow: bool,
    /// By the limit that it has now.
    was_held_up: bool,
    /// The time between its readings, and the CPU time used in that.
    used: (u64, u64),
    busiest_millicores: u64,
}

fn bit(role: ProbeRole) -> u8 {
    1 << role as u8
}

fn millicores((len_ns, cpu_ns): (u64, u64)) -> Option<u64> {
    cpu_ns.checked_div(len_ns / 1000)
}

impl Slice {
    fn probe(&mut self, probe: &ProbeReport) {
        let has_failed = probe.outcome.is_failure();
        // If such failures do harm, that is a kill.
        if probe.recorded.is_of_a_start && probe.role != Some(ProbeRole::Liveness) {
            self.was_starting = true;
            return;
        }
        self.figures.probes += 1;
        self.figures.margin = self.figures.margin.max(Margin::of(probe));
        (probe.candidates.iter()).for_each(|spec| self.roles |= bit(spec.role));
        self.was_undecided |= probe.outcome == Outcome::Unknown;
        self.was_slow |= probe.is_slow();
        self.was_held_up |= probe.is_slow() && probe.was_held_up();
        if has_failed {
            self.figures.failed += 1;
            self.figures.blame((cause_of(probe), probe.certainty), 1);
        }
    }
}

#[derive(Default)]
struct Entry {
    /// `None` once its pod has gone.
    home: Option<CgroupId>,
    setup: Setup,
    slices: VecDeque<Slice>,
    /// As `Slice::used`, for the stretch that is under way.
    stretch: (u64, u64),
    /// From the latest report that had any.
    advised: Option<(Time, Advised)>,
}

impl Entry {
    fn add(&mut self, finding: &Finding, now: Time) {
        let number = now.0 / SLICE_NS;
        if self.slices.back().is_none_or(|last| last.number < number) {
            self.slices.push_back(Slice {
                number,
                ..Slice::default()
            });
        }
        let Some(slice) = self.slices.back_mut() else {
            return;
        };
        match finding {
            Finding::Present | Finding::FailureRun | Finding::Stalls(_) | Finding::Stalled(_) => {}
            Finding::Probe(probe) => slice.probe(probe),
            Finding::Restart(restart) => slice.figures.merge(&Figures {
                restarts: 1,
                restart_reason: Some(restart.reason),
                causes: Vec::from_iter(cause_of_kill(restart).map(|cause| (cause, 1))),
                ..Figures::default()
            }),
            Finding::Used { len_ns, cpu_ns } => {
                for sum in [&mut slice.used, &mut self.stretch] {
                    *sum = (sum.0 + len_ns, sum.1 + cpu_ns);
                }
                if self.stretch.0 >= STRETCH_NS {
                    let used = millicores(std::mem::take(&mut self.stretch)).unwrap_or(0);
                    slice.busiest_millicores = slice.busiest_millicores.max(used);
                }
            }
            Finding::Setup(setup) => {
                if setup.limit_millicores != self.setup.limit_millicores {
                    self.slices.iter_mut().for_each(|it| it.was_held_up = false);
                }
                self.setup = (**setup).clone();
            }
        }
    }

    fn any(&self, of: fn(&Slice) -> bool) -> bool {
        self.slices.iter().any(of)
    }

    fn is_hurt(&self) -> bool {
        self.any(|it| it.figures.failed + it.figures.restarts > 0)
    }

    fn figures(&self) -> Figures {
        let (mut figures, mut used, mut busiest) = (Figures::default(), (0, 0), 0);
        for slice in &self.slices {
            figures.merge(&slice.figures);
            used = (used.0 + slice.used.0, used.1 + slice.used.1);
            busiest = slice.busiest_millicores.max(busiest);
        }
        Figures {
            used_millicores: millicores(used).map(|average| average.max(busiest)),
            limit_millicores: self.setup.limit_millicores,
            ..figures
        }
    }

    fn gap(&self, figures: &Figures) -> Option<Gap> {
        let seen = self.slices.iter().fold(0, |all, it| all | it.roles);
        let lasting = (self.setup.roles.iter().flatten()).filter(|it| **it != ProbeRole::Startup);
        let wanted = lasting.fold(0, |all, it| all | bit(*it));
        let may_be_near = |it: Margin| it.timeout_ns.is_none() && it.used_percent >= 100;
        match figures.probes {
            0 if self.any(|it| it.was_starting) => Some(Gap::Starting),
            0 if self.setup.roles.is_some() && wanted == 0 => Some(Gap::HasNoProbes),
            probes if probes == 0 || seen & wanted != wanted => Some(Gap::ProbeNotSeen),
            _ if self.any(|it| it.was_undecided) || figures.margin.is_some_and(may_be_near) => {
                Some(Gap::ResultNotKnown)
            }
            _ => None,
        }
    }

    /// Hurt and at risk mean what they do in a report.
    fn seen(&self, name: &ContainerName, nodes_gap: Option<Gap>) -> Seen {
        let mut figures = self.figures();
        let (gap, limit) = (nodes_gap.or(self.gap(&figures)), figures.limit_millicores);
        let is_near = (figures.used_millicores.zip(limit))
            .is_some_and(|(used, limit)| figures.probes > 0 && Risk::is_near(used, limit as f64));
        let standing = match gap {
            _ if self.is_hurt() => Standing::Hurt,
            _ if is_near || self.any(|it| it.was_slow) => Standing::AtRisk,
            Some(_) => Standing::Unknown,
            None => Standing::Harmless,
        };
        figures.advised = match standing {
            Standing::Hurt => self.advised.map(|(_, advised)| advised),
            _ if is_near || self.any(|it| it.was_held_up) => limit.map(|limit| Advised {
                millicores: with_room(limit),
                starting_point: true,
            }),
            _ => None,
        };
        figures.drop_advice_below(limit);
        Seen {
            name: name.clone(),
            owner: self.setup.owner.clone(),
            gone: self.home.is_none(),
            standing,
            gap,
            figures,
        }
    }
}

#[derive(Default)]
pub struct Standings {
    entries: BTreeMap<Arc<ContainerName>, Entry>,
    started: Option<Time>,
    now: Time,
    /// How many records the node has lost, and when it last did.
    lost: (u64, Option<Time>),
}

impl Standings {
    /// A container that has gone stays for as long as it has harm to show.
    pub fn advance(&mut self, tick: &Tick) {
        self.started.get_or_insert(tick.at);
        if tick.lost > self.lost.0 {
            self.lost = (tick.lost, Some(tick.at));
        }
        let before = std::mem::replace(&mut self.now, tick.at);
        if before.0 / SLICE_NS == tick.at.0 / SLICE_NS {
            return;
        }
        let oldest = tick.at.minus(WINDOW_NS);
        self.lost.1.take_if(|at| *at < oldest);
        self.entries.retain(|_, entry| {
            entry.slices.retain(|it| it.number >= oldest.0 / SLICE_NS);
            entry.advised.take_if(|(at, _)| *at < oldest);
            entry.home.is_some() || entry.is_hurt()
        });
    }

    pub fn add(&mut self, home: CgroupId, findings: &Findings) {
        // Most findings are stalls, which are no harm in themselves.
        let is_a_stall = |it: &Finding| matches!(it, Finding::Stalls(_) | Finding::Stalled(_));
        for (subject, finding) in findings.iter().filter(|(_, it)| !is_a_stall(it)) {
            if self.entries.len() < MAX_CONTAINERS || self.entries.contains_key(subject) {
                let entry = self.entries.entry(subject.clone()).or_default();
                entry.home = entry.home.max(Some(home));
                entry.add(finding, self.now);
            }
        }
    }

    pub fn depart(&mut self, home: CgroupId) {
        for entry in self.entries.values_mut() {
            entry.home.take_if(|own| *own == home);
        }
    }

    /// Takes the limits that a report of one pod's last minutes advises.
    pub fn advise(&mut self, report: &Report) {
        for Container { latest, .. } in Container::all(report) {
            let own = (report.advice.iter())
                .filter(|it| it.fix == Fix::CpuLimit && it.cgroup == latest.path);
            let advised = own.filter_map(|it| {
                Some(Advised {
                    millicores: it.millicores?,
                    starting_point: it.starting_point,
                })
            });
            let name = ContainerName::of(latest.names.clone(), &latest.path);
            if let Some((entry, advised)) = self.entries.get_mut(&name).zip(advised.max()) {
                entry.advised = Some((self.now, advised));
            }
        }
    }

    pub fn view(&self) -> NodeView {
        let watched_ns = (self.started.map_or(0, |at| self.now.since(at))).min(WINDOW_NS);
        let gap = (watched_ns < LEAST_WATCH_NS).then_some(Gap::RecorderIsNew);
        let gap = gap.or(self.lost.1.map(|_| Gap::RecordsLost));
        let all = self.entries.iter().map(|(name, it)| it.seen(name, gap));
        NodeView {
            watched_ns,
            containers: all.collect(),
        }
    }
}

#[cfg(test)]
mod tests;
