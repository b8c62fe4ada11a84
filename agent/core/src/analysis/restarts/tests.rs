use super::*;
use crate::{
    event::{
        ContainerSpec, Ending, Event, Exec, Kind, Names, PodEvent, Probe, ProbeRole, ProbeSpec,
        Role, Spec,
    },
    testing::{APP, POD, Story, late, split, wall},
    units::{CgroupId, Tid},
};

const KILLED: Says = Says::KilledByProbe {
    role: ProbeRole::Liveness,
};

const UNKNOWN: (Reason, Certainty, Option<Cause>) = (Reason::Unknown, Certainty::Suspected, None);
const DIGEST: u16 = 7;

fn with_liveness(story: Story, kind: Kind) -> Story {
    let probe = ProbeSpec {
        role: ProbeRole::Liveness,
        kind,
        port: Some(8080),
        path: Some("/healthz".into()),
        digest: Some(DIGEST),
        timeout_s: 1,
        period_s: 1,
        initial_delay_s: 0,
        failure_threshold: 3,
        success_threshold: 1,
    };
    story.then(Event::Spec(Box::new(Spec {
        containers: vec![ContainerSpec {
            name: "app".into(),
            probes: vec![probe],
            ..ContainerSpec::default()
        }],
        ..Spec::default()
    })))
}

fn after(seconds: u64) -> Story {
    Story::pod().throttled(seconds * 10)
}

fn failing(story: Story) -> Story {
    (0..3).fold(story, |story, _| story.timeout("/healthz", 1200, 60, 0))
}

fn told(story: Story, says: Says) -> Story {
    let time = wall(story.now);
    story.then(Event::PodEvent(Box::new(PodEvent {
        time,
        namespace: "shop".into(),
        pod: "api".into(),
        container: None,
        says,
    })))
}

/// The container, which is from before tracing, ends now, after `signal` if any.
fn end(mut story: Story, signal: Option<u32>, code: u32) -> Story {
    let (at, cgroup, process) = (story.now, APP, Tid(7));
    if let Some(number) = signal {
        story = story.then(Event::Signal(Signal {
            at,
            cgroup,
            process,
            number,
        }));
    }
    story.then(Event::Exit(Exit {
        at,
        cgroup,
        process,
        code,
        ..Exit::default()
    }))
}

fn verdict(story: Story) -> (Reason, Certainty, Option<Cause>) {
    let restart = story.report().restarts.remove(0);
    (restart.reason, restart.certainty, restart.cause)
}

#[test]
fn an_end_whose_beginning_may_predate_tracing_is_only_suspected() {
    let ended = |seconds| verdict(end(after(seconds), None, 0));
    assert_eq!(ended(1), (Reason::Exited, Certainty::Suspected, None));
    assert_eq!(ended(60), (Reason::Exited, Certainty::Measured, None));
}

#[test]
fn a_stop_that_nothing_explains_is_ordinary_only_if_the_whole_pod_stops() {
    for (signal, code) in [(SIGTERM, 143), (SIGKILL, 137)] {
        let ended = |seconds| end(after(seconds), Some(signal), code);
        assert_eq!(verdict(ended(1)), UNKNOWN);
        assert_eq!(verdict(ended(60)), UNKNOWN);
        let (at, cgroup) = (ended(60).now, POD);
        assert_eq!(
            verdict(ended(60).then(Event::Gone { at, cgroup })),
            (Reason::Stopped, Certainty::Measured, None)
        );
    }
}

#[test]
fn the_failures_explain_a_kill_through_a_long_pre_stop_hook() {
    let hooked = |failed: Story| {
        let story = (0..200).fold(failed, |it, _| it.passing("/ready", 5).throttled(5));
        verdict(end(story, Some(SIGTERM), 143))
    };
    let story = || with_liveness(after(60), Kind::Http);
    assert_eq!(
        hooked(failing(story())),
        (
            Reason::Liveness,
            Certainty::Measured,
            Some(Cause::Throttling)
        )
    );
    assert_eq!(hooked(story().timeout("/healthz", 1200, 60, 0)), UNKNOWN);
}

#[test]
fn refusals_at_start_up_do_not_explain_a_stop_long_after() {
    let refused = Probe {
        cgroup: APP,
        address: late(split(0, 0, 0, 0)).address,
        ending: Ending::Refused,
        ..Probe::default()
    };
    let story = (0..3).fold(after(60), |it, _| it.probe(refused.clone()).throttled(10));
    let story = story.passing("/healthz", 5).throttled(600);
    let ended = end(story.passing("/healthz", 5), Some(SIGTERM), 143);
    let next = Cgroup {
        id: CgroupId(3),
        parent: Some(POD),
        unit: CgroupId(3),
        role: Role::Container,
        started: Some(ended.now),
        names: Names {
            container: Some("app".into()),
            ..Names::default()
        },
        ..Cgroup::default()
    };
    let restart = &ended.then(Event::Cgroup(Box::new(next))).report().restarts[0];
    assert_eq!((restart.reason, restart.restarted), (Reason::Unknown, true));
}

#[test]
fn exec_timeouts_that_kubelet_lets_pass_explain_no_stop() {
    let stopped_after = |timeouts| {
        let probe = Probe {
            kind: Some(Kind::Exec),
            address: None,
            exec: Some(Exec {
                digest: Some(DIGEST),
                ..Exec::default()
            }),
            ..late(split(950, 0, 50, 0))
        };
        let story = with_liveness(after(60), Kind::Exec);
        let story = (0..timeouts).fold(story, |it, _| it.probe(probe.clone()));
        let report = end(story, Some(SIGTERM), 143).report();
        (report.restarts[0].reason, report.gaps.unenforced.len())
    };
    assert_eq!(stopped_after(3), (Reason::Liveness, 0));
    assert_eq!(stopped_after(9), (Reason::Unknown, 1));
}

#[test]
fn kubelets_word_holds_through_a_long_pre_stop_hook_and_with_no_signal() {
    for signal in [Some(SIGTERM), None] {
        let hooked = told(failing(after(60)), KILLED).throttled(600);
        assert_eq!(
            verdict(end(hooked, signal, 0)),
            (
                Reason::Liveness,
                Certainty::Measured,
                Some(Cause::Throttling)
            )
        );
    }
}

#[test]
fn only_a_clean_exit_after_failed_probes_may_be_a_hooks_work() {
    assert_eq!(
        verdict(end(failing(after(60)), None, 0)),
        (
            Reason::Liveness,
            Certainty::Suspected,
            Some(Cause::Throttling)
        )
    );
    assert_eq!(
        verdict(end(failing(after(60)), None, 3)),
        (Reason::Exited, Certainty::Measured, None)
    );
}

#[test]
fn the_kill_of_a_later_container_is_not_this_ones() {
    let stopped = end(after(60), Some(SIGTERM), 143).throttled(20);
    assert_eq!(verdict(told(stopped, KILLED)).0, Reason::Unknown);
}

#[test]
fn an_eviction_during_the_back_off_did_not_end_the_container() {
    let killed = end(failing(after(60)), Some(SIGTERM), 143).throttled(100);
    assert_eq!(verdict(told(killed, Says::Evicted)).0, Reason::Liveness);
}

#[test]
fn a_kill_stays_one_when_its_pod_is_deleted_later() {
    let deleted_after = |seconds: u64| {
        let story = end(failing(after(60)), Some(SIGTERM), 143).throttled(seconds * 10);
        let (at, cgroup) = (story.now, POD);
        let (reason, certainty, _) = verdict(story.then(Event::Gone { at, cgroup }));
        (reason, certainty)
    };
    assert_eq!(deleted_after(60), (Reason::Liveness, Certainty::Suspected));
    assert_eq!(deleted_after(1), (Reason::Stopped, Certainty::Suspected));
}
