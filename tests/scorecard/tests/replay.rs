//! Holds the product to each saved capture's truth and recorded score. Needs no root.

use anyhow::{Result, ensure};
use throttletrace_scorecard::measure::surprise;
use throttletrace_scorecard::record::{Saved, captures_dir};
use throttletrace_scorecard::scenario::{Group, Scenario, Truth};
use throttletrace_scorecard::score::Scored;
use throttletrace_scorecard::trial::Advised;
use throttletrace_scorecard::{scenarios, verdicts};

fn check_each(check: impl Fn(&Scenario, Saved) -> Result<()>) {
    let faults = String::from_iter(scenarios::all().iter().filter_map(|scenario| {
        let saved = Saved::read(&captures_dir(), scenario.name);
        let error = saved.and_then(|saved| check(scenario, saved)).err()?;
        Some(format!("\n{}: {error:#}", scenario.name))
    }));
    assert!(faults.is_empty(), "{faults}");
}

fn rescore(saved: &Saved) -> Result<Scored> {
    Ok(Scored::new(
        saved.record.clone(),
        &verdicts::parse(&saved.replay(&captures_dir())?)?,
    ))
}

#[test]
fn every_scenario_has_a_capture_whose_truth_was_measured() {
    check_each(|scenario, Saved { record, .. }| {
        ensure!(
            record.truth == scenario.truth,
            "saved as {:?}",
            record.truth
        );
        let surprise = surprise(record.truth, &record.limited, &record.unlimited);
        ensure!(surprise.is_none(), "{surprise:?}");
        Ok(())
    });
}

#[test]
fn no_measured_verdict_is_wrong() {
    check_each(|_, saved| {
        let now = rescore(&saved)?;
        ensure!(!now.misleads(), "{:#?}", now.shortfalls);
        Ok(())
    });
}

#[test]
fn no_scenario_scores_worse_than_recorded() {
    check_each(|_, saved| {
        let (
            Scored {
                score, shortfalls, ..
            },
            then,
        ) = (rescore(&saved)?, saved.score);
        ensure!(
            !score.is_worse_than(&then),
            "{score:?}, was {then:?}: {shortfalls:#?}"
        );
        Ok(())
    });
}

#[test]
fn a_limit_is_advised_only_where_it_helps_and_then_within_twice_the_smallest() {
    check_each(|scenario, saved| {
        let advised = Advised::parse(&saved.replay(&captures_dir())?)?.millicores;
        let helps = matches!(scenario.truth, Truth::Limit(_));
        let excused = scenario.group() == Group::WallClockSpin;
        ensure!(helps || excused || advised.is_none(), "{advised:?}");
        if let Some(smallest) = saved.trial.and_then(|trial| trial.smallest_millicores) {
            let fits = advised.is_some_and(|advised| (smallest..=2 * smallest).contains(&advised));
            ensure!(fits, "{advised:?}, and the smallest is {smallest}");
        }
        Ok(())
    });
}
