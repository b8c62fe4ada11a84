//! What was measured of a scenario without the product's help, and its files under `captures/`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use throttletrace_tests::product::{self, Finished};
use throttletrace_tests::report::{Outcome, Wait};

use crate::scenario::{Group, Scenario, Truth};
use crate::score::{Score, Scored};
use crate::tape::Tape;
use crate::trial::Trial;

const TAPE: &str = "tape.gz";
const CAPTURE: &str = "jsonl.gz";

/// The prober's own record of one probe.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Attempt {
    /// Since the Unix epoch.
    pub start_ns: i64,
    pub outcome: Outcome,
    /// Until the result, so for a timeout the probe would have taken longer.
    pub took_ns: Option<u64>,
}

impl Attempt {
    pub fn failed(&self) -> bool {
        self.outcome != Outcome::Ok
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Record {
    pub name: String,
    pub groups: Vec<Group>,
    pub truth: Truth,
    pub wait: Option<Wait>,
    #[serde(default)]
    pub queued_behind_requests: bool,
    /// From `cpu.stat`, at the pod's or container's level, whichever is higher.
    pub throttled_percent: u64,
    pub limited: Vec<Attempt>,
    pub unlimited: Vec<Attempt>,
}

impl Record {
    pub fn new(
        scenario: &Scenario,
        throttled_percent: u64,
        [limited, unlimited]: [Vec<Attempt>; 2],
    ) -> Self {
        Self {
            name: scenario.name.into(),
            groups: scenario.groups(),
            truth: scenario.truth,
            wait: scenario.wait,
            queued_behind_requests: scenario.queued_behind_requests,
            throttled_percent,
            limited,
            unlimited,
        }
    }

    pub fn is_in(&self, group: Group) -> bool {
        self.groups.contains(&group)
    }

    /// What the prober saw, on one line.
    pub fn runs(&self) -> String {
        let [limited, unlimited] = [&self.limited, &self.unlimited].map(|run| {
            let words = run.iter().map(|one| match (one.outcome, one.took_ns) {
                (Outcome::Ok, Some(ns)) => format!("{} ms", ns / 1_000_000),
                (outcome, _) => format!("{outcome:?}").to_lowercase(),
            });
            Vec::from_iter(words).join(", ")
        });
        let percent = self.throttled_percent;
        format!("{limited} ({percent}% throttled); with no limit {unlimited}")
    }
}

/// A record, with the score that its tape had when it was saved.
#[derive(Deserialize, Serialize)]
pub struct Saved {
    #[serde(flatten)]
    pub record: Record,
    pub score: Score,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
}

pub fn captures_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("captures")
}

impl Saved {
    pub fn write(&self, dir: &Path, tape: &Tape) -> Result<()> {
        fs::create_dir_all(dir)?;
        let stem = dir.join(&self.record.name);
        for (extension, bytes) in [(TAPE, tape.0.as_bytes()), (CAPTURE, &tape.capture()?)] {
            let file = File::create(stem.with_extension(extension))?;
            let mut packed = GzEncoder::new(file, Compression::best());
            packed.write_all(bytes)?;
            packed.finish()?;
        }
        let json = serde_json::to_string_pretty(self)? + "\n";
        Ok(fs::write(stem.with_extension("json"), json)?)
    }

    /// `None` if the folder has nothing of that scenario.
    pub fn read(dir: &Path, name: &str) -> Result<Option<Self>> {
        let path = dir.join(name).with_extension("json");
        if !path.exists() {
            return Ok(None);
        }
        let text = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(serde_json::from_slice(&text)?)
    }

    pub fn tape(&self, dir: &Path) -> Result<Tape> {
        let packed = File::open(dir.join(&self.record.name).with_extension(TAPE))?;
        Ok(Tape(io::read_to_string(GzDecoder::new(packed))?))
    }

    /// What the built product says of the capture.
    pub fn replay(&self, dir: &Path) -> Result<Finished> {
        let capture = dir.join(&self.record.name).with_extension(CAPTURE);
        product::run(product::replay(&capture)?.arg("--json"))
    }

    /// How the tape scores with today's code.
    pub fn rescore(&self, tape: &Tape) -> Result<Scored> {
        Ok(Scored::new(self.record.clone(), &tape.report()?.probes))
    }
}
