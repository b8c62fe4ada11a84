//! Makes one report of several. Each was finished by itself, so no verdict rests on two clocks.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use anyhow::{Context, Result, bail, ensure};

use super::{advice::one_value, describe};
use crate::{
    analysis::clock::since_1970_ns,
    escape::printable,
    report::{Container, Gaps, ProbeReport, Report, Shift, Tally, Timeline},
    units::{CgroupId, Span, Time},
};

pub fn join(mut reports: Vec<Report>) -> Result<Report> {
    if reports.len() < 2 {
        return reports.pop().context("there is no capture to report");
    }
    ensure!(
        reports.iter().all(|it| it.experiment.is_none()),
        "a capture of `try` cannot be joined with others, as its limit was changed on purpose\nGive it to `report` alone."
    );
    check_names(&reports)?;
    reports.sort_by_cached_key(|it| (it.start.clone(), it.node.clone()));
    let overlap_ns = count_once(&mut reports);

    let wall_ns = |report: &Report| since_1970_ns(&report.start).unwrap_or(0);
    // As late as any node's own clock, so that no container's start falls before zero.
    let origin = reports.iter().map(|it| it.at).max().unwrap_or_default();
    let first_ns = reports.first().map_or(0, wall_ns);
    let mut last_id = 0;
    for report in &mut reports {
        let start = origin.plus(wall_ns(report).saturating_sub(first_ns));
        let mut shift = Shift::new((report.at, start), last_id);
        shift.report(report);
        last_id = shift.last_id;
    }
    keep_advice_for_the_latest_limit(&mut reports);
    let mut all = (reports.into_iter().reduce(add)).context("there is no capture to report")?;
    all.gaps.overlap_ns = overlap_ns;
    tidy(&mut all);
    describe(&mut all);
    Ok(all)
}

/// Only a pod's name tells it from its like on another machine.
fn check_names(reports: &[Report]) -> Result<()> {
    let mut nodes = HashMap::new();
    for report in reports {
        for cgroup in report
            .cgroups
            .iter()
            .filter(|it| it.names.pod.is_none() && it.names.pod_uid.is_none())
        {
            if *nodes.entry(cgroup.label()).or_insert(&report.node) != &report.node {
                bail!(
                    "{} is in the captures of two machines, and is in no pod\nGive `report` each machine's captures apart.",
                    printable(&cgroup.label())
                );
            }
        }
    }
    Ok(())
}

/// Captures of one pod may overlap, as incidents do. A probe or an end that is in several stays in
/// the one that ran longest. Returns for how long the other figures still count twice.
fn count_once(reports: &mut [Report]) -> u64 {
    let mut order = Vec::from_iter(reports.iter_mut());
    order.sort_by_key(|it| (Reverse(it.at.plus(it.duration_ns)), it.at));
    // A container lives on one node, so its own times all come from one clock.
    let mut lives: HashMap<String, Vec<Span>> = HashMap::new();
    let (mut probes, mut ends) = (HashSet::<(String, Time)>::new(), HashSet::new());
    let mut overlap_ns = 0;
    for report in order {
        report.cgroups.retain(|cgroup| {
            let (life, known) = (
                cgroup.setup.life,
                lives.entry(cgroup.path.clone()).or_default(),
            );
            let shared_ns = known
                .iter()
                .filter_map(|it| it.within(life))
                .map(Span::len_ns);
            let shared_ns = shared_ns.max().unwrap_or(0);
            let is_new = shared_ns == 0 || shared_ns < life.len_ns();
            if is_new {
                overlap_ns = overlap_ns.max(shared_ns);
                known.push(life);
            }
            is_new
        });
        let mut tallies: HashMap<CgroupId, &mut Tally> =
            HashMap::from_iter(report.cgroups.iter_mut().map(|it| (it.id, &mut it.summary)));
        let key = |probe: &ProbeReport| (probe.cgroup.clone(), probe.at);
        let mut is_new = |probe: &ProbeReport| {
            let (tally, is_known) = (tallies.get_mut(&probe.unit), probes.contains(&key(probe)));
            tally.is_some_and(|tally| {
                if is_known {
                    tally.uncount(probe);
                }
                !is_known
            })
        };
        report.probes.retain(&mut is_new);
        report.during_restarts.retain(is_new);
        probes.extend(report.probes.iter().chain(&report.during_restarts).map(key));
        let is_kept = |unit| tallies.contains_key(&unit);
        (report.restarts).retain(|it| is_kept(it.unit) && ends.insert((it.cgroup.clone(), it.at)));
        report.requests.retain(|it| is_kept(it.unit));
        report.other_execs.retain(|it| is_kept(it.unit));
    }
    overlap_ns
}

/// A container that is in several captures has advice in each. That for a limit which it no longer
/// has is dropped, and the rest is put under its latest instance.
fn keep_advice_for_the_latest_limit(reports: &mut [Report]) {
    let mut latest = BTreeMap::new();
    for cgroup in reports.iter().flat_map(|it| &it.cgroups) {
        let own = (
            (cgroup.setup.life.start, cgroup.setup.started),
            cgroup.path.clone(),
            cgroup.limit(),
        );
        let known = latest.entry(cgroup.label()).or_insert(own.clone());
        if own.0 >= known.0 {
            *known = own;
        }
    }
    for report in reports {
        let each = report.cgroups.iter().filter_map(|cgroup| {
            let (_, path, limit) = latest.get(&cgroup.label())?;
            (*limit == cgroup.limit()).then_some((&cgroup.path, path))
        });
        let moves: HashMap<&String, &String> = each.collect();
        let is_kept = |path: &mut String| {
            moves
                .get(path)
                .inspect(|new| path.clone_from(new))
                .is_some()
        };
        report.advice.retain_mut(|it| is_kept(&mut it.cgroup));
        report.experiments.retain_mut(|it| is_kept(&mut it.cgroup));
        report.what_if.retain_mut(|it| is_kept(&mut it.cgroup));
    }
}

/// What is not summed here stays as the first capture has it, and `captures` has each one's.
fn add(mut all: Report, more: Report) -> Report {
    let end = more.at.plus(more.duration_ns);
    all.duration_ns = all.duration_ns.max(end.since(all.at));
    all.node.take_if(|own| Some(&*own) != more.node.as_ref());
    all.resizes_guaranteed
        .take_if(|own| Some(*own) != more.resizes_guaranteed);
    (all.cut, all.cost) = (all.cut || more.cut, None);
    all.lost_events = all.lost_events.saturating_add(more.lost_events);
    all.skipped_hooks = all.skipped_hooks.saturating_add(more.skipped_hooks);
    all.probes_omitted = all.probes_omitted.saturating_add(more.probes_omitted);
    all.paths.absorb(more.paths);
    all.timeline = all.timeline.zip(more.timeline).map(add_timelines);
    add_gaps(&mut all.gaps, more.gaps);
    macro_rules! append {
        ($($list:ident)*) => { $(all.$list.extend(more.$list);)* };
    }
    append!(captures untraced targets probe_paths request_ports requests advice experiments);
    append!(what_if restarts cgroups probes during_restarts other_execs);
    all
}

fn add_timelines((mut all, more): (Timeline, Timeline)) -> Timeline {
    all.traced.1 = all.traced.1.max(more.traced.1);
    all.full_from = all.full_from.into_iter().chain(more.full_from).min();
    all.lossy.extend(more.lossy);
    all.tracks.extend(more.tracks);
    all
}

fn add_gaps(all: &mut Gaps, more: Gaps) {
    macro_rules! sum {
        ($($($part:ident).+,)*) => { $(all.$($part).+ = all.$($part).+.saturating_add(more.$($part).+);)* };
    }
    sum!(
        ignored.from_inside,
        ignored.unowned,
        ignored.unread,
        unplaced_windows,
        read_late,
        other_programs,
        strays,
    );
    all.api_unavailable = all.api_unavailable.take().or(more.api_unavailable);
    all.stopping.extend(more.stopping);
    all.unenforced.extend(more.unenforced);
    all.go_unreadable.extend(more.go_unreadable);
    let (own, other) = (&mut all.specs, more.specs);
    own.unused.retain(|it| other.unused.contains(it));
    let is_new = |tie: &crate::report::Tie| own.ties.iter().all(|it| it.workloads != tie.workloads);
    let ties = Vec::from_iter(other.ties.into_iter().filter(is_new));
    own.ties.extend(ties);
    own.differences.extend(other.differences);
    own.followed.extend(other.followed);
}

fn without_repeats<T: Ord>(list: &mut Vec<T>) {
    *list = Vec::from_iter(BTreeSet::from_iter(list.drain(..)));
}

/// Puts the joined lists in the order that one capture's have, with nothing said twice.
fn tidy(all: &mut Report) {
    all.probes.sort_by_key(|it| it.at);
    all.during_restarts.sort_by_key(|it| it.at);
    all.restarts.sort_by_key(|it| it.at);
    all.other_execs.sort_by(|a, b| a.start.cmp(&b.start));
    without_repeats(&mut all.targets);
    without_repeats(&mut all.probe_paths);
    without_repeats(&mut all.request_ports);
    without_repeats(&mut all.untraced);
    without_repeats(&mut all.gaps.specs.differences);
    all.summary = Tally::default();
    all.cgroups
        .iter()
        .for_each(|it| all.summary.merge(&it.summary));

    let mut by_container: HashMap<&str, Vec<_>> = HashMap::new();
    for advice in &all.advice {
        by_container.entry(&advice.cgroup).or_default().push(advice);
    }
    let of = |it: &Container| by_container.get(&*it.latest.path).map(|own| one_value(own));
    all.advice = Container::all(all)
        .iter()
        .filter_map(of)
        .flatten()
        .collect();
    let mut seen = HashSet::new();
    all.experiments.retain(|it| seen.insert(it.cgroup.clone()));
    // A table is of one capture's probes, and `--what-if` makes one of them all.
    let mut tables: HashMap<String, usize> = HashMap::new();
    all.what_if
        .iter()
        .for_each(|it| *tables.entry(it.cgroup.clone()).or_default() += 1);
    all.what_if.retain(|it| tables.get(&it.cgroup) == Some(&1));
}
