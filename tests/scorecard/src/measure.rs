//! Runs a scenario with its limit and without, to learn its truth and score the product.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;
use throttletrace_tests::report::{Cause, Outcome, Report};

use crate::cases::Case;
use crate::change::Change;
use crate::record::{Attempt, Record, Saved, captures_dir};
use crate::scenario::{Scenario, Truth};
use crate::score::{ALERT_PERCENT, Scored};
use crate::stage::Stage;
use crate::tape::Tape;
use crate::toolchain::Toolchain;
use crate::trial::{Advised, Trial};

/// How often a scenario may be staged.
const TRIES: u32 = 3;

pub enum Measurement {
    Valid {
        scored: Box<Scored>,
        trial: Option<Box<Trial>>,
        case: Option<Box<Case>>,
    },
    /// The scenario did not behave as built, so it has no truth to score against.
    Invalid(String),
}

/// What is kept from run to run.
#[derive(Clone, Copy)]
pub struct Keeping<'a> {
    /// Where each tape, capture and truth is left.
    pub save: Option<&'a Path>,
    /// The smallest limit is searched for, even if one is saved.
    pub search: bool,
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Valid { scored, .. } => f.write_str(&scored.record.runs()),
            Self::Invalid(why) => write!(f, "invalid: {why}"),
        }
    }
}

/// Only the prober's and the kernel's records decide on another try, never the product's verdicts.
pub fn measure(scenario: &Scenario, tools: &Toolchain, keeping: Keeping) -> Result<Measurement> {
    for _ in 1..TRIES {
        match try_once(scenario, tools, keeping)? {
            Measurement::Invalid(why) => eprintln!("{}: {why}; staging it again", scenario.name),
            valid => return Ok(valid),
        }
    }
    try_once(scenario, tools, keeping)
}

fn try_once(scenario: &Scenario, tools: &Toolchain, keeping: Keeping) -> Result<Measurement> {
    let dir = TempDir::new()?;
    let (capture, raw) = (dir.path().join("capture.jsonl"), dir.path().join("records"));

    let mut stage = Stage::limited(scenario, tools)?;
    let tracer = stage.trace(&capture, keeping.save.and(Some(&raw)))?;
    let limited = stage.probe()?;
    let throttled_percent = stage.throttled_percent()?;
    stage.wait_for_late_replies()?;
    let report = tracer.report()?;
    drop(stage);

    let unlimited = if scenario.no_limit {
        limited.clone()
    } else {
        let mut attempts = Stage::unlimited(scenario, tools)?.probe()?;
        attempts.split_off(scenario.passes_first as usize)
    };
    let record = Record::new(scenario, throttled_percent, [limited, unlimited]);
    if let Some(why) = surprise(scenario, &record) {
        return Ok(Measurement::Invalid(format!("{why}: {}", record.runs())));
    }
    let tape = keeping
        .save
        .map(|_| Tape::publishable(&raw, &capture))
        .transpose();
    let tape = tape.context("the trace saved no tape; build it with the feature `save-records`")?;
    conclude(scenario, tools, keeping, record, &report, tape)
}

/// Applies what today's code advises on the saved tape, and traces nothing.
pub fn retry(scenario: &Scenario, tools: &Toolchain, keeping: Keeping) -> Result<Measurement> {
    let dir = captures_dir();
    let saved = Saved::read(&dir, scenario.name)?.context("no tape is saved")?;
    let tape = saved.tape(&dir)?;
    conclude(
        scenario,
        tools,
        keeping,
        saved.record,
        &tape.report()?,
        Some(tape),
    )
}

fn conclude(
    scenario: &Scenario,
    tools: &Toolchain,
    keeping: Keeping,
    record: Record,
    report: &Report,
    tape: Option<Tape>,
) -> Result<Measurement> {
    let scored = Box::new(Scored::new(record.clone(), &report.probes));
    let earlier = Saved::read(&captures_dir(), scenario.name)?.and_then(|saved| saved.trial);
    let earlier = earlier.filter(|_| !keeping.search);
    let (advised, first) = (Advised::new(report), Change::first(report));
    let trial = (scenario.applies_advice)
        .then(|| Trial::run(scenario, tools, advised, first, earlier.clone()))
        .transpose()?;
    let saved = Saved {
        record,
        score: scored.score,
        trial: trial.clone().or(earlier),
    };
    if let Some((dir, tape)) = keeping.save.zip(tape) {
        saved.write(dir, &tape)?;
    }
    Ok(Measurement::Valid {
        case: Case::new(scenario, &scored, report, saved.trial.as_ref()).map(Box::new),
        trial: trial.map(Box::new),
        scored,
    })
}

/// How the two runs contradict what the scenario was built for, if they do.
pub fn surprise(scenario: &Scenario, record: &Record) -> Option<&'static str> {
    let (with, without) = (&record.limited, &record.unlimited);
    let as_built = match scenario.truth {
        Truth::Limit(_) => !scenario.passes(with) && scenario.passes(without),
        Truth::Other(_) => !scenario.passes(with) && without.iter().all(Attempt::failed),
        Truth::Harmless => !with.iter().chain(without).any(Attempt::failed),
    };
    // A server that has crashed fails its probes too, but not in the way that was meant.
    let meant: &[Outcome] = match scenario.truth.cause() {
        Some(Cause::AppError) => &[Outcome::BadStatus, Outcome::Reset, Outcome::Failed],
        Some(Cause::NotListening) => &[Outcome::Refused],
        _ => &[Outcome::Timeout],
    };
    let without = if scenario.passes(without) {
        &[][..]
    } else {
        without
    };
    let mut failures = with.iter().chain(without).filter(|one| one.failed());
    let throttled = scenario.truth.is_limit() || scenario.is_kept_throttled();
    let mut first = with.iter().take(scenario.passes_first as usize);
    if !as_built || first.any(Attempt::failed) {
        Some("the wrong probes failed")
    } else if !failures.all(|one| meant.contains(&one.outcome)) {
        Some("a probe failed in another way")
    } else if throttled && record.throttled_percent <= ALERT_PERCENT {
        Some("it was hardly throttled")
    } else {
        None
    }
}
