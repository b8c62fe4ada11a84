//! Tells a scenario that was not staged from a wrong answer.

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow, bail, ensure};
use throttletrace_tests::miss::{Shows, known_miss};
use throttletrace_tests::{Unstaged, Unsupported};

const MOST_TRIES: usize = 3;

static RESTAGED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Plays a scenario, and again only if it ends with [`Unstaged`]. Any other error is final.
pub fn stage<T>(name: &str, scenario: impl Fn() -> Result<T>) -> Result<T> {
    let mut tries = 1;
    loop {
        let why = match scenario() {
            Err(error) if error.is::<Unstaged>() => format!("{error:#}"),
            result => return result,
        };
        if tries == MOST_TRIES {
            bail!("it was not staged in {MOST_TRIES} tries: {why}");
        }
        tries += 1;
        let mut restaged = RESTAGED.lock().unwrap_or_else(PoisonError::into_inner);
        restaged.push(format!("{}: {why}", name.trim_start_matches("live::")));
    }
}

/// `cargo xtask test` repeats these lines at its end.
pub fn print_restaged() {
    let restaged = RESTAGED.lock().unwrap_or_else(PoisonError::into_inner);
    (restaged.iter()).for_each(|line| println!("staged again: {line}"));
}

/// Fails if any part of a scenario did. A part that this machine cannot play is left to its test.
pub fn playable<T>(parts: Vec<Result<T>>) -> Result<Vec<Result<T>>> {
    let sort = |part: Result<T>| match part {
        Err(error) if !error.is::<Unsupported>() => Err(error),
        part => Ok(part),
    };
    parts.into_iter().map(sort).collect()
}

pub fn tests() -> Vec<libtest_mimic::Trial> {
    tests![
        only_an_unstaged_scenario_is_played_again,
        a_known_miss_excuses_nothing_else
    ]
}

fn only_an_unstaged_scenario_is_played_again() -> Result<()> {
    let errors: [(fn() -> anyhow::Error, usize); 2] = [
        (|| anyhow!("a wrong answer"), 1),
        (|| Unstaged("noise".into()).into(), MOST_TRIES),
    ];
    for (error, expected) in errors {
        let tries = std::cell::Cell::new(0);
        let result = stage::<()>("example", || {
            tries.set(tries.get() + 1);
            Err(error())
        });
        let is_final = result.is_err_and(|error| !error.is::<Unstaged>());
        throttletrace_tests::ensure_eq!((is_final, tries.get()), (true, expected));
    }
    let mut restaged = RESTAGED.lock().unwrap_or_else(PoisonError::into_inner);
    restaged.retain(|line| !line.starts_with("example"));
    Ok(())
}

fn a_known_miss_excuses_nothing_else() -> Result<()> {
    let ending = |shows, answers: &[&str]| {
        let result = known_miss(shows, "it cannot tell", |miss| {
            for &answer in answers {
                ensure!(miss.is(answer == "unknown") || answer == "blocked");
            }
            Ok(())
        });
        match result {
            Ok(()) => "passed".into(),
            Err(error) if error.is::<Unsupported>() => error.to_string(),
            Err(_) => "failed".into(),
        }
    };
    for (shows, if_right) in [(Shows::Always, "failed"), (Shows::Sometimes, "passed")] {
        for (answers, expected) in [
            (&["blocked"][..], if_right),
            (&["unknown", "blocked"], "known miss: it cannot tell"),
            (&["throttling"], "failed"),
            (&["unknown", "throttling"], "failed"),
        ] {
            throttletrace_tests::ensure_eq!(ending(shows, answers), expected, "{answers:?}");
        }
    }
    Ok(())
}
