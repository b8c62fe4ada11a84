//! Whole experiments, steered by the analysis, in worlds whose right limit is known.

mod world;

use self::world::{Load, OLD, Shape, World};
use crate::{
    event::{Halt, Plan},
    render,
    report::{Conclusion, Cure, Experiment, Report},
    units::SECOND,
};

fn limits(experiment: &Experiment) -> Vec<u64> {
    Vec::from_iter(experiment.phases.iter().map(|phase| phase.millicores))
}

fn answer(experiment: &Experiment) -> String {
    render::answer(&Report {
        experiment: Some(experiment.clone()),
        ..Report::default()
    })
}

fn handler(cpu_ms: u64) -> World {
    World {
        handler_ms: cpu_ms,
        ..World::default()
    }
}

/// Each kind of load, from a little over the old limit to far over it.
fn loaded(shape: Shape) -> impl Iterator<Item = World> {
    let loads = [260, 330, 520, 700]
        .into_iter()
        .flat_map(|size| [Load::AtRate(size), Load::InTurn { ahead_ms: size / 2 }]);
    loads.map(move |load| World {
        load,
        shape,
        ..World::default()
    })
}

/// Returns its phases, if it named a limit.
fn check(world: &World) -> Option<usize> {
    let (experiment, smallest) = (world.run(), world.smallest());
    assert_ne!(experiment.result, Cure::NotCured, "{world:?}");
    let named = experiment.millicores?;
    assert!(
        named >= smallest && 2 * named <= 3 * smallest,
        "{named}m for {smallest}m by {:?}: {world:?}",
        limits(&experiment)
    );
    Some(experiment.phases.len())
}

#[test]
fn under_a_steady_load_seven_phases_find_a_limit_near_the_least() {
    let handlers = [120, 180, 333, 500, 800].map(handler);
    for world in handlers.into_iter().chain(loaded(Shape::Steady)) {
        assert!(
            matches!(check(&world), Some(5..=7)),
            "{world:?}: {:?}",
            limits(&world.run())
        );
        assert_eq!(limits(&world.run())[..4], [OLD, 2000, OLD, 2000]);
    }
}

#[test]
fn a_load_that_comes_and_goes_gets_the_limit_of_its_peaks() {
    for (on_s, off_s) in [(3, 3), (10, 10), (7, 20), (25, 25)] {
        for world in loaded(Shape::Periodic { on_s, off_s }) {
            assert!(
                check(&world).is_some(),
                "{world:?}: {}",
                answer(&world.run())
            );
        }
    }
}

#[test]
fn bursts_at_random_get_a_limit_that_passes_them() {
    let worlds = Vec::from_iter((0..4).flat_map(|seed| loaded(Shape::Bursts { seed })));
    let named = worlds.iter().filter_map(check).count();
    assert!(5 * named >= 4 * worlds.len(), "{named} of {}", worlds.len());
}

#[test]
fn a_queue_that_takes_long_to_work_off_does_not_rule_the_limit_out() {
    for shape in [Shape::Steady, Shape::Bursts { seed: 0 }] {
        check(&World {
            load: Load::AtRate(950),
            shape,
            ..World::default()
        });
    }
}

#[test]
fn a_wait_is_not_cured_and_no_limit_is_sought() {
    let experiment = World {
        wait_ms: 1300,
        ..handler(20)
    }
    .run();
    assert_eq!(
        (experiment.result, experiment.millicores),
        (Cure::NotCured, None)
    );
    assert_eq!(limits(&experiment).len(), 4);
}

#[test]
fn a_wait_that_comes_with_the_load_is_not_cured() {
    for on_s in [3, 5, 10, 20] {
        for world in loaded(Shape::Periodic { on_s, off_s: on_s }) {
            let experiment = World {
                wait_ms: 1200,
                ..world
            }
            .run();
            assert_eq!(
                experiment.result,
                Cure::NotCured,
                "{world:?}: {}",
                answer(&experiment)
            );
        }
    }
}

#[test]
fn a_limit_that_is_still_too_low_proves_nothing_and_its_ceiling_is_named() {
    let mut world = World {
        up_to: 150,
        ..handler(180)
    };
    let experiment = world.run();
    assert_eq!(experiment.conclusion, Conclusion::StillThrottled);
    assert!(answer(&experiment).contains("--up-to 300m"));
    for up_to in [150, 200] {
        world.up_to = up_to;
        let mut experiment = world.run();
        experiment.plan = Plan {
            ceiling: Some("all that the node has free".into()),
            ..experiment.plan
        };
        assert!(
            answer(&experiment).contains("all that the node has free"),
            "{}",
            answer(&experiment)
        );
    }
}

#[test]
fn a_large_drop_is_a_finding() {
    let world = World {
        up_to: 450,
        period_ms: 1000,
        odd_one: Some((10, 600)),
        ..handler(300)
    };
    let experiment = world.run();
    assert_eq!(
        experiment.conclusion,
        Conclusion::Helps {
            millicores: 900,
            other: None
        }
    );
    assert!(answer(&experiment).contains("Throttling caused most of it"));
}

#[test]
fn a_load_that_ends_is_never_taken_for_a_cure_by_too_low_a_limit() {
    for until_s in (4..100).step_by(4) {
        let load = Load::InTurn { ahead_ms: 300 };
        let experiment = World {
            load,
            shape: Shape::Ends { until_s },
            ..World::default()
        }
        .run();
        assert_ne!(experiment.result, Cure::NotCured, "until {until_s} s");
        assert!(
            experiment.millicores.is_none_or(|named| named > 300),
            "until {until_s} s: {experiment:#?}"
        );
    }
}

#[test]
fn a_dependency_that_recovers_is_no_cure() {
    for until_s in (4..80).step_by(2) {
        let experiment = World {
            wait_ms: 1300,
            shape: Shape::Ends { until_s },
            ..handler(5)
        }
        .run();
        assert_ne!(experiment.result, Cure::Cured, "until {until_s} s");
    }
}

#[test]
fn a_pod_whose_probes_pass_is_never_raised() {
    let experiment = handler(20).run();
    assert_eq!(experiment.conclusion, Conclusion::NothingFailed);
    assert_eq!(limits(&experiment), [OLD]);
}

#[test]
fn rare_probes_call_for_longer_phases() {
    let experiment = World {
        period_ms: 200_000,
        ..handler(300)
    }
    .run();
    assert_eq!(experiment.result, Cure::Inconclusive);
    assert!(
        experiment.phase_needed_ns >= Some(20 * SECOND),
        "{experiment:#?}"
    );
}

#[test]
fn it_stops_for_another_writer_and_for_a_limit_that_never_comes() {
    let meddled = handler(300).run_with(|seconds, asked| if seconds < 16 { asked } else { 700 });
    assert_eq!(
        (meddled.stop.unwrap().0, meddled.result),
        (Halt::Overruled, Cure::Inconclusive)
    );
    assert!(handler(300).run_with(|_, _| OLD).went_wrong());
}
