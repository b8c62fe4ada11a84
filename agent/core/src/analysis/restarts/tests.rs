use super::*;
use crate::{
    event::{Event, PodEvent, ProbeRole},
    testing::{APP, POD, Story, wall},
    units::Tid,
};

const KILLED: Says = Says::KilledByProbe {
    role: ProbeRole::Liveness,
};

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
    for (signal, code, reason) in [
        (Some(SIGTERM), 143, Reason::Stopped),
        (Some(SIGKILL), 137, Reason::Stopped),
        (None, 0, Reason::Exited),
    ] {
        let ended = |seconds| verdict(end(after(seconds), signal, code));
        assert_eq!(ended(1), (reason, Certainty::Suspected, None));
        assert_eq!(ended(60), (reason, Certainty::Measured, None));
    }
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
    assert_eq!(verdict(told(stopped, KILLED)).0, Reason::Stopped);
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
