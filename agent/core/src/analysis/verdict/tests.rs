use proptest::prelude::*;

use crate::{
    event::{State::*, Work::*, *},
    render,
    report::{Cause, Certainty::*, Doubt, Outcome, ProbeReport},
    testing::{Story, late, seeded, split},
    units::MS,
};

fn sure(work: Work, state: State, ms: u64) -> Part {
    Part {
        sure: true,
        ..open(work, state, ms)
    }
}

fn open(work: Work, state: State, ms: u64) -> Part {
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
        sure(Own, Running, 60),
        open(Own, Throttled, 900),
        open(Ahead, Running, 20),
        open(Ahead, Throttled, 200),
        open(Shared, Throttled, 90),
        open(Own, Unknown, 10),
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
        let parts = [sure(Own, state, 1200), open(Own, Throttled, 900)];
        assert_eq!(verdict(unanswered(&parts)), (cause, Measured));
    }
}

#[test]
fn a_queue_that_each_refill_renews_is_no_contention() {
    let parts = [
        sure(Own, Running, 130),
        sure(Own, Queued, 950),
        open(Own, Throttled, 5000),
    ];
    assert_eq!(interval_ms(replied(&parts)), (130, Some(1080)));
    assert_eq!(verdict(replied(&parts)), (Cause::Throttling, Suspected));
}

#[test]
fn a_reply_that_may_be_cut_short_cannot_be_told() {
    let starved = replied(&[sure(Own, Running, 150), open(Own, Throttled, 860)]);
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
fn a_shared_thread_is_only_suspected_and_overtaking_turns_the_suspicion() {
    let shared = replied(&[open(Shared, Running, 130), open(Shared, Throttled, 1200)]);
    assert_eq!(verdict(shared.clone()), (Cause::Throttling, Suspected));
    let went_round = with(shared, |path| path.turns = Some(12));
    assert_eq!(verdict(went_round.clone()).0, Cause::Unknown);
    let overtaken = with(went_round, |path| path.overtaken = 10);
    assert_eq!(verdict(overtaken), (Cause::Blocked, Suspected));
}

#[test]
fn other_requests_work_is_no_slow_handler() {
    let pile = |ms| [open(Ahead, Running, ms), open(Ahead, Throttled, 9 * ms)];
    assert_eq!(verdict(replied(&pile(300))), (Cause::Throttling, Measured));
    assert_eq!(verdict(replied(&pile(1500))).0, Cause::Unknown);
    let one_job = [sure(Ahead, Running, 1500), open(Ahead, Throttled, 1500)];
    assert_eq!(verdict(replied(&one_job)), (Cause::Overloaded, Suspected));
}

#[test]
fn with_no_throttling_in_the_pod_every_part_counts() {
    let probe = replied(&[open(Ahead, Running, 1500)]);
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
    assert!(render::sentences(report.advice.last().unwrap()).contains("replicas"));
}

#[test]
fn an_older_captures_lost_records_are_unknown_time() {
    let probe = judged(Probe {
        lossy: true,
        ..late(split(0, 0, 1940, 0))
    });
    assert_eq!(probe.cause, Some(Cause::Unknown));
    assert!(probe.doubts.contains(&Doubt::LostRecords));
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
    (works, states, any::<bool>(), 1..1500u64).prop_map(|(work, state, sure, ms)| Part {
        sure,
        ..open(work, state, ms)
    })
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
