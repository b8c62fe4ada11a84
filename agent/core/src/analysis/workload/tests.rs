//! Each pod is the story of its own node, which knows it by the same cgroup ids and clock.

use super::join;
use crate::{
    event::*,
    render,
    report::{Edit, Fix, Outage, Report, Shape},
    testing::{APP, POD, START, Story, late, split},
    units::{MS, SECOND},
};

/// A replica with a readiness probe and a limit of 100m.
fn pod() -> Story {
    let mut story = crate::testing::with_spec(&[ProbeRole::Readiness]);
    story.counters.usage_ns = Some(0);
    for event in &mut story.events {
        if let Event::Tick(tick) = event {
            tick.counters = vec![story.counters];
        }
    }
    story
}

impl Story {
    fn using(mut self, millicores: u64, seconds: u64) -> Self {
        for _ in 0..seconds {
            self.now = self.now.plus(SECOND);
            self.counters.usage_ns = self.counters.usage_ns.map(|ns| ns + millicores * MS);
            self = self.tick();
        }
        self
    }

    /// Each takes about a second, and would pass with no limit.
    fn throttled_out(self, times: u64, running_ms: u64) -> Self {
        (0..times).fold(self, |it, _| {
            it.timeout("/healthz", running_ms * 9, running_ms, 0)
        })
    }

    fn waiting_for(self, peer: &str) -> Self {
        let mut probe = late(split(0, 0, 5, 2000));
        let parts = probe.critical_path.parts.iter_mut();
        for part in parts.filter(|it| it.state == State::Blocked) {
            (part.wait, part.peer) = (Some(Wait::Socket), peer.parse().ok());
        }
        self.probe(probe)
    }

    fn with_limit(mut self, millicores: Option<u64>) -> Self {
        let limit = millicores.map(|it| Limit {
            quota_us: it * 100,
            period_us: 100_000,
            burst_us: 0,
        });
        for event in &mut self.events {
            if let Event::Limit(change) = event {
                change.limit = limit;
            }
        }
        self
    }

    fn deleted(self) -> Self {
        let gone = [APP, POD].map(|cgroup| Event::Gone {
            at: self.now,
            cgroup,
        });
        gone.into_iter().fold(self, Self::then)
    }

    /// Its report, as the pod `api-7d9c8b6f54-SUFFIX` on that node.
    fn on(mut self, node: &str, suffix: &str) -> Report {
        let name = format!("api-7d9c8b6f54-{suffix}");
        for event in &mut self.events {
            match event {
                Event::Header(header) => header.node = Some(node.into()),
                Event::Spec(spec) => spec.name = Some(name.clone()),
                Event::Cgroup(cgroup) => {
                    cgroup.path = format!("/{name}{}", cgroup.path);
                    cgroup.names.pod = Some(name.clone());
                }
                _ => {}
            }
        }
        self.report()
    }
}

fn joined<const N: usize>(pods: [(&str, Story); N]) -> Report {
    let suffixes = ["bbbbb", "ccccc", "ddddd"];
    let each = pods.into_iter().zip(suffixes);
    join(
        each.map(|((node, story), suffix)| story.on(node, suffix))
            .collect(),
    )
    .unwrap()
}

fn limits(report: &Report) -> Vec<u64> {
    let all = report.workloads[0].advice.iter();
    all.filter(|it| it.fix == Fix::CpuLimit)
        .filter_map(|it| it.millicores)
        .collect()
}

fn well() -> Story {
    pod().passing("/healthz", 5)
}

/// It is unready from about 24 s on.
fn first_to_fail() -> Story {
    pod().using(60, 20).throttled_out(3, 120)
}

#[test]
fn one_limit_serves_the_replica_that_needs_most() {
    let stories = || [120, 300, 200].map(|ms| pod().throttled_out(3, ms));
    let alone = stories().map(|it| it.report().advice[0].millicores.unwrap());
    let [a, b, c] = stories();
    let report = joined([("n1", a), ("n2", b), ("n2", c)]);
    assert!(alone[0] < alone[2] && alone[2] < alone[1], "{alone:?}");
    assert_eq!(limits(&report), [alone[1]]);
    assert_eq!(report.summary.timeouts_caused, 9);
    let command = format!(
        "set resources deployment/api -c app --limits=cpu={}m",
        alone[1]
    );
    for text in [render::brief(&report), render::text(&report)] {
        assert_eq!(
            (
                text.matches("set resources").count(),
                text.matches(&command).count()
            ),
            (1, 1),
            "{text}"
        );
    }
    assert!(
        render::patch(&report, "-")
            .json
            .contains(&format!("{}m", alone[1]))
    );
}

#[test]
fn a_command_for_the_request_keeps_the_limit_that_the_one_before_it_set() {
    let crowded_out = |story: Story| story.probe(late(split(0, 3000, 100, 0)));
    let throttled = || pod().throttled_out(3, 900);
    let alone = crowded_out(throttled()).on("n1", "bbbbb");
    let both = joined([("n1", throttled()), ("n2", crowded_out(pod()))]);
    for advice in [&alone.advice, &both.workloads[0].advice] {
        let edits = advice.iter().flat_map(|it| &it.edits);
        let limits = Vec::from_iter(edits.filter(|it| matches!(it, Edit::Limit(_))));
        assert!(limits.len() == 2 && limits[0] == limits[1], "{advice:#?}");
    }
}

#[test]
fn use_that_rises_once_another_pod_is_unready_is_load_that_moved() {
    let heir = well().using(60, 24).using(100, 15).throttled_out(1, 120);
    let report = joined([("n1", first_to_fail()), ("n2", heir)]);
    assert_eq!(report.workloads[0].patterns, [Shape::LoadMoved]);
    let moved = report.workloads[0].replicas[1].took_over.as_ref().unwrap();
    let found = (
        moved.because,
        moved.before_millicores,
        moved.after_millicores,
    );
    assert_eq!(found, (Outage::Unready, 60, 100));
}

#[test]
fn failing_in_turn_is_not_enough_to_say_that_the_load_moved() {
    let ramp = (0..20).fold(well(), |it, step| it.using(10 + 4 * step, 2));
    for (what, other) in [
        (
            "rose for both",
            well().using(60, 15).using(100, 25).throttled_out(1, 120),
        ),
        ("was rising all along", ramp.throttled_out(1, 120)),
        (
            "rose much later",
            well().using(60, 50).using(100, 10).throttled_out(1, 120),
        ),
        ("never rose", well().using(95, 40).throttled_out(1, 120)),
        (
            "had no part",
            well()
                .using(60, 24)
                .using(100, 15)
                .waiting_for("10.0.0.5:5432"),
        ),
        (
            "was its own start",
            pod().using(60, 24).using(100, 15).throttled_out(1, 120),
        ),
        (
            "was borne",
            well().using(60, 24).using(100, 15).passing("/healthz", 5),
        ),
    ] {
        let report = joined([("n1", first_to_fail()), ("n2", other)]);
        assert_eq!(report.workloads[0].patterns, [], "the load {what}");
    }
}

#[test]
fn a_dependency_is_shared_only_if_it_is_one_address_at_one_time() {
    const DATABASE: &str = "10.0.0.5:5432";
    for (peers, apart_s, is_shared) in [
        ([DATABASE; 2], 5, true),
        ([DATABASE; 2], 60, false),
        ([DATABASE, "10.0.0.6:5432"], 5, false),
        (["127.0.0.1:5432"; 2], 5, false),
    ] {
        let later = pod().using(10, apart_s).waiting_for(peers[1]);
        let report = joined([("n1", pod().waiting_for(peers[0])), ("n2", later)]);
        let patterns = &report.workloads[0].patterns[..];
        let found = matches!(patterns, [Shape::AtOnce { pods: 2, peer, .. }] if *peer == DATABASE.parse().ok());
        assert_eq!(
            (found, patterns.len()),
            (is_shared, is_shared.into()),
            "{peers:?} {apart_s}"
        );
    }
}

#[test]
fn a_node_is_named_only_if_pods_passed_elsewhere_and_none_did_there() {
    let (bad, good) = (
        || pod().throttled_out(2, 120),
        || pod().passing("/healthz", 5),
    );
    for (pods, is_named) in [
        ([("n1", bad()), ("n1", bad()), ("n2", good())], true),
        ([("n1", bad()), ("n2", good()), ("n2", good())], false),
        ([("n1", bad()), ("n1", bad()), ("n1", good())], false),
        (
            [("n1", bad()), ("n1", bad()), ("n2", pod().using(10, 5))],
            false,
        ),
    ] {
        let report = joined(pods);
        let patterns = &report.workloads[0].patterns;
        let found = matches!(&patterns[..], [Shape::OneNode { node, .. }] if node == "n1");
        assert_eq!(found, is_named, "{patterns:?}");
    }
}

#[test]
fn a_limit_that_a_rollout_has_raised_is_never_advised_down() {
    let old = || pod().throttled_out(3, 120);
    let new = |limit| pod().with_limit(limit).passing("/healthz", 5).using(10, 5);
    let done = joined([("n1", old().deleted()), ("n2", new(Some(2000)))]);
    assert_eq!(limits(&done), [0; 0]);
    assert!(render::brief(&done).contains("No change is advised, as no probe"));
    assert_eq!(render::patch(&done, "-").json, "{}\n");
    assert_eq!(
        limits(&joined([("n1", old()), ("n2", new(Some(2000)))])),
        [2000]
    );
    assert_eq!(limits(&joined([("n1", old()), ("n2", new(None))])), [0; 0]);
    let undone = joined([("n1", old()), ("n2", new(Some(2000)).deleted())]);
    assert_eq!(
        limits(&undone),
        [old().report().advice[0].millicores.unwrap()]
    );
}

#[test]
fn captures_that_overlap_count_each_probe_once() {
    let early = || pod().throttled_out(2, 120);
    let whole = || early().throttled_out(2, 120);
    let mut late = whole();
    // It begins after the first probe, which lasted 1.2 s.
    let from = START.plus(1200 * MS);
    late.events.retain(|event| match event {
        Event::Probe(probe) => probe.start >= from,
        Event::Window(window) => window.start >= from,
        Event::Tick(tick) => tick.at >= from,
        _ => true,
    });
    if let Some(Event::Header(header)) = late.events.first_mut() {
        (header.at, header.wall) = (from, crate::testing::wall(from));
    }
    for (pair, overlaps) in [
        ([whole(), whole()], false),
        ([early(), whole()], false),
        ([early(), late], true),
    ] {
        let report = join(pair.map(|it| it.on("n1", "bbbbb")).into()).unwrap();
        assert_eq!((report.summary.failed, report.probes.len()), (4, 4));
        assert_eq!(report.gaps.overlap_ns > 0, overlaps);
        assert_eq!(
            report
                .advice
                .iter()
                .filter(|it| it.fix == Fix::CpuLimit)
                .count(),
            1
        );
    }
}

#[test]
fn nodes_are_lined_up_by_their_wall_clocks() {
    let mut later = pod().throttled_out(1, 120);
    for event in &mut later.events {
        match event {
            Event::Header(header) => {
                header.wall = crate::testing::wall(header.at.plus(30 * SECOND))
            }
            Event::Tick(tick) => tick.wall = crate::testing::wall(tick.at.plus(30 * SECOND)),
            _ => {}
        }
    }
    let report = joined([("n1", later), ("n2", pod().throttled_out(1, 120))]);
    assert_eq!(report.probes[1].at.since(report.probes[0].at), 30 * SECOND);
    assert_eq!(report.workloads[0].replicas[0].node.as_deref(), Some("n2"));
    assert_ne!(report.probes[0].unit, report.probes[1].unit);
}
