//! Runs scenarios side by side where that is safe.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;

use crate::measure::{Measurement, measure};
use crate::scenario::Scenario;
use crate::toolchain::Toolchain;

pub type Finished = (&'static str, Result<Measurement>);

/// Results come in the order of `scenarios`. Once `stop` is set, no more are started.
pub fn run(
    scenarios: &[Scenario],
    tools: &Toolchain,
    jobs: usize,
    stop: &AtomicBool,
) -> Vec<Finished> {
    let done = AtomicUsize::new(0);
    let mut results = Vec::new();
    for (alone, lanes) in [(false, jobs), (true, 1)] {
        let next = AtomicUsize::new(0);
        let lane = || {
            let mut results = Vec::new();
            while !stop.load(Ordering::Relaxed) {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(scenario) = scenarios.get(index) else {
                    break;
                };
                if scenario.alone == alone {
                    results.push((index, (scenario.name, measure(scenario, tools))));
                    let done = done.fetch_add(1, Ordering::Relaxed) + 1;
                    eprintln!("[{done}/{}] {}", scenarios.len(), scenario.name);
                }
            }
            results
        };
        thread::scope(|scope| {
            for thread in Vec::from_iter((0..lanes).map(|_| scope.spawn(lane))) {
                match thread.join() {
                    Ok(finished) => results.extend(finished),
                    Err(panic) => std::panic::resume_unwind(panic),
                }
            }
        });
    }
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, finished)| finished).collect()
}
