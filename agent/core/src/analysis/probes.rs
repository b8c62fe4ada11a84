//! Turns one probe event into its line of the report.

use super::{
    advice,
    clock::Clock,
    outcome::Decision,
    totals::CgroupTree,
    verdict::{self, Pasts},
};
use crate::{
    event::{Cgroup, Kind, Probe, Role, Seen, Split},
    report::{
        Certainty, Doubt, Evidence, HopReport, Outcome, ProbeReport, Recorded, Rival, TimeReport,
        Whose, label,
    },
    thresholds::MOST_PERCENT,
    units::{CgroupId, Span},
};

pub struct Describer<'a> {
    pub cgroups: &'a CgroupTree,
    pub clock: &'a Clock,
}

impl<'a> Describer<'a> {
    fn unit(&self, cgroup: CgroupId) -> Option<&'a Cgroup> {
        self.cgroups.unit_of(cgroup).map(|account| &account.cgroup)
    }

    /// The container that a probe is reported under: the one that held it up, if that is a sidecar
    /// or was throttled for longer.
    pub fn subject(
        &self,
        probe: &Probe,
        decision: &Decision,
        stalled_ns: impl Fn(CgroupId) -> u64,
    ) -> Option<&'a Cgroup> {
        let probed = self.unit(probe.cgroup)?;
        let holder = probe
            .critical_path
            .holders
            .first()
            .filter(|_| decision.outcome.is_failure())
            .filter(|holder| match &probe.hop {
                // Once the sidecar has read it, whatever runs in the pod counts as a holder.
                Some(hop) if hop.unseen => {
                    holder.cgroup == hop.sidecar
                        && hop.start_ns > MOST_PERCENT.of(decision.duration_ns)
                }
                Some(_) => true,
                None => self.unit(holder.cgroup).is_some_and(|it| {
                    holder.len_ns > MOST_PERCENT.of(probe.critical_path.time.total_ns())
                        && stalled_ns(it.id) > stalled_ns(probed.id)
                }),
            });
        holder.and_then(|it| self.unit(it.cgroup)).or(Some(probed))
    }

    pub fn describe(
        &self,
        probe: &Probe,
        decision: &Decision,
        subject: &Cgroup,
        overlap_ns: u64,
        pod_stalled_ns: u64,
        pasts: &mut Pasts,
    ) -> ProbeReport {
        let known = pasts.of(probe);
        let past = *known;
        let stalled_ns = pod_stalled_ns.max(overlap_ns);
        let verdict = verdict::judge(probe, decision, past, stalled_ns);
        known.learn(probe, verdict.as_ref(), stalled_ns);
        let holder = probe
            .critical_path
            .holders
            .first()
            .map_or(probe.cgroup, |holder| holder.cgroup);
        let watched = Span::new(probe.start, probe.critical_path.time.total_ns());
        let limit = (overlap_ns > 0 || probe.critical_path.time.throttled_ns > 0)
            .then(|| self.cgroups.tightest_within(holder, watched))
            .flatten();
        let doubts = match &verdict {
            Some(verdict) => verdict.doubts.clone(),
            None => Vec::from_iter(probe.lossy.then_some(Doubt::LostRecords)),
        };
        let probed = self.unit(probe.cgroup).unwrap_or(subject);
        let mut report = ProbeReport {
            at: probe.start,
            unit: subject.id,
            probed: probed.id,
            probed_name: probed.names.container.clone(),
            start: self.clock.wall(probe.start),
            cgroup: subject.path.clone(),
            kind: probe.kind.unwrap_or(Kind::Tcp),
            kind_inferred: probe.kind.is_none() && decision.outcome != Outcome::Ok,
            role: None,
            failures_in_a_row: 0,
            failure_threshold: None,
            candidates: Vec::new(),
            address: probe.address,
            method: probe.method.clone(),
            path: probe.path.clone(),
            command: probe.command.clone(),
            // The prober never saw a late status.
            status: probe
                .status
                .filter(|_| decision.outcome != Outcome::Timeout),
            outcome: decision.outcome,
            duration_ns: decision.duration_ns,
            deadline_ns: decision.deadline_ns,
            own_deadline_ns: decision.own_deadline_ns,
            late_because: verdict.as_ref().and_then(|it| it.late_because),
            overlap_ns,
            connect_ns: probe.connected_ns,
            accept_ns: probe.accept_ns,
            read_ns: probe.read_ns,
            reply_ns: probe.reply_ns,
            time: TimeReport {
                total_ns: probe.critical_path.time.total_ns(),
                split: probe.critical_path.time,
            },
            stolen_ns: Split::of(&probe.critical_path.parts, |it| it.seen == Seen::Stolen)
                .queued_ns,
            cause: verdict.as_ref().map(|verdict| verdict.cause),
            certainty: if doubts.is_empty() {
                Certainty::Measured
            } else {
                Certainty::Suspected
            },
            doubts,
            evidence: None,
            without_limit: verdict.as_ref().and_then(|it| it.without_limit),
            waited_for: verdict.as_ref().and_then(|it| it.waited_for),
            queued_behind_requests: verdict.as_ref().is_some_and(|it| it.queued_behind_requests),
            throttling_contributed: verdict.as_ref().is_some_and(|it| it.throttling_contributed),
            near_miss: decision.near_miss,
            during_restart: false,
            other_client: probe.other_client,
            redirects: probe.redirects,
            exit_code: probe.exec.and_then(|exec| exec.exit_code),
            cpu_ns: probe.exec.map(|exec| exec.cpu_ns),
            throttled_by: limit.map(|(level, _)| level.path.clone()),
            hops: self.hops(probe),
            recorded: Recorded {
                limit: self.cgroups.limit_to_raise(holder, watched),
                queued_ns: verdict.as_ref().map_or(0, |it| it.queued_ns),
                is_swamped: verdict.as_ref().is_some_and(|it| it.is_swamped),
                ..advice::recorded(probe, decision, &subject.path)
            },
        };
        if let Some(verdict) = verdict {
            let holder = self.unit(holder);
            let is_news = holder.is_some_and(|holder| match &probe.hop {
                Some(hop) if hop.unseen => self.unit(hop.sidecar) == Some(subject),
                hop => hop.is_some() || holder.id != probed.id,
            });
            let mut seen = probe.clone();
            (seen.critical_path.segments, seen.critical_path.parts) = Default::default();
            report.evidence = Some(Box::new(Evidence {
                rule: verdict.rule,
                probe: seen,
                parts: verdict.parts,
                needed_ns: past.needed_ns,
                opened: None,
                start: None,
                limit: limit.map(|(level, limit)| (whose(level, holder), limit)),
                rivals: probe
                    .critical_path
                    .rivals
                    .iter()
                    .map(|rival| (self.rival(&rival.path, subject), rival.len_ns))
                    .collect(),
                holder: holder
                    .filter(|_| is_news && !probe.critical_path.holders.is_empty())
                    .map(short_name),
            }));
        }
        report
    }

    fn rival(&self, path: &str, subject: &Cgroup) -> Rival {
        match self
            .cgroups
            .all()
            .map(|account| &account.cgroup)
            .find(|cgroup| cgroup.path == path)
        {
            Some(cgroup) if cgroup.unit == subject.id => Rival::OwnThreads,
            Some(cgroup) => Rival::Other(label(&cgroup.names, path)),
            None => Rival::Other(path.into()),
        }
    }

    fn hops(&self, probe: &Probe) -> Vec<HopReport> {
        let Some(hop) = &probe.hop else {
            return Vec::new();
        };
        let ends = [
            (hop.sidecar, probe.address, &probe.path, probe.status),
            (probe.cgroup, Some(hop.address), &hop.path, hop.status),
        ];
        let report = |(cgroup, address, path, status): (_, _, &Option<String>, _)| {
            let unit = self.unit(cgroup)?;
            let own = probe.critical_path.holders.iter().filter(|holder| {
                self.unit(holder.cgroup)
                    .is_some_and(|other| other.id == unit.id)
            });
            let held_ns = own.map(|holder| holder.len_ns).fold(0, u64::saturating_add);
            Some(HopReport {
                unit: unit.id,
                cgroup: unit.path.clone(),
                container: unit.names.container.clone(),
                address,
                path: path.clone(),
                status,
                held_ns: (!probe.critical_path.holders.is_empty()).then_some(held_ns),
            })
        };
        ends.into_iter().filter_map(report).collect()
    }
}

fn short_name(cgroup: &Cgroup) -> String {
    cgroup
        .names
        .container
        .clone()
        .unwrap_or_else(|| label(&cgroup.names, &cgroup.path))
}

fn whose(level: &Cgroup, holder: Option<&Cgroup>) -> Whose {
    match level.role {
        Role::Pod => Whose::Pod,
        _ if holder.is_some_and(|holder| holder.id == level.id) && level.role == Role::Plain => {
            Whose::Own
        }
        _ if holder.is_some_and(|holder| holder.id == level.unit)
            && level.names.container_id.is_some() =>
        {
            Whose::Container
        }
        _ => Whose::Cgroup(level.path.clone()),
    }
}
