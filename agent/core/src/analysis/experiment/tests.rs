//! Whole experiments, steered by the analysis, in a world that a test describes.

use super::Next;
use crate::{
    analysis::Analysis,
    event::*,
    report::{Conclusion, Cure, Experiment},
    testing::{APP, START, Story, late, split},
    units::{MS, SECOND},
};

const OLD: u64 = 100;

/// What a probe needs: milliseconds of CPU, and of waiting.
type Need = (u64, u64);

fn limit(story: Story, millicores: u64) -> Story {
    let limit = Some(Limit {
        quota_us: millicores * 100,
        period_us: 100_000,
        burst_us: 0,
    });
    let (at, cgroup) = (story.now, APP);
    story.then(Event::Limit(LimitChange { at, cgroup, limit }))
}

/// Two seconds, with one probe if there is a `need`.
fn live(mut story: Story, millicores: u64, need: Option<Need>) -> Story {
    let start = story.now;
    if let Some((cpu_ms, wait_ms)) = need {
        let throttled_ms = (cpu_ms * 1000 / millicores).saturating_sub(cpu_ms);
        let time = split(throttled_ms, 0, cpu_ms, wait_ms);
        let mut probe = Probe {
            start,
            ..late(time)
        };
        if time.total_ns() < SECOND {
            (probe.ending, probe.end_ns, probe.status) =
                (Ending::Answered, time.total_ns(), Some(200));
        }
        story = story
            .window(APP, 0, 0, throttled_ms.min(1900))
            .then(Event::Probe(Box::new(probe)));
        story.counters.usage_ns = Some(story.counters.usage_ns.unwrap_or(0) + cpu_ms * MS);
    }
    story.now = start.plus(2 * SECOND);
    story.tick()
}

/// `world` gives the probe that comes so many seconds in; `meddle` the limit that is really set.
fn run_with(
    up_to: u64,
    world: impl Fn(u64) -> Option<Need>,
    meddle: impl Fn(u64, u64) -> u64,
) -> Experiment {
    let plan = Plan {
        path: "/2".into(),
        millicores: OLD,
        up_to,
        phase_ns: 10 * SECOND,
        ..Plan::default()
    };
    let mut story = Story::pod().then(Event::Experiment(Step::Planned(Box::new(plan))));
    let (mut analysis, mut asked) = (Analysis::default(), OLD);
    let why = loop {
        story
            .events
            .drain(..)
            .for_each(|event| drop(analysis.push(event)));
        let seconds = story.now.since(START) / SECOND;
        story = match analysis.steer(None) {
            Next::Stop(why) => break why,
            Next::Take(step) => {
                if let Step::Asked { millicores, .. } = step {
                    assert!((OLD..=up_to).contains(&millicores), "{millicores}m");
                    asked = millicores;
                }
                limit(story.then(Event::Experiment(step)), meddle(seconds, asked))
            }
            Next::Wait => live(limit(story, meddle(seconds, asked)), asked, world(seconds)),
        };
    };
    analysis.push(Event::Experiment(Step::Stopped {
        why,
        limit: Left::AsItWas,
    }));
    analysis.experiment().unwrap()
}

fn run(up_to: u64, world: impl Fn(u64) -> Option<Need>) -> Experiment {
    run_with(up_to, world, |_, asked| asked)
}

fn limits(experiment: &Experiment) -> Vec<u64> {
    experiment
        .phases
        .iter()
        .map(|phase| phase.millicores)
        .collect()
}

#[test]
fn the_limit_named_is_enough_and_near_the_least_that_is() {
    for cpu_ms in [120, 180, 333, 500, 800] {
        let experiment = run(2000, |_| Some((cpu_ms, 0)));
        let named = experiment.millicores.unwrap();
        assert!(
            named > cpu_ms && named * 2 <= cpu_ms * 3,
            "{named}m for {cpu_ms} ms"
        );
        assert_eq!(limits(&experiment)[..4], [OLD, 2000, OLD, 2000]);
        assert_eq!(limits(&experiment).last(), Some(&OLD));
    }
}

#[test]
fn a_wait_is_not_cured_and_no_limit_is_sought() {
    let experiment = run(2000, |_| Some((20, 1300)));
    assert_eq!(
        (experiment.result, experiment.millicores),
        (Cure::NotCured, None)
    );
    assert_eq!(limits(&experiment).len(), 4);
}

#[test]
fn a_limit_that_is_still_too_low_proves_nothing() {
    let experiment = run(150, |_| Some((180, 0)));
    assert_eq!(experiment.conclusion, Conclusion::StillThrottled);
}

#[test]
fn a_load_that_ends_is_never_taken_for_a_cure_by_too_low_a_limit() {
    for until in (4..200).step_by(4) {
        let experiment = run(2000, |seconds| {
            Some((if seconds < until { 300 } else { 20 }, 0))
        });
        assert_ne!(experiment.result, Cure::NotCured, "until {until} s");
        assert!(
            experiment.millicores.is_none_or(|named| named > 300),
            "until {until} s: {experiment:#?}"
        );
    }
}

#[test]
fn a_dependency_that_recovers_is_no_cure() {
    for until in (4..80).step_by(2) {
        let experiment = run(2000, |seconds| {
            Some((5, if seconds < until { 1300 } else { 0 }))
        });
        assert_ne!(experiment.result, Cure::Cured, "until {until} s");
    }
}

#[test]
fn rare_probes_call_for_longer_phases() {
    let experiment = run(2000, |seconds| (seconds % 30 == 0).then_some((300, 0)));
    assert_eq!(experiment.result, Cure::Inconclusive);
    assert!(
        experiment.phase_needed_ns >= Some(20 * SECOND),
        "{experiment:#?}"
    );
}

#[test]
fn it_stops_for_another_writer_and_for_a_limit_that_never_comes() {
    let world = |_| Some((300, 0));
    let meddled = run_with(
        2000,
        world,
        |seconds, asked| if seconds < 16 { asked } else { 700 },
    );
    assert_eq!(
        (meddled.stop.unwrap().0, meddled.result),
        (Halt::Overruled, Cure::Inconclusive)
    );
    assert!(run_with(2000, world, |_, _| OLD).went_wrong());
}
