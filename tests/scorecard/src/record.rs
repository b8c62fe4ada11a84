//! What was measured of a scenario without the product's help, and its files under `captures/`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use throttletrace_tests::product::{self, Finished};
use throttletrace_tests::report::Outcome;

use crate::scenario::{Group, Truth};
use crate::score::Score;
use crate::trial::Trial;

/// The prober's own record of one probe.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Attempt {
    /// Since the Unix epoch.
    pub start_ns: i64,
    pub outcome: Outcome,
}

impl Attempt {
    pub fn failed(&self) -> bool {
        self.outcome != Outcome::Ok
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Record {
    pub name: String,
    pub group: Group,
    pub truth: Truth,
    /// From `cpu.stat`, at the pod's or container's level, whichever is higher.
    pub throttled_percent: u64,
    pub limited: Vec<Attempt>,
    pub unlimited: Vec<Attempt>,
}

/// A record, with the score that its capture had when it was saved.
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
    pub fn write(&self, dir: &Path, capture: &[u8]) -> Result<()> {
        fs::create_dir_all(dir)?;
        let stem = dir.join(&self.record.name);
        let file = File::create(stem.with_extension("jsonl.gz"))?;
        let mut packed = GzEncoder::new(file, Compression::best());
        packed.write_all(without_local_names(str::from_utf8(capture)?).as_bytes())?;
        packed.finish()?;
        let json = serde_json::to_string_pretty(self)? + "\n";
        Ok(fs::write(stem.with_extension("json"), json)?)
    }

    pub fn read(dir: &Path, name: &str) -> Result<Self> {
        let path = dir.join(name).with_extension("json");
        let text = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(serde_json::from_slice(&text)?)
    }

    /// What the product says of the capture now.
    pub fn replay(&self, dir: &Path) -> Result<Finished> {
        let packed = File::open(dir.join(&self.record.name).with_extension("jsonl.gz"))?;
        let mut capture = NamedTempFile::new()?;
        io::copy(&mut GzDecoder::new(packed), &mut capture)?;
        product::run(product::replay(capture.path())?.arg("--json"))
    }
}

/// Saved captures are published, so they keep no folder or build name of the machine.
fn without_local_names(capture: &str) -> String {
    let capture = shorten(capture, "program", |path| path.rsplit('/').next());
    shorten(&capture, "kernel", |release| release.split('-').next())
}

/// Replaces each text value of the field `key` by a part of it.
fn shorten(json: &str, key: &str, part: fn(&str) -> Option<&str>) -> String {
    let opening = format!("\"{key}\":\"");
    let mut pieces = json.split(&opening);
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (value, rest) = piece.split_at(piece.find('"').unwrap_or(0));
        result.extend([&opening, part(value).unwrap_or(value), rest]);
    }
    result
}
