//! Runs scenarios side by side. Each run waits for its share of the CPUs (`stage/budget.rs`).

use std::cmp::Reverse;
use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;

use crate::scenario::Scenario;
use crate::stage::STOP;

pub type Finished<T> = (&'static str, Result<T>);

/// Results come in the order of `scenarios`. Once [`STOP`] is set, no more are started.
pub fn run<T: Display + Send>(
    scenarios: &[Scenario],
    jobs: usize,
    measure: impl Fn(&Scenario) -> Result<T> + Sync,
) -> Vec<Finished<T>> {
    // The long ones start first, so that none is left to run alone at the end. Those that need the
    // whole machine stay together, as the others must all finish before each of them.
    let mut queue = Vec::from_iter(scenarios.iter().enumerate());
    queue.sort_by_key(|(_, one)| Reverse((one.demand(false) == Scenario::ALL, one.applies_advice)));
    let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let lane = || {
        let mut results = Vec::new();
        while !STOP.load(Ordering::Relaxed) {
            let Some(&(index, scenario)) = queue.get(next.fetch_add(1, Ordering::Relaxed)) else {
                break;
            };
            let result = measure(scenario);
            let done = done.fetch_add(1, Ordering::Relaxed) + 1;
            let seen = match &result {
                Ok(measured) => measured.to_string(),
                Err(error) => format!("{error:#}"),
            };
            eprintln!("[{done}/{}] {}: {seen}", scenarios.len(), scenario.name);
            results.push((index, (scenario.name, result)));
        }
        results
    };
    let mut results = Vec::new();
    thread::scope(|scope| {
        for thread in Vec::from_iter((0..jobs).map(|_| scope.spawn(lane))) {
            match thread.join() {
                Ok(finished) => results.extend(finished),
                Err(panic) => std::panic::resume_unwind(panic),
            }
        }
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, finished)| finished).collect()
}
