//! Holds the product to each saved tape's truth and recorded score. Needs no root.

use anyhow::{Result, ensure};
use throttletrace_scorecard::measure::surprise;
use throttletrace_scorecard::record::{Saved, captures_dir};
use throttletrace_scorecard::scenario::Scenario;
use throttletrace_scorecard::scenarios;
use throttletrace_scorecard::score::Scored;
use throttletrace_scorecard::trial::Advised;
use throttletrace_tests::report::Cause;
use throttletrace_tests::{ensure_eq, product};

/// The scenarios in which some probe is wrongly suspected, and of what (docs/scorecard.md).
const KNOWN_MISSES: &[(&str, Cause)] = &[("go-cleans-up", Cause::Throttling)];

fn check_each(check: impl Fn(&Scenario, Saved) -> Result<()>) {
    let mut checked = 0;
    let faults = String::from_iter(scenarios::all().iter().filter_map(|scenario| {
        let saved = Saved::read(&captures_dir(), scenario.name).transpose()?;
        checked += 1;
        let error = saved.and_then(|saved| check(scenario, saved)).err()?;
        Some(format!("\n{}: {error:#}", scenario.name))
    }));
    assert!(faults.is_empty(), "{faults}");
    assert!(checked > 0, "no tape is saved");
}

#[test]
fn every_scenario_has_a_tape() {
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
fn no_tape_has_a_path_of_the_machine_that_made_it() {
    check_each(|_, saved| {
        let tape = saved.tape(&captures_dir())?;
        let records = Vec::from_iter(tape.records().flatten());
        let text = format!("{}{}", tape.0, String::from_utf8_lossy(&records));
        for folder in ["/home/", "/opt/", "/root/", "/tmp/", "/usr/", "/target/"] {
            ensure!(!text.contains(folder), "it has {folder}");
        }
        Ok(())
    });
}

/// A better score fails too, so that it is saved and cannot be lost again unnoticed.
#[test]
fn each_tape_and_its_capture_score_exactly_as_saved() {
    check_each(|_, saved| {
        let of_the_tape = saved.rescore(&saved.tape(&captures_dir())?)?;
        let report = saved.replay(&captures_dir())?.report()?;
        for now in [of_the_tape, Scored::new(saved.record, &report.probes)] {
            ensure_eq!(
                now.score,
                saved.score,
                "{:#?}; if that is better, run `cargo xtask scorecard --replay --save`",
                now.shortfalls
            );
        }
        Ok(())
    });
}

#[test]
fn only_the_known_misses_are_missed_and_none_is_measured() {
    check_each(|scenario, saved| {
        let score = saved.score;
        ensure_eq!((score.wrong_measured, score.miscounted()), (0, 0));
        let known = KNOWN_MISSES.iter().find(|miss| miss.0 == scenario.name);
        let Some((_, cause)) = known else {
            ensure!(score.wrong() == 0, "not a known miss: {score:?}");
            return Ok(());
        };
        let probes = saved.replay(&captures_dir())?.report()?.probes;
        let named = probes.iter().filter(|it| it.cause == Some(*cause)).count();
        ensure!(named > 0, "no longer a miss");
        ensure_eq!(
            score.wrong() as usize,
            named,
            "wrong answers, and those named"
        );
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
        let excused = advised.starting_point;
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

#[test]
fn what_if_approves_no_limit_that_was_seen_to_fail() {
    check_each(|scenario, saved| {
        let Some(trial) = saved.trial.as_ref().filter(|it| !it.of_request) else {
            return Ok(());
        };
        // The search stops within a tenth, or two steps of 10m.
        let smallest = trial.smallest_millicores.unwrap_or(0);
        let too_little = smallest.saturating_sub((smallest / 10).max(20));
        let file = captures_dir().join(format!("{}.jsonl.gz", scenario.name));
        let mut command = product::replay(file)?;
        command.args(["--json", &format!("--what-if=cpu={}m", too_little.max(10))]);
        let report = product::run(&mut command)?.report()?;
        let tables = report.json["what_if"].as_array().into_iter().flatten();
        let mut rows = tables.map(|it| &it["predictions"][1]);
        let is_doubted = rows.any(|it| it["failures"] != 0 || it["unknown"] != 0);
        ensure!(
            is_doubted,
            "{too_little}m is approved, and the smallest is {smallest}m"
        );
        Ok(())
    });
}
