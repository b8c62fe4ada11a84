use crate::{
    event::{Ending, Exec, Kind, Probe, ProbeRole::*, ProbeSpec},
    render,
    report::{
        Doubt,
        Outcome::{self, *},
        Report,
    },
    testing::{Story, late, probe_spec, split, with_probes},
    units::{MS, SECOND},
};

fn passed_after(ms: u64) -> Probe {
    Probe {
        ending: Ending::Answered,
        status: Some(200),
        end_ns: ms * MS,
        taken_ns: Some((ms + 1) * MS),
        ..late(split(0, 0, 0, ms))
    }
}

fn given_up_after(ms: u64) -> Probe {
    Probe {
        end_ns: ms * MS,
        ..late(split(0, 0, 0, ms + 100))
    }
}

fn timeouts(liveness_s: u32, readiness_s: u32) -> Story {
    let spec = |role, timeout_s| ProbeSpec {
        timeout_s,
        ..probe_spec(role)
    };
    with_probes(vec![
        spec(Liveness, liveness_s),
        spec(Readiness, readiness_s),
    ])
}

#[test]
fn a_pass_is_no_timeout_because_another_probe_of_its_endpoint_gives_up_sooner() {
    for (story, has_a_spec) in [(Story::pod(), false), (timeouts(5, 1), true)] {
        let round = |story: Story, _| story.probe(given_up_after(1000)).probe(passed_after(1100));
        let report = (0..5).fold(story, round).report();
        assert_eq!((report.summary.timeouts, report.summary.undecided), (5, 0));
        for (pair, round) in report.probes.chunks(2).zip(1..) {
            assert_eq!((pair[0].outcome, pair[1].outcome), (Timeout, Ok));
            assert_eq!(pair[0].failures_in_a_row, round);
            let roles = [Readiness, Liveness].map(|role| has_a_spec.then_some(role));
            assert_eq!([pair[0].role, pair[1].role], roles);
        }
    }
}

#[test]
fn a_reply_that_slips_in_after_the_specs_only_timeout_is_late() {
    let probe = timeouts(1, 1)
        .probe(passed_after(1100))
        .report()
        .probes
        .remove(0);
    assert_eq!(probe.outcome, Timeout);
    assert!(probe.doubts.contains(&Doubt::CloseCall));
}

#[test]
fn a_close_is_a_timeout_only_when_a_timer_can_have_made_it() {
    let ended = |ms| {
        let probe = timeouts(5, 1)
            .probe(given_up_after(ms))
            .report()
            .probes
            .remove(0);
        (
            probe.outcome,
            probe.deadline_ns.filter(|_| probe.outcome == Timeout),
        )
    };
    assert_eq!(ended(200), (Unknown, None));
    assert_eq!(ended(1100), (Timeout, Some(SECOND)));
    assert_eq!(ended(5020), (Timeout, Some(5 * SECOND)));
    assert_eq!(ended(3000), (Timeout, Some(3 * SECOND)));
}

#[test]
fn an_exec_that_conmon_kills_late_had_the_specs_timeout() {
    let spec = ProbeSpec {
        kind: Kind::Exec,
        port: None,
        path: None,
        digest: Some(7),
        ..probe_spec(Liveness)
    };
    let exec = Probe {
        kind: Some(Kind::Exec),
        address: None,
        exec: Some(Exec {
            digest: Some(7),
            ..Exec::default()
        }),
        ..given_up_after(1700)
    };
    let report = with_probes(vec![spec]).probe(exec).report();
    assert_eq!(report.probes[0].deadline_ns, Some(SECOND));
}

#[test]
fn a_near_miss_takes_over_half_of_the_longest_timeout_that_it_may_have_had() {
    let is_near = |story: Story, ms| story.probe(passed_after(ms)).report().probes[0].near_miss;
    assert_eq!(
        [400, 600].map(|ms| is_near(Story::pod(), ms)),
        [false, true]
    );
    assert_eq!(
        [600, 2600].map(|ms| is_near(timeouts(5, 1), ms)),
        [false, true]
    );
}

/// Answers to one endpoint, each written and read at these milliseconds.
fn answered(kind: Kind, answers: &[(u64, u64)]) -> Report {
    let story = answers.iter().fold(Story::pod(), |story, (written, read)| {
        story.probe(Probe {
            kind: Some(kind),
            ending: Ending::Answered,
            status: (kind == Kind::Http).then_some(200),
            end_ns: written * MS,
            taken_ns: Some(read * MS),
            ..late(split(0, 0, 0, *written))
        })
    });
    story.report()
}

fn outcomes_of(kind: Kind, answers: &[(u64, u64)]) -> Vec<Outcome> {
    Vec::from_iter(answered(kind, answers).probes.iter().map(|it| it.outcome))
}

#[test]
fn the_first_sentence_counts_probes_with_no_known_result() {
    let (unsure, quick) = ((1300, 1600), (5, 6));
    for (answers, start) in [
        ([unsure; 3], "No probe has a known result"),
        (
            [unsure, quick, unsure],
            "Of 3 probes, 1 had an answer in time and 2 had no known result.",
        ),
        ([quick; 3], "All 3 probes seen were answered in time."),
    ] {
        let answer = render::answer(&answered(Kind::Http, &answers));
        assert!(answer.starts_with(start), "{answer}");
    }
}

#[test]
fn a_slow_reply_shows_a_longer_timeout_only_if_the_prober_was_awake() {
    let (starved, awake) = ((1300, 1600), (1300, 1301));
    assert_eq!(
        outcomes_of(Kind::Http, &[starved, starved, awake, starved]),
        [Unknown, Unknown, Ok, Ok]
    );
}

#[test]
fn tls_bytes_that_tie_with_the_timer_are_no_sure_pass() {
    let ties = [(950, 951), (994, 995), (1004, 1005), (2994, 2995)];
    assert_eq!(outcomes_of(Kind::Https, &ties), [Unknown; 4]);
    assert_eq!(outcomes_of(Kind::Http, &ties), [Ok; 4]);
    let clear = [(5, 6), (850, 851), (1500, 1501), (994, 995)];
    assert_eq!(outcomes_of(Kind::Https, &clear), [Answered; 4]);
}

#[test]
fn a_tls_prober_that_closes_just_after_a_read_may_have_had_its_reply() {
    let closed = |taken_ms: u64, end_ms: u64| Probe {
        kind: Some(Kind::Https),
        ending: Ending::GaveUp,
        taken_ns: Some(taken_ms * MS),
        end_ns: end_ms * MS,
        ..late(split(0, 0, 0, 3500))
    };
    let story = [(5, 90), (990, 1010), (1068, 1145), (20, 3000)]
        .into_iter()
        .fold(Story::pod(), |story, (taken, end)| {
            story.probe(closed(taken, end))
        });
    let probes = story.report().probes;
    let outcomes = Vec::from_iter(probes.iter().map(|probe| probe.outcome));
    assert_eq!(outcomes, [Answered, Timeout, Unknown, Timeout]);
    assert!(probes[1].doubts.contains(&Doubt::CloseCall));
}
