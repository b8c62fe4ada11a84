use crate::{
    event::{Anchor, Ending, Event, Exit, Probe, ProbeRole, Signal},
    render,
    report::{Cause, Certainty, Fix, Reason},
    testing::{APP, Story, late, split, with_spec},
    units::{MS, Tid},
};

/// Two failures have late replies. The container exits at the SIGTERM that follows the third.
fn killed(third: Probe) -> Story {
    let starved = |story: Story| story.timeout("/healthz", 1800, 200, 0);
    let story = starved(starved(
        with_spec(&[ProbeRole::Liveness]).passing("/healthz", 5),
    ));
    let story = story.probe(third);
    let (at, cgroup, process) = (story.now, APP, Tid(1));
    let exit = Exit {
        at: at.plus(MS),
        cgroup,
        process,
        code: 143,
        ..Exit::default()
    };
    let story = story.then(Event::Signal(Signal {
        at,
        cgroup,
        process,
        number: 15,
    }));
    story.then(Event::Exit(exit)).throttled(1)
}

fn unanswered(throttled: u64, running: u64, blocked: u64) -> Probe {
    let mut probe = late(split(throttled, 0, running, blocked));
    (probe.reply_ns, probe.critical_path.anchor) = (None, Anchor::Reader);
    probe
}

#[test]
fn a_probe_that_the_kill_cut_short_changes_its_cause_only_if_it_disagrees() {
    let cause = |third| {
        let end = killed(third).report().restarts.remove(0);
        assert_eq!(
            (end.reason, end.certainty),
            (Reason::Liveness, Certainty::Measured)
        );
        end.cause.zip(end.cause_certainty).unwrap()
    };
    assert_eq!(
        cause(unanswered(900, 100, 0)),
        (Cause::Throttling, Certainty::Measured)
    );
    assert_eq!(
        cause(unanswered(0, 0, 1000)),
        (Cause::Mixed, Certainty::Measured)
    );
}

#[test]
fn probes_that_are_refused_after_a_kill_are_part_of_that_restart() {
    let refused = Probe {
        ending: Ending::Refused,
        connected_ns: None,
        request_ns: None,
        end_ns: MS,
        ..late(split(0, 0, 1, 0))
    };
    let story = killed(unanswered(900, 100, 0));
    let report = (0..15)
        .fold(story, |story, _| story.probe(refused.clone()))
        .report();
    let tally = &report.summary;
    assert_eq!(
        (tally.probes, tally.failed, tally.during_restarts),
        (19, 3, 15)
    );
    assert!(report.advice.iter().all(|it| it.fix != Fix::StartupProbe));
    let answer = render::answer(&report);
    assert!(
        answer.contains("15 other probes failed only because"),
        "{answer}"
    );
    assert!(!answer.contains("Other failures"), "{answer}");
    let json = render::json::report(&report).unwrap();
    assert_eq!(json.matches(r#""during_restart": true"#).count(), 15);
}
