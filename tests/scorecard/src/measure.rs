//! Runs a scenario with its limit and without, to learn its truth and score the product.

use std::fs;

use anyhow::Result;
use tempfile::TempDir;
use throttletrace_tests::product::Signal;

use crate::record::{Attempt, Record};
use crate::scenario::{Scenario, Truth};
use crate::score::Scored;
use crate::stage::Stage;
use crate::toolchain::Toolchain;
use crate::trial::{Advised, Trial};
use crate::verdicts;

pub enum Measurement {
    Valid {
        scored: Box<Scored>,
        capture: Vec<u8>,
        trial: Option<Trial>,
    },
    /// The scenario did not behave as built, so it has no truth to score against.
    Invalid(String),
}

/// Only the prober's records decide on a second try, never the product's verdicts.
pub fn measure(scenario: &Scenario, tools: &Toolchain) -> Result<Measurement> {
    match try_once(scenario, tools)? {
        Measurement::Invalid(why) => {
            eprintln!("{}: {why}; trying once more", scenario.name);
            try_once(scenario, tools)
        }
        valid => Ok(valid),
    }
}

fn try_once(scenario: &Scenario, tools: &Toolchain) -> Result<Measurement> {
    let dir = TempDir::new()?;
    let capture = dir.path().join("capture.jsonl");

    let mut stage = Stage::limited(scenario, tools)?;
    let tracer = stage.trace(&capture)?;
    let limited = stage.probe()?;
    let throttled_percent = stage.throttled_percent()?;
    stage.wait_for_late_replies()?;
    let finished = tracer.signal(Signal::TERM)?;
    let verdicts = verdicts::parse(&finished)?;
    drop(stage);

    let unlimited = Stage::unlimited(scenario, tools)?.probe()?;
    if let Some(why) = surprise(scenario.truth, &limited, &unlimited) {
        return Ok(Measurement::Invalid(why));
    }
    let record = Record {
        name: scenario.name.into(),
        group: scenario.group(),
        truth: scenario.truth,
        throttled_percent,
        limited,
        unlimited,
    };
    Ok(Measurement::Valid {
        scored: Box::new(Scored::new(record, &verdicts)),
        capture: fs::read(capture)?,
        trial: (scenario.applies_advice)
            .then(|| Trial::run(scenario, tools, Advised::parse(&finished)?))
            .transpose()?,
    })
}

/// How the two runs contradict `truth`, if they do.
pub fn surprise(truth: Truth, limited: &[Attempt], unlimited: &[Attempt]) -> Option<String> {
    let failures = |attempts: &[Attempt]| attempts.iter().filter(|one| one.failed()).count();
    let (with, without) = (failures(limited), failures(unlimited));
    let as_built = match truth {
        Truth::Limit(_) => with > 0 && without == 0,
        Truth::Other(_) => with > 0 && without == unlimited.len(),
        Truth::Harmless => with == 0 && without == 0,
    };
    let probes = limited.len();
    (!as_built)
        .then(|| format!("{with} of {probes} probes failed with the limit, {without} without"))
}
