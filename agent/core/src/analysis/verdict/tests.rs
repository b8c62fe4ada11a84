use proptest::prelude::*;

use crate::{
    event::{Seen::*, State::*, Work::*, *},
    render,
    report::{Cause, Certainty::*, Doubt, Outcome, ProbeReport},
    testing::{Story, late, seeded, split},
    units::MS,
};

fn seen(seen: Seen, work: Work, state: State, ms: u64) -> Part {
    Part {
        seen,
        ..part(work, state, ms)
    }
}

fn part(work: Work, state: State, ms: u64) -> Part {
    Part::new(work, state, ms * MS)
}

fn replied(parts: &[Part]) -> Probe {
    let mut probe = late(Split::of(parts, |_| true));
    probe.critical_path.parts = parts.into();
    probe
}

fn with(mut probe: Probe, change: impl FnOnce(&mut CriticalPath)) -> Probe {
    change(&mut probe.critical_path);
    probe
}

fn unanswered(parts: &[Part]) -> Probe {
    with(replied(parts), |path| path.anchor = Anchor::Reader)
}

/// In a container that is throttled throughout.
fn judged(probe: Probe) -> ProbeReport {
    Story::pod().probe(probe).report().probes.remove(0)
}

fn verdict(probe: Probe) -> (Cause, crate::report::Certainty) {
    let judged = judged(probe);
    (judged.cause.unwrap(), judged.certainty)
}

fn interval_ms(probe: Probe) -> (u64, Option<u64>) {
    let found = judged(probe).without_limit.unwrap();
    (found.least_ns / MS, found.most_ns.map(|ns| ns / MS))
}

#[test]
fn each_part_adds_to_both_ends_to_the_most_only_or_to_neither() {
    let parts = [
        part(Own, Running, 60),
        part(Own, Throttled, 900),
        part(Ahead, Running, 20),
        part(Ahead, Throttled, 200),
        part(Shared, Throttled, 90),
        part(Own, Unknown, 10),
    ];
    assert_eq!(interval_ms(replied(&parts)), (60, Some(180)));
    assert_eq!(interval_ms(unanswered(&parts)), (60, None));
    let words = render::evidence(&judged(replied(&parts))).unwrap();
    assert!(words.contains("With no limit: 60 to 180 ms."), "{words}");
}

#[test]
fn a_lower_bound_is_enough_with_no_reply() {
    for (state, cause) in [
        (Blocked, Cause::Blocked),
        (Queued, Cause::Contention),
        (Running, Cause::SlowHandler),
    ] {
        let parts = [seen(Outside, Own, state, 1200), part(Own, Throttled, 900)];
        assert_eq!(verdict(unanswered(&parts)), (cause, Measured));
    }
}

#[test]
fn a_queue_that_each_refill_renews_is_no_contention() {
    let parts = [
        part(Own, Running, 130),
        seen(Outside, Own, Queued, 950),
        part(Own, Throttled, 5000),
    ];
    assert_eq!(interval_ms(replied(&parts)), (130, Some(1080)));
    assert_eq!(verdict(replied(&parts)), (Cause::Throttling, Suspected));
}

#[test]
fn a_reply_that_may_be_cut_short_cannot_be_told() {
    let starved = replied(&[part(Own, Running, 150), part(Own, Throttled, 860)]);
    assert_eq!(verdict(starved.clone()), (Cause::Throttling, Measured));
    let error = Probe {
        status: Some(503),
        ..starved.clone()
    };
    for probe in [error, with(starved, |path| path.interrupted = true)] {
        let report = Story::pod().probe(probe).report();
        assert_eq!(report.probes[0].cause, Some(Cause::Unknown));
        assert_eq!(report.probes[0].doubts, [Doubt::CutShort]);
        let answer = render::answer(&report);
        assert!(answer.starts_with("Cannot tell whether"), "{answer}");
        assert!(answer.contains("throttled for 85%"), "{answer}");
        assert_eq!((report.advice.len(), report.experiments.len()), (0, 1));
    }
}

#[test]
fn a_shared_thread_that_may_hide_a_late_wait_is_never_put_down_to_throttling() {
    let shared = |ms| replied(&[part(Shared, Running, 130), part(Shared, Throttled, ms)]);
    assert_eq!(verdict(shared(1200)).0, Cause::Unknown);
    let overtaken = with(shared(1200), |path| path.overtaken = 10);
    assert_eq!(verdict(overtaken), (Cause::Blocked, Suspected));
}

#[test]
fn the_cause_is_the_largest_part_of_the_least_alone() {
    let parts = [
        seen(Outside, Own, Blocked, 1100),
        seen(Outside, Own, Queued, 1200),
        part(Own, Throttled, 1300),
    ];
    assert_eq!(verdict(replied(&parts)), (Cause::Blocked, Measured));
}

#[test]
fn stolen_time_makes_nothing_certain_and_the_evidence_gives_it() {
    let stolen = seen(Stolen, Own, Queued, 700);
    for parts in [
        &[part(Own, Running, 400), stolen][..],
        &[part(Own, Running, 400), stolen, part(Own, Throttled, 600)],
    ] {
        let probe = judged(replied(parts));
        assert!(probe.doubts.contains(&Doubt::StolenTime), "{probe:#?}");
        assert_ne!(probe.cause, Some(Cause::SlowHandler));
        let words = render::evidence(&probe).unwrap();
        assert!(words.contains("The hypervisor took 700 ms"), "{words}");
    }
}

#[test]
fn a_handler_that_watches_the_clock_is_doubted_until_it_passes() {
    let stalled = |how| replied(&[part(Own, Running, 130), seen(how, Own, Throttled, 1170)]);
    let story = Story::pod()
        .probe(stalled(WallClock))
        .probe(stalled(Nothing));
    let report = story
        .passing("/healthz", 5)
        .probe(stalled(Nothing))
        .report();
    let doubts = Vec::from_iter(report.probes.iter().map(|it| &it.doubts[..]));
    let clock = &[Doubt::WallClock][..];
    assert_eq!(doubts, [clock, clock, &[], &[]]);
}

#[test]
fn a_handler_that_may_have_skipped_its_work_needs_a_pass_to_be_certain() {
    let parts = [
        seen(Pile, Ahead, Running, 200),
        part(Ahead, Throttled, 1800),
    ];
    let probe = with(replied(&parts), |path| {
        path.hang_up = Some(HangUp::default())
    });
    assert_eq!(verdict(probe.clone()), (Cause::Throttling, Suspected));
    let report = Story::pod().passing("/healthz", 5).probe(probe).report();
    assert_eq!(report.probes[1].certainty, Measured);
}

#[test]
fn other_requests_work_is_no_slow_handler() {
    let pile = |ms| {
        [
            seen(Pile, Ahead, Running, ms),
            part(Ahead, Throttled, 9 * ms),
        ]
    };
    assert_eq!(verdict(replied(&pile(300))), (Cause::Throttling, Measured));
    assert_eq!(verdict(replied(&pile(1500))).0, Cause::Unknown);
    let one_job = [part(Ahead, Running, 1500), part(Ahead, Throttled, 1500)];
    assert_eq!(verdict(replied(&one_job)), (Cause::Overloaded, Suspected));
}

#[test]
fn with_no_throttling_in_the_pod_every_part_counts() {
    let probe = replied(&[part(Ahead, Running, 1500)]);
    let story = Story::pod();
    let start = story.now;
    let report = story
        .then(Event::Probe(Box::new(Probe { start, ..probe })))
        .report();
    let found = &report.probes[0];
    assert_eq!(
        (found.cause, found.certainty),
        (Some(Cause::Overloaded), Measured)
    );
    assert!(found.queued_behind_requests);
    assert!(render::sentences(&report.advice[0]).contains("replicas"));
}

#[test]
fn the_tenth_redirect_fails_the_probe() {
    let redirected = |redirects| {
        let probe = judged(Probe {
            ending: Ending::Answered,
            status: Some(302),
            end_ns: 20 * MS,
            redirects,
            ..late(split(0, 0, 20, 0))
        });
        (probe.outcome, probe.cause)
    };
    assert_eq!(redirected(8), (Outcome::Ok, None));
    assert_eq!(redirected(9), (Outcome::Failed, Some(Cause::AppError)));
}

fn any_part() -> impl Strategy<Value = Part> {
    let works = prop::sample::select(&[Own, Start, Ahead, Shared][..]);
    let states = prop::sample::select(&[Throttled, Queued, Running, Blocked, Unknown][..]);
    let marks = prop::sample::select(
        &[
            Nothing,
            Outside,
            Stolen,
            Polling,
            Pile,
            BesideStall,
            WallClock,
        ][..],
    );
    (marks, works, states, 1..1500u64)
        .prop_map(|(mark, work, state, ms)| seen(mark, work, state, ms))
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_measured_verdict_has_the_whole_interval_on_its_side(
        parts in prop::collection::vec(any_part(), 1..6),
    ) {
        let probe = judged(replied(&parts));
        if let (Some(found), Measured) = (probe.without_limit, probe.certainty) {
            prop_assert!(Some(found.least_ns) <= found.most_ns);
            match probe.cause {
                Some(Cause::Throttling) => prop_assert!(found.most_ns < probe.deadline_ns),
                _ => prop_assert!(Some(found.least_ns) >= probe.deadline_ns),
            }
        }
    }
}
