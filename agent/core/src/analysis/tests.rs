use crate::{
    event::*,
    render,
    report::{Cause, Certainty, Doubt, Outcome, ProbeReport, Report},
    testing::{APP, POD, Story, late, split},
    units::{CgroupId, MS, SECOND},
};

fn judged(probe: Probe) -> ProbeReport {
    Story::pod().probe(probe).report().probes.remove(0)
}

fn verdict(probe: Probe) -> (Cause, Vec<Doubt>) {
    let judged = judged(probe);
    assert_eq!(
        judged.certainty == Certainty::Measured,
        judged.doubts.is_empty()
    );
    (judged.cause.unwrap(), judged.doubts)
}

fn unanswered_syn(overflows: Option<Overflows>) -> Probe {
    Probe {
        cgroup: APP,
        ending: Ending::GaveUp,
        end_ns: SECOND,
        overflows,
        ..Probe::default()
    }
}

fn has_note(report: &Report, code: &str) -> bool {
    render::notes(report).iter().any(|note| note.code == code)
}

#[test]
fn equal_overlap_is_not_equal_blame() {
    let report = Story::pod()
        .timeout("/cpu", 1124, 60, 0)
        .timeout("/db", 88, 0, 1300)
        .report();
    let [cpu, db] = &report.probes[..] else {
        panic!("{report:?}")
    };
    assert_eq!((cpu.overlap_ns, db.overlap_ns), (900 * MS, 900 * MS));
    assert_eq!(
        (cpu.cause, db.cause),
        (Some(Cause::Throttling), Some(Cause::Blocked))
    );
    assert!(
        render::answer(&report)
            .starts_with("CPU throttling caused 1 of 2 probe timeouts (all 2 coincided")
    );
}

#[test]
fn the_largest_unthrottled_part_names_the_cause() {
    assert_eq!(
        verdict(late(split(0, 1200, 30, 0))),
        (Cause::Contention, vec![])
    );
    assert_eq!(
        verdict(late(split(9000, 10, 1200, 0))),
        (Cause::SlowHandler, vec![])
    );
    assert_eq!(
        verdict(late(split(100, 400, 400, 400))),
        (Cause::Mixed, vec![])
    );
}

#[test]
fn a_path_at_the_edge_of_the_deadline_is_a_close_call() {
    assert_eq!(verdict(late(split(90, 0, 0, 990))).1, [Doubt::CloseCall]);
    assert_eq!(
        verdict(late(split(300, 0, 0, 800))),
        (Cause::Throttling, vec![])
    );
}

#[test]
fn a_reply_that_the_prober_read_after_its_deadline_is_no_sure_pass() {
    let read_at = |ms: u64| Probe {
        ending: Ending::Answered,
        status: Some(200),
        end_ns: 450 * MS,
        taken_ns: Some(ms * MS),
        ..late(split(0, 0, 450, 0))
    };
    assert_eq!(judged(read_at(460)).outcome, Outcome::Ok);
    assert_eq!(judged(read_at(1040)).outcome, Outcome::Unknown);
    let is_noted = |ms| {
        has_note(
            &Story::pod().probe(read_at(ms)).report(),
            "prober_read_late",
        )
    };
    assert_eq!([460, 1040].map(is_noted), [false, true]);
    let tied = Probe {
        kind: Some(Kind::Https),
        status: None,
        end_ns: 994 * MS,
        ..read_at(995)
    };
    assert!(has_note(
        &Story::pod().probe(tied).report(),
        "prober_read_late"
    ));
}

#[test]
fn failures_that_never_reach_a_handler() {
    let overflows = |rise| {
        Some(Overflows {
            rise,
            shared: false,
            waiting: None,
        })
    };
    assert_eq!(verdict(unanswered_syn(overflows(3))).0, Cause::Backlog);
    assert_eq!(verdict(unanswered_syn(overflows(0))).0, Cause::Unreachable);
    assert_eq!(verdict(unanswered_syn(None)).0, Cause::Unknown);
    assert_eq!(
        verdict(Probe {
            ending: Ending::Refused,
            end_ns: 1,
            ..unanswered_syn(None)
        })
        .0,
        Cause::NotListening
    );
}

#[test]
fn a_dial_that_outlives_its_probe_is_a_timeout() {
    let late_connect = Probe {
        ending: Ending::Connected,
        connected_ns: Some(3 * SECOND),
        end_ns: 3 * SECOND,
        ..unanswered_syn(None)
    };
    let probe = judged(late_connect);
    assert_eq!(
        (probe.outcome, probe.duration_ns),
        (Outcome::Timeout, SECOND)
    );
    assert!(probe.doubts.contains(&Doubt::AssumedDeadline));
}

#[test]
fn statuses_from_200_to_399_pass() {
    for (status, outcome) in [
        (200, Outcome::Ok),
        (399, Outcome::Ok),
        (400, Outcome::BadStatus),
        (503, Outcome::BadStatus),
    ] {
        let probe = Probe {
            ending: Ending::Answered,
            end_ns: MS,
            status: Some(status),
            ..late(split(0, 0, 1, 0))
        };
        assert_eq!(judged(probe).outcome, outcome);
    }
}

#[test]
fn cpus_add_up_in_the_total_but_not_in_wall_time() {
    let cgroup = Story::pod().throttled(10).report().cgroups.remove(0);
    assert_eq!(
        (cgroup.windows, cgroup.throttled_ns, cgroup.stalled_ns),
        (20, 1800 * MS, 900 * MS)
    );
    assert_eq!(
        (cgroup.kernel_throttled_ns, cgroup.agrees_with_kernel),
        (Some(1800 * MS), Some(true))
    );
    assert_eq!(
        (cgroup.stall_histogram.count, cgroup.stall_histogram.p50_ns),
        (20, 90 * MS)
    );
}

#[test]
fn a_total_that_disagrees_with_the_kernel_is_said_to() {
    assert!(has_note(
        &Story::pod().window(APP, 2, 0, 50).throttled(10).report(),
        "counter_disagrees"
    ));
    let mut missed = Story::throttled_pod();
    missed.counters.local_ns = Some(SECOND);
    assert!(has_note(&missed.report(), "counter_disagrees"));
}

#[test]
fn two_levels_are_never_added() {
    let (inner, limit) = (
        CgroupId(3),
        Some(Limit {
            quota_us: 10_000,
            period_us: 100_000,
            burst_us: 0,
        }),
    );
    let story = Story::pod().cgroup(inner, Some(APP), Role::Plain, Some("app"));
    let at = story.now;
    let story = story.then(Event::Limit(LimitChange {
        at,
        cgroup: inner,
        limit,
    }));
    let report = story
        .window(POD, 0, 0, 50)
        .window(APP, 0, 0, 50)
        .window(inner, 0, 0, 50)
        .window(inner, 0, 60, 20)
        .report();
    let [only] = &report.cgroups[..] else {
        panic!("{report:?}")
    };
    assert_eq!((only.throttled_ns, only.stalled_ns), (70 * MS, 70 * MS));
}

#[test]
fn with_no_probe_there_is_no_verdict() {
    let report = Story::throttled_pod().report();
    assert!(
        render::answer(&report).starts_with("No probe was seen") && has_note(&report, "no_probes")
    );
}

#[test]
fn a_full_list_keeps_the_failures_and_counts_the_rest() {
    let story = (0..super::MAX_LISTED).fold(Story::pod(), |story, _| story.passing("/", 0));
    let report = story.timeout("/", 1100, 60, 0).report();
    assert_eq!(
        (report.probes.len(), report.probes_omitted),
        (super::MAX_LISTED, 1)
    );
    assert!(
        report
            .probes
            .iter()
            .any(|probe| probe.outcome == Outcome::Timeout)
    );
}

#[test]
fn text_fits_the_page_and_stays_text() {
    let path = format!("/\x1b[2J{}", "長".repeat(100));
    let story = (0..30).fold(Story::pod(), |story, _| {
        story.timeout(&path, 120_000, 60, 0)
    });
    let text = render::text(&story.report());
    assert!(!text.contains("\x1b[2J"));
    assert!(
        text.lines()
            .all(|line| textwrap::core::display_width(line) <= 100),
        "{text}"
    );
}
