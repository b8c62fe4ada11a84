use proptest::prelude::*;

use super::ask;
use crate::{
    analysis::compare::{Change, compare},
    event::*,
    render,
    report::{Advice, Edit, Fix, Question, Report},
    testing::{APP, POD, START, Story, late, late_in, seeded, split, with_spec},
    units::{CgroupId, MS, SECOND},
};

fn fixes(report: &Report) -> Vec<Fix> {
    report.advice.iter().map(|advice| advice.fix).collect()
}

fn advice(report: &Report, fix: Fix) -> &Advice {
    let found = report.advice.iter().find(|advice| advice.fix == fix);
    found.unwrap_or_else(|| panic!("{:#?}", report.advice))
}

/// A good reply came, from a handler that could know that the prober had gone.
fn suspected() -> Probe {
    let mut probe = late(split(1800, 0, 200, 0));
    probe.critical_path.hang_up = Some(HangUp::default());
    probe
}

/// Each needs 200 ms of CPU, and so 2 s at the story's 100m.
fn starved(story: Story, probes: usize) -> Story {
    (0..probes).fold(story, |story, _| story.timeout("/healthz", 1800, 200, 0))
}

#[test]
fn a_finished_init_container_is_not_in_the_pods_limit() {
    let edits = |has_finished| {
        let other = CgroupId(3);
        let limited = |story: Story, cgroup| {
            let limit = Some(Limit {
                quota_us: 10_000,
                period_us: 100_000,
                burst_us: 0,
            });
            story.then(Event::Limit(LimitChange {
                at: START,
                cgroup,
                limit,
            }))
        };
        let story = Story::pod().cgroup(other, Some(POD), Role::Container, Some("other"));
        let mut story = limited(limited(story, other), POD);
        if has_finished {
            story = story.then(Event::Gone {
                at: START,
                cgroup: other,
            });
        }
        // The pod's limit is the one that is hit.
        story.counters.cgroup = POD;
        let report = starved(story.tick().throttled(5), 3).report();
        advice(&report, Fix::CpuLimit).edits.clone()
    };
    assert!(matches!(edits(true)[..], [Edit::Limit(_)]));
    assert!(matches!(edits(false)[..], [Edit::PodLimit(_), ..]));
}

#[test]
fn a_timeout_goes_to_the_application_and_a_limit_to_the_sidecar_that_held_it_up() {
    let sidecar = CgroupId(3);
    let mut probe = late(split(1800, 0, 200, 0));
    probe.critical_path.holders = vec![Holder {
        cgroup: sidecar,
        len_ns: 2 * SECOND,
    }];
    probe.hop = Some(Hop {
        sidecar,
        address: ([10, 0, 0, 7], 8080).into(),
        path: probe.path.clone(),
        status: Some(200),
        start_ns: 1990 * MS,
        ending: Ending::Answered,
        end_ns: 1995 * MS,
        unseen: false,
    });
    let limit = Some(Limit {
        quota_us: 10_000,
        period_us: 100_000,
        burst_us: 0,
    });
    let report = with_spec(&[ProbeRole::Liveness])
        .cgroup(sidecar, Some(POD), Role::Container, Some("istio-proxy"))
        .then(Event::Limit(LimitChange {
            at: START,
            cgroup: sidecar,
            limit,
        }))
        .probe(probe)
        .report();
    let millicores = advice(&report, Fix::CpuLimit).millicores.unwrap();
    let patch: serde_json::Value = serde_json::from_str(&render::patch(&report, "f").json).unwrap();
    let template = serde_json::json!({
        "metadata": { "annotations": { "sidecar.istio.io/proxyCPULimit": format!("{millicores}m") } },
        "spec": { "containers": [{ "name": "app", "livenessProbe": { "timeoutSeconds": 3 } }] },
    });
    assert_eq!(patch["spec"]["template"], template);
}

fn passes(probes: usize) -> Report {
    let story = (0..probes).fold(Story::pod(), |story, _| story.passing("/healthz", 5));
    story.report()
}

fn question(millicores: u64) -> Question {
    Question {
        millicores: Some(Some(millicores)),
        timeout_ns: None,
    }
}

#[test]
fn measured_throttling_gets_a_limit_and_then_a_timeout() {
    let report = starved(Story::pod(), 1).report();
    assert_eq!(fixes(&report), [Fix::CpuLimit, Fix::Timeout]);
    assert_eq!(advice(&report, Fix::Timeout).seconds, Some(3));
    // 200 ms of CPU within a second takes 200m.
    let millicores = advice(&report, Fix::CpuLimit).millicores.unwrap();
    assert!((250..=300).contains(&millicores), "{millicores}");
    assert!(report.experiments.is_empty());
}

#[test]
fn suspected_throttling_gets_an_experiment_and_a_limit_to_start_from() {
    let probe = suspected();
    let report = Story::pod().probe(probe).report();
    assert!(advice(&report, Fix::CpuLimit).starting_point);
    let command = render::to_try(&report, &report.experiments[0]).unwrap();
    assert!(command.contains("&& kubectl -n shop patch pod api --subresource resize"));
}

/// Probes that each wait this long behind other requests, at the story's 100m.
fn queued(waits_ms: [u64; 3]) -> Report {
    let wait = |story: Story, ms: u64| {
        let mut probe = late_in(Work::Ahead, split(ms / 10 * 9, 0, ms / 10, 0));
        probe.read_ns = Some(ms * MS);
        story.probe(probe)
    };
    waits_ms.into_iter().fold(Story::pod(), wait).report()
}

#[test]
fn a_growing_queue_is_sized_by_its_growth_and_a_level_one_by_its_wait() {
    // Each comes as the last ends, so the wait grows by a second each second.
    let growing = queued([2000, 4000, 8000]);
    let found = advice(&growing, Fix::CpuLimit);
    assert_eq!(found.millicores, Some(250));
    assert!(render::sentences(found).contains("2.0 times as fast"));
    let level = queued([8000; 3]);
    assert!(advice(&level, Fix::CpuLimit).millicores >= Some(800));
}

#[test]
fn contention_gets_a_request_with_no_spec_but_no_patch() {
    let report = Story::pod().probe(late(split(0, 2500, 25, 0))).report();
    let found = advice(&report, Fix::CpuRequest);
    assert_eq!((found.millicores, found.starting_point), (Some(100), true));
    assert_eq!(found.edits, []);
}

#[test]
fn failures_with_no_advice_get_a_next_step() {
    let error = Probe {
        ending: Ending::Answered,
        status: Some(500),
        end_ns: MS,
        ..late(split(0, 0, 1, 0))
    };
    let text = render::brief(&Story::pod().probe(error).report());
    assert!(text.contains("Read the application's log"), "{text}");
}

#[test]
fn harmless_throttling_gets_no_advice_and_says_so() {
    let report = passes(3);
    assert_eq!(fixes(&report), []);
    assert!(render::text(&report).contains("harmless"));
}

#[test]
fn a_sleeping_handler_gets_no_limit() {
    let report = Story::pod().timeout("/db", 88, 1, 1300).report();
    assert_eq!(fixes(&report), [Fix::Timeout]);
}

#[test]
fn a_late_error_is_not_mended_by_waiting_for_it() {
    let probe = Probe {
        status: Some(503),
        ..late(split(1800, 0, 200, 0))
    };
    assert_eq!(fixes(&Story::pod().probe(probe).report()), []);
}

#[test]
fn contention_gets_a_higher_request() {
    let story = with_spec(&[ProbeRole::Liveness]).probe(late(split(0, 1500, 100, 0)));
    let report = story.report();
    assert_eq!(fixes(&report), [Fix::CpuRequest, Fix::Timeout]);
    assert_eq!(advice(&report, Fix::CpuRequest).millicores, Some(150));
}

#[test]
fn a_liveness_handler_that_waits_for_a_peer_is_named() {
    let mut probe = late(split(0, 0, 1, 1300));
    probe.critical_path.parts = vec![Part {
        wait: Some(Wait::Socket),
        peer: Some(([10, 0, 3, 7], 5432).into()),
        seen: Seen::Outside,
        ..Part::new(Work::Own, State::Blocked, 1300 * MS)
    }];
    let of = |role| with_spec(&[role]).probe(probe.clone()).report();
    let liveness = of(ProbeRole::Liveness);
    let text = &render::sentences(advice(&liveness, Fix::ProbeDesign));
    assert!(text.contains("10.0.3.7:5432"), "{text}");
    assert!(!fixes(&of(ProbeRole::Readiness)).contains(&Fix::ProbeDesign));
}

#[test]
fn a_shared_endpoint_is_named_and_both_timeouts_are_patched() {
    let both = [ProbeRole::Liveness, ProbeRole::Readiness];
    let report = starved(with_spec(&both), 1).report();
    assert!(render::sentences(advice(&report, Fix::ProbeDesign)).contains("share"));
    let patch: serde_json::Value = serde_json::from_str(&render::patch(&report, "f").json).unwrap();
    let container = &patch["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["name"], "app");
    assert_eq!(container["livenessProbe"]["timeoutSeconds"], 3);
    assert_eq!(container["readinessProbe"]["timeoutSeconds"], 3);
}

#[test]
fn more_busy_threads_than_cores_get_the_runtimes_setting() {
    let spending = |thread: &str, go| {
        let spender = Spender {
            pool: None,
            resident_bytes: 0,
            process: "server".into(),
            thread: thread.into(),
            threads: 16,
            processes: 1,
            cpu_ns: 100 * MS,
            go,
        };
        let story = starved(Story::pod(), 1);
        let sample = Spending {
            lead: None,
            at: story.now,
            cgroup: APP,
            usage_ns: 100 * MS,
            spenders: vec![spender],
        };
        let report = story.then(Event::Spending(sample)).report();
        render::sentences(advice(&report, Fix::Parallelism))
    };
    assert!(spending("server", true).contains("GOMAXPROCS=2"));
    assert!(spending("GC Thread", false).contains("ActiveProcessorCount=1"));
}

#[test]
fn a_port_that_opens_late_gets_a_startup_probe_of_twice_the_time() {
    let mut story = with_spec(&[ProbeRole::Liveness]);
    let started = story.now;
    for event in &mut story.events {
        if let Event::Cgroup(cgroup) = event {
            cgroup.started = Some(started);
        }
    }
    let refused = Probe {
        cgroup: APP,
        address: Some(([10, 0, 0, 7], 8080).into()),
        ending: Ending::Refused,
        ..Probe::default()
    };
    let story = story.throttled(100).probe(refused).throttled(100);
    let opened = Listen {
        at: story.now,
        cgroup: APP,
        port: 8080,
        started,
        cpu_ns: 2 * SECOND,
    };
    let story = story.then(Event::Listen(opened)).throttled(1);
    let report = story.passing("/healthz", 5).report();
    assert_eq!(fixes(&report), [Fix::StartupProbe]);
    assert_eq!(report.advice[0].seconds, Some(40));
}

#[test]
fn what_if_counts_failures_and_restarts() {
    let mut report = starved(with_spec(&[ProbeRole::Liveness]), 3).report();
    let longer = Question {
        millicores: None,
        timeout_ns: Some(3 * SECOND),
    };
    ask(&mut report, &[question(150), question(400), longer]);
    let found = report.what_if[0].predictions.iter();
    let found = Vec::from_iter(found.map(|one| (one.failures, one.restarts.unwrap())));
    assert_eq!(found, [(3, 1), (3, 1), (0, 0), (0, 0)]);
}

#[test]
fn what_if_does_not_predict_from_a_suspected_path() {
    let probe = suspected();
    let mut report = Story::pod().probe(probe).report();
    ask(&mut report, &[question(4000)]);
    let found = &report.what_if[0].predictions[1];
    assert_eq!((found.failures, found.unknown), (0, 1));
}

#[test]
fn a_fix_needs_enough_passes_to_rule_out_luck() {
    let always = starved(Story::pod(), 3).report();
    let mut seldom = starved(Story::pod(), 1);
    for _ in 0..9 {
        seldom = seldom.passing("/healthz", 5);
    }
    let seldom = seldom.report();
    let result = |before, after: &Report| compare(before, after).result;
    assert_eq!(result(&always, &passes(3)), Change::Fixed);
    assert_eq!(result(&seldom, &passes(3)), Change::Inconclusive);
    assert_eq!(result(&seldom, &passes(30)), Change::Fixed);
    assert_eq!(result(&always, &passes(0)), Change::Inconclusive);
    assert_eq!(result(&always, &always), Change::NotFixed);
    assert_eq!(result(&always, &seldom), Change::Improved);
    assert_eq!(compare(&passes(3), &always).result, Change::Worse);
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn more_cpu_never_fails_more_and_the_advised_limit_fails_none(
        throttled in 1000..4000u64, running in 1..300u64, blocked in 0..500u64,
    ) {
        let mut report = Story::pod().timeout("/healthz", throttled, running, blocked).report();
        let advised = advice(&report, Fix::CpuLimit).millicores.unwrap();
        prop_assert!(advised > 100);
        ask(&mut report, &[100, 100.max(advised / 2), advised, advised * 2].map(question));
        let failures = Vec::from_iter(report.what_if[0].predictions.iter().map(|one| one.failures));
        prop_assert!(failures.is_sorted_by(|a, b| a >= b), "{failures:?}");
        prop_assert_eq!((failures[1], failures[3]), (1, 0));
    }
}
