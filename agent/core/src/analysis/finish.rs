//! Puts the report together, once every event is in.

use std::collections::BTreeMap;

use super::{
    Analysis, advice, spending,
    streaks::{self, Streaks},
    totals::CgroupTotals,
    unit::Unit,
    workload,
};
use crate::{
    capture::Flaws,
    event::{Cgroup, Header, Role},
    report::{CgroupReport, ProbeReport, REPORT_FORMAT, Report, Restart, Setup, Source, Tally},
    units::CgroupId,
};

impl Analysis {
    /// Containers are reported; a level above them only for what they do not cover.
    fn is_reported(&self, account: &CgroupTotals) -> bool {
        let cgroup = &account.cgroup;
        let Some(unit) = self
            .seen
            .units
            .get(&cgroup.id)
            .filter(|_| cgroup.role != Role::Ancestor)
        else {
            return false;
        };
        if unit.tally.probes > 0 {
            // A probe that is the pod's, of no known container, may be the target's.
            return cgroup.selected || cgroup.role == Role::Pod || unit.implicated;
        }
        match cgroup.role {
            _ if !cgroup.selected => false,
            Role::Ancestor | Role::Infrastructure => false,
            // Beside named containers, one that has no logs is the sandbox.
            Role::Container => {
                let is_named = |other: &Cgroup| other.selected && other.names.container.is_some();
                is_named(cgroup)
                    || !self.seen.siblings(cgroup).any(is_named)
                    || self.seen.cgroups.has_own_limit(account)
            }
            Role::Pod | Role::Plain => {
                let is_covered = |below: &&CgroupTotals| {
                    matches!(below.cgroup.role, Role::Container | Role::Pod)
                };
                !self.seen.cgroups.below(account).iter().any(is_covered)
                    || self.seen.cgroups.has_limit_inside(account)
            }
        }
    }

    fn cgroup_report(
        &self,
        account: &CgroupTotals,
        unit: &Unit,
        probes: &[&ProbeReport],
    ) -> CgroupReport {
        let cgroup = &account.cgroup;
        let end = unit.end().unwrap_or(self.seen.last_tick);
        let life = cgroup
            .started
            .unwrap_or(unit.life.0)
            .max(self.seen.header.at)
            .to(end);
        let all_listed = probes.len() as u64 + unit.tally.during_restarts == unit.tally.probes;
        let is_tried = self
            .experiment
            .as_ref()
            .is_some_and(|log| log.plan.covers(cgroup));
        let throttling = self.seen.cgroups.report(account, self.seen.last_tick);
        let load = self.loads.get(&cgroup.id).cloned().unwrap_or_default();
        let pod = (self.seen.pod_of(cgroup)).map_or(cgroup.id, |it| it.cgroup.id);
        let pod_gone = self.seen.units.get(&pod).and_then(|it| it.life.1);
        CgroupReport {
            node: self.seen.header.node.clone(),
            quota_spent_after_ns: spending::spent_after_ns(&throttling, unit.stalled.total_ns()),
            spenders: unit.spending.report(),
            setup: Setup {
                started: cgroup.started,
                life,
                pod_seen_until: pod_gone.unwrap_or(self.seen.last_tick),
                pod_is_gone: pod_gone.is_some(),
                backlog: load.backlog,
                usage: load.usage,
                cpus: self.seen.header.cpus,
                is_tried,
                ports: cgroup.ports.clone(),
                go_follows_the_limit: cgroup.go_follows_the_limit,
                spec: (self.seen.specs.of_container(&cgroup.names)).map(|(_, spec)| spec.clone()),
                owner: (self.seen.specs.of_pod(&cgroup.names)).and_then(|spec| spec.owner.clone()),
                whole_spec: self.seen.specs.of_pod(&cgroup.names).cloned(),
            },
            stalled_ns: unit.stalled.total_ns(),
            probe_histogram: unit.latencies.report(),
            summary: unit.tally.clone(),
            exec_cpu_ns: unit.exec_cpu_ns,
            ports_opened: unit.ports.clone(),
            start: self.seen.start_report(cgroup),
            // An experiment knows which probes to leave out, so it speaks alone.
            comparisons: if is_tried {
                Vec::new()
            } else {
                unit.phases.comparisons()
            },
            started: cgroup.started.map(|started| self.seen.clock.wall(started)),
            unready_ns: streaks::unready_ns(probes, life, cgroup.new).filter(|_| all_listed),
            probe_specs: self.seen.specs.report(&cgroup.names, probes),
            ..throttling
        }
    }

    /// Adds what only later events could tell.
    fn complete(&mut self, probe: &mut ProbeReport) {
        if probe.kind_inferred {
            probe.kind = self
                .seen
                .endpoints
                .kind(probe.address)
                .unwrap_or(probe.kind);
        }
        let before = probe.outcome.is_failure().then(|| probe.clone());
        self.seen.judge_the_start(probe);
        if let Some((before, unit)) = before.zip(self.seen.units.get_mut(&probe.unit)) {
            unit.tally.revise(&before, probe);
        }
    }

    fn restarts(&self, reported: &[&CgroupTotals]) -> Vec<Restart> {
        let mut restarts: BTreeMap<CgroupId, Restart> = reported
            .iter()
            .filter_map(|account| Some((account.cgroup.id, self.seen.restart(&account.cgroup)?)))
            .collect();
        for account in reported {
            let is_a_probes = |id| {
                restarts
                    .get(&id)
                    .is_some_and(|restart| restart.reason.is_a_probes())
            };
            let looping = is_a_probes(account.cgroup.id)
                && self
                    .seen
                    .successor(&account.cgroup)
                    .is_some_and(|(_, next)| is_a_probes(next));
            restarts
                .entry(account.cgroup.id)
                .and_modify(|restart| restart.looping = looping);
        }
        let mut restarts: Vec<Restart> = restarts.into_values().collect();
        restarts.sort_by_key(|restart| restart.at);
        restarts
    }

    /// The listed probes of the containers that are reported, in order.
    fn take_probes(&mut self, is_reported: impl Fn(CgroupId) -> bool) -> Vec<ProbeReport> {
        let all_listed = self.failed.len() + self.others.len() < super::MAX_LISTED;
        let mut probes = std::mem::take(&mut self.failed);
        probes.append(&mut self.others);
        probes.sort_by_key(|probe| probe.at);
        // A timeout is decided late, so the numbers given as they came may be out of turn.
        let mut by_container: BTreeMap<CgroupId, Streaks> = BTreeMap::new();
        for probe in probes.iter_mut().filter(|_| all_listed) {
            probe.failures_in_a_row = by_container.entry(probe.probed).or_default().add(probe);
        }
        probes.retain(|probe| is_reported(probe.unit));
        probes.iter_mut().for_each(|probe| self.complete(probe));
        probes
    }

    pub fn finish(mut self, flaws: &Flaws) -> Report {
        let ids: Vec<CgroupId> = self
            .seen
            .cgroups
            .all()
            .filter(|account| self.is_reported(account))
            .map(|account| account.cgroup.id)
            .collect();
        let is_reported = |unit| ids.binary_search(&unit).is_ok();
        let timeline = (self.timeline.take()).map(|timeline| timeline.finish(&self, &ids));
        let listed = self.take_probes(is_reported);
        let listed_count = listed.len() as u64;
        let (during_restarts, probes): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|it| it.during_restart);
        let rest = self.seen.execs.take_rest();
        self.list_other_execs(rest);
        self.other_execs.retain(|run| is_reported(run.unit));
        self.other_execs.sort_by(|a, b| a.start.cmp(&b.start));

        let reported: Vec<&CgroupTotals> = ids
            .iter()
            .filter_map(|id| self.seen.cgroups.get(*id))
            .collect();
        let mut by_unit: BTreeMap<CgroupId, Vec<&ProbeReport>> = BTreeMap::new();
        probes
            .iter()
            .for_each(|probe| by_unit.entry(probe.unit).or_default().push(probe));
        let describe = |account: &&CgroupTotals| {
            let id = account.cgroup.id;
            Some(self.cgroup_report(
                account,
                self.seen.units.get(&id)?,
                by_unit.get(&id).map_or(&[], Vec::as_slice),
            ))
        };
        let cgroups: Vec<CgroupReport> = reported.iter().filter_map(describe).collect();
        let experiment = self.experiment();
        let restarts = self.restarts(&reported);
        let requests = cgroups.iter().flat_map(|cgroup| {
            let ports = self
                .seen
                .units
                .get(&cgroup.id)
                .into_iter()
                .flat_map(|unit| &unit.requests);
            ports.map(|(port, totals)| totals.report(cgroup, *port))
        });
        let requests = requests.collect();
        let mut tally = Tally::default();
        cgroups
            .iter()
            .for_each(|cgroup| tally.merge(&cgroup.summary));
        let is_stopping = |id: &&CgroupId| self.seen.units.get(id).is_some_and(Unit::is_stopping);
        self.seen.gaps.stopping = cgroups
            .iter()
            .filter(|cgroup| is_stopping(&&cgroup.id))
            .map(CgroupReport::label)
            .take(8)
            .collect();
        let outlived =
            |it: &&ProbeReport| streaks::outlived_its_threshold(it, it.failures_in_a_row as usize);
        self.seen.gaps.unenforced = (cgroups.iter())
            .filter(|it| {
                by_unit
                    .get(&it.id)
                    .is_some_and(|all| all.iter().any(outlived))
            })
            .map(CgroupReport::label)
            .take(8)
            .collect();
        self.seen.gaps.go_unreadable = (cgroups.iter())
            .filter(|cgroup| cgroup.summary.timeouts > 0)
            .filter_map(|it| {
                Some((
                    it.label(),
                    self.seen.cgroups.get(it.id)?.cgroup.go_unreadable?,
                ))
            })
            .take(8)
            .collect();

        let Header {
            wall,
            at,
            node,
            kernel,
            cgroup_mode,
            hooks,
            hooked,
            targets,
            probe_paths,
            request_ports,
            reach,
            resizes_guaranteed,
            ..
        } = self.seen.header;
        let capture = Source {
            node: node.clone(),
            start: wall.clone(),
            duration_ns: self.seen.last_tick.since(at),
            cut: !self.ended,
            kernel: kernel.clone(),
            cgroup_mode: cgroup_mode.clone(),
            hooks,
            cost: self.cost,
            flaws: flaws.clone(),
        };
        let mut report = Report {
            format: REPORT_FORMAT,
            paths: self.paths,
            timeline,
            probes_omitted: tally.probes.saturating_sub(listed_count),
            summary: tally,
            targets,
            probe_paths,
            request_ports,
            reach,
            resizes_guaranteed,
            requests,
            experiment,
            start: wall,
            at,
            duration_ns: capture.duration_ns,
            cut: capture.cut,
            node,
            captures: vec![capture],
            untraced: self.untraced,
            kernel,
            cgroup_mode,
            hooks,
            hooked,
            lost_events: self.lost,
            skipped_hooks: self.skipped,
            cost: self.cost,
            gaps: self.seen.gaps,
            restarts,
            cgroups,
            probes,
            during_restarts,
            other_execs: self.other_execs,
            ..Report::default()
        };
        advice::add_to(&mut report);
        self.seen.specs.hold_against(&mut report);
        workload::describe(&mut report);
        report
    }
}
