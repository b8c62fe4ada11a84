//! Holds the product to each saved capture's truth and recorded score. Needs no root.

use anyhow::{Result, ensure};
use throttletrace_scorecard::measure::surprise;
use throttletrace_scorecard::record::{Saved, captures_dir};
use throttletrace_scorecard::scenario::{Group, Scenario};
use throttletrace_scorecard::scenarios;
use throttletrace_scorecard::score::Scored;
use throttletrace_scorecard::trial::Advised;
use throttletrace_tests::ensure_eq;

/// The scenarios in which some probe is known to get a wrong answer, and why.
const KNOWN_MISSES: &[(&str, &str)] = &[(
    "rust-wall-clock-spin",
    "it would spin as long with no limit",
)];

fn check_each(check: impl Fn(&Scenario, Saved) -> Result<()>) {
    let mut checked = 0;
    let faults = String::from_iter(scenarios::all().iter().filter_map(|scenario| {
        let saved = Saved::read(&captures_dir(), scenario.name).transpose()?;
        checked += 1;
        let error = saved.and_then(|saved| check(scenario, saved)).err()?;
        Some(format!("\n{}: {error:#}", scenario.name))
    }));
    assert!(faults.is_empty(), "{faults}");
    assert!(checked > 0, "no capture is saved");
}

#[test]

fn every_scenario_has_a_capture() {
    let names = scenarios::all().into_iter().map(|one| one.name);
    let lacks = |name: &&str| Saved::read(&captures_dir(), name).unwrap().is_none();
    assert_eq!(Vec::from_iter(names.filter(lacks)), [""; 0]);
}

#[test]
fn each_truth_was_measured() {
    check_each(|scenario, Saved { record, .. }| {
        ensure_eq!(record.truth, scenario.truth);
        ensure_eq!(record.groups, scenario.groups());
        ensure_eq!(record.wait, scenario.wait);
        ensure_eq!(
            record.queued_behind_requests,
            scenario.queued_behind_requests
        );
        ensure_eq!(surprise(scenario, &record), None);
        Ok(())
    });
}

#[test]
fn no_capture_has_a_path_of_the_machine_that_made_it() {
    check_each(|_, saved| {
        let capture = saved.capture(&captures_dir())?;
        for folder in ["/home/", "/opt/", "/root/", "/tmp/", "/usr/", "/target/"] {
            ensure!(!capture.contains(folder), "it has {folder}");
        }
        Ok(())
    });
}

/// A better score fails too, so that it is saved and cannot be lost again unnoticed.
#[test]
fn each_capture_scores_exactly_as_saved() {
    check_each(|_, saved| {
        let report = saved.replay(&captures_dir())?.report()?;
        let now = Scored::new(saved.record, &report.probes);
        ensure_eq!(
            now.score,
            saved.score,
            "{:#?}; if that is better, run `cargo xtask scorecard --replay --save`",
            now.shortfalls
        );
        Ok(())
    });
}

#[test]
fn only_the_known_misses_are_missed_and_none_is_measured() {
    check_each(|scenario, Saved { record, score, .. }| {
        let known = KNOWN_MISSES.iter().any(|miss| miss.0 == scenario.name);
        let misses = score.wrong() + score.miscounted();
        ensure!(known || misses == 0, "not a known miss: {score:?}");
        ensure!(!known || misses > 0, "no longer a miss");
        let excused = record.is_in(Group::WallClockSpin);
        ensure!(excused || score.wrong_measured == 0, "{score:?}");
        Ok(())
    });
    for (name, _) in KNOWN_MISSES {
        let exists = scenarios::all().iter().any(|one| one.name == *name);
        assert!(exists, "{name} is no scenario");
    }
}

#[test]
fn a_limit_is_advised_for_certain_only_where_it_helps_and_then_within_twice_the_smallest() {
    check_each(|scenario, saved| {
        let advised = Advised::new(&saved.replay(&captures_dir())?.report()?);
        let excused = advised.starting_point || saved.record.is_in(Group::WallClockSpin);
        let helps = scenario.truth.is_limit();
        ensure!(helps || excused || advised.limit.is_none(), "{advised:?}");
        let held = saved.trial.filter(|trial| trial.holds());
        if let Some(smallest) = held.and_then(|trial| trial.smallest_millicores) {
            let fits = |millicores| (smallest..=2 * smallest).contains(&millicores);
            ensure!(
                advised.millicores(scenario).is_some_and(fits),
                "{advised:?}, and the smallest is {smallest}"
            );
        }
        Ok(())
    });
}
