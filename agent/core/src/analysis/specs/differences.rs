//! Holds the files of `--pod-spec` against what was traced. A file may be older, or newer.

use std::collections::{BTreeMap, BTreeSet};

use super::{Specs, fit};
use crate::{
    event::{ContainerSpec, Kind, Limit, Names, Owner, ProbeSpec, Spec, SpecSource},
    report::{
        Advice, CgroupReport, Container, Difference, Edit, Fix, Level, Outcome, ProbeReport,
        Report, SpecGaps, Tie,
    },
    units::SECOND,
};

/// The kernel's least quota, to which kubelet raises a smaller limit.
const LEAST_MILLICORES: u64 = 10;
const MAX_TIES: usize = 8;

fn title(spec: &Spec) -> String {
    let name = [&spec.namespace, &spec.name].into_iter().flatten();
    let name = Vec::from_iter(name.map(String::as_str)).join("/");
    let kind = spec.kind.as_deref().unwrap_or("workload");
    format!("{kind} {name}").trim_end().into()
}

fn millicores(limit: Limit) -> u64 {
    limit.millicores().round() as u64
}

fn own_limit(cgroup: &CgroupReport) -> Option<u64> {
    let own = cgroup.limits.iter().find(|it| it.level == Level::Own)?;
    Some(millicores(own.limit))
}

fn limit(file: &ContainerSpec, cgroup: &CgroupReport) -> Option<Difference> {
    let (file, traced) = (file.cpu_limit_millicores, own_limit(cgroup));
    let is_files =
        |limit: Limit| file.map(|it| it.max(LEAST_MILLICORES)) == Some(millicores(limit));
    // Outside Kubernetes it may be set on any level.
    let mut levels = (cgroup.limits.iter()).filter(|it| traced.is_none() || it.level == Level::Own);
    let is_same = file == traced || levels.any(|level| is_files(level.limit));
    (!is_same).then_some(Difference::Limit { file, traced })
}

fn probe(probe: &ProbeReport) -> Option<Difference> {
    let timeouts = || probe.candidates.iter().map(|spec| spec.timeout_s);
    let Some(file_s) = timeouts().max() else {
        let is_known = !probe.other_client && !probe.kind_inferred && probe.kind != Kind::Exec;
        return is_known.then(|| Difference::Lacks(probe.endpoint()));
    };
    let gave_up = probe.outcome == Outcome::Timeout;
    let traced_ns = probe
        .deadline_ns
        .filter(|_| gave_up)
        .unwrap_or(probe.duration_ns);
    let differs = match gave_up {
        true => timeouts().all(|it| (u64::from(it) * SECOND).abs_diff(traced_ns) >= SECOND / 2),
        // An exec's timer starts late.
        false => {
            matches!(
                probe.outcome,
                Outcome::Ok | Outcome::Answered | Outcome::BadStatus
            ) && probe.kind != Kind::Exec
                && traced_ns >= u64::from(file_s) * SECOND + SECOND / 2
        }
    };
    differs.then(|| Difference::Timeout {
        probe: probe.title(),
        file_s,
        traced_ns,
        gave_up,
    })
}

fn settings(file: &ProbeSpec, live: &ProbeSpec) -> impl Iterator<Item = Difference> + use<> {
    let role = file.role;
    let fields = [
        ("timeoutSeconds", file.timeout_s, live.timeout_s),
        ("periodSeconds", file.period_s, live.period_s),
        (
            "initialDelaySeconds",
            file.initial_delay_s,
            live.initial_delay_s,
        ),
        (
            "failureThreshold",
            file.failure_threshold,
            live.failure_threshold,
        ),
        (
            "successThreshold",
            file.success_threshold,
            live.success_threshold,
        ),
    ];
    let differing = fields.into_iter().filter(|(_, file, live)| file != live);
    differing.map(move |(field, file, live)| Difference::Setting {
        role,
        field,
        file,
        live,
    })
}

fn owner(file: &Spec, live: &Spec) -> Option<Difference> {
    let (file, live) = (file.owner.as_ref()?, live.owner.as_ref()?);
    // A pod names only its nearest owner, which another may have made.
    let is_between = matches!(
        live.kind.as_str(),
        "ReplicaSet" | "ReplicationController" | "Job"
    ) && live.name.starts_with(&format!("{}-", file.name));
    let named = |owner: &Owner| format!("{} {}", owner.kind, owner.name);
    (file != live && !is_between).then(|| Difference::Owner {
        file: named(file),
        live: named(live),
    })
}

/// Drops each edit that would raise nothing. Returns whether the file has all that was advised.
fn never_lower(advice: &mut Advice, file: &ContainerSpec, traced: Option<u64>) -> bool {
    let had_edits = !advice.edits.is_empty();
    advice.edits.retain(|edit| match edit {
        Edit::Limit(to) => Some(*to) > file.cpu_limit_millicores.max(traced),
        Edit::Request(to) => Some(*to) > file.cpu_request_millicores,
        _ => true,
    });
    had_edits && advice.edits.is_empty()
}

impl Specs {
    fn in_file(&self, names: &Names) -> Option<&ContainerSpec> {
        let (source, container) = self.of_container(names)?;
        (source == SpecSource::File).then_some(container)
    }

    fn differences(&self, container: &Container) -> BTreeSet<Difference> {
        let names = &container.latest.names;
        let Some(spec) = self.chosen(names, SpecSource::File) else {
            return BTreeSet::new();
        };
        // One for each probe is enough.
        let by_probe = container
            .probes
            .iter()
            .filter_map(|it| Some((it.title(), probe(it)?)));
        let mut found = BTreeSet::from_iter(BTreeMap::from_iter(by_probe).into_values());
        let (file, live) = (self.in_file(names), self.chosen(names, SpecSource::Api));
        found.extend(file.and_then(|file| limit(file, container.latest)));
        found.extend(live.and_then(|live| owner(spec, live)));
        if let Some((file, live)) = file.zip(live) {
            let namesakes = live.containers.iter().filter(|it| it.name == file.name);
            for live in namesakes.flat_map(|it| &it.probes) {
                let same_role = file.probes.iter().filter(|it| it.role == live.role);
                found.extend(same_role.flat_map(|file| settings(file, live)));
            }
        }
        found
    }

    fn tie(&self, cgroup: &CgroupReport) -> Option<Tie> {
        let best = self.best(&cgroup.names, SpecSource::File);
        (best.len() > 1).then(|| Tie {
            pod: cgroup.names.pod.clone().unwrap_or_else(|| cgroup.label()),
            workloads: best.into_iter().map(title).collect(),
            used: self.chosen(&cgroup.names, SpecSource::File).map(title),
        })
    }

    /// Notes where they differ, and keeps the patch from lowering what a file has.
    pub fn hold_against(&self, report: &mut Report) {
        let mut gaps = SpecGaps::default();
        let files = || self.all().filter(|spec| spec.source == SpecSource::File);
        if files().next().is_none() {
            return;
        }
        let is_described = |CgroupReport { names, .. }: &CgroupReport| {
            let mut near = self.near(names).into_iter();
            near.any(|spec| spec.source == SpecSource::File && fit(spec, names).is_some())
        };
        if !report.cgroups.iter().any(is_described) {
            gaps.unused = files().map(title).collect();
        }
        let mut advised = BTreeMap::new();
        for container in Container::all(report) {
            let latest = container.latest;
            // Each replica has the same tie.
            if gaps.ties.len() < MAX_TIES
                && let Some(tie) = self.tie(latest)
                && gaps.ties.iter().all(|old| old.workloads != tie.workloads)
            {
                gaps.ties.push(tie);
            }
            let differences = self.differences(&container).into_iter();
            gaps.differences
                .extend(differences.map(|it| (latest.label(), it)));
            if let Some(file) = self.in_file(&latest.names) {
                let with_a_role = container
                    .probes
                    .iter()
                    .filter(|it| !it.candidates.is_empty());
                let titles = BTreeSet::from_iter(with_a_role.map(|it| it.title()));
                advised.insert(latest.path.clone(), (file, own_limit(latest), titles));
            }
        }
        for advice in &mut report.advice {
            let Some((file, traced, titles)) = advised.get(&advice.cgroup) else {
                continue;
            };
            // For a probe that is in the file, only a timeout that is long enough gets no edit.
            let has_timeout = advice.fix == Fix::Timeout
                && advice.edits.is_empty()
                && advice.probe.as_ref().is_some_and(|it| titles.contains(it));
            if never_lower(advice, file, *traced) || has_timeout {
                (gaps.followed).insert((advice.cgroup.clone(), advice.fix, advice.probe.clone()));
            }
        }
        report.gaps.specs = gaps;
    }
}
