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
use throttletrace_tests::report::{Outcome, Wait};

use crate::scenario::{Group, Scenario, Truth};
use crate::score::Score;
use crate::trial::Trial;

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
        let own_cgroups = fs::read_to_string("/proc/self/cgroup")?;
        packed.write_all(without_local_names(str::from_utf8(capture)?, &own_cgroups).as_bytes())?;
        packed.finish()?;
        self.write_json(dir)
    }

    pub fn write_json(&self, dir: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        Ok(fs::write(
            dir.join(&self.record.name).with_extension("json"),
            json,
        )?)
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

    pub fn capture(&self, dir: &Path) -> Result<String> {
        let packed = File::open(dir.join(&self.record.name).with_extension("jsonl.gz"))?;
        Ok(io::read_to_string(GzDecoder::new(packed))?)
    }

    /// What the product says of the capture now.
    pub fn replay(&self, dir: &Path) -> Result<Finished> {
        let mut capture = NamedTempFile::new()?;
        capture.write_all(self.capture(dir)?.as_bytes())?;
        product::run(product::replay(capture.path())?.arg("--json"))
    }
}

/// Saved captures are published, so they keep no folder, cgroup or build name of the machine, in
/// whichever field. `own_cgroups` is the text of `/proc/self/cgroup`.
fn without_local_names(capture: &str, own_cgroups: &str) -> String {
    const ENDS: [char; 2] = ['"', ' '];
    let own = own_cgroups
        .lines()
        .filter_map(|line| line.splitn(3, ':').nth(2));
    let own = Vec::from_iter(own.flat_map(|path| path.split('/')));
    let capture = String::from_iter(capture.split_inclusive(ENDS).map(|piece| {
        let (word, end) = piece.split_at(piece.trim_end_matches(ENDS).len());
        let Some(path) = word.strip_prefix('/') else {
            return piece.to_owned();
        };
        let mut names = Vec::from_iter(path.split('/'));
        if let [top, .., last] = names[..]
            && !top.is_empty()
            && Path::new("/").join(top).is_dir()
        {
            return [last, end].concat();
        }
        let is_own = |name: &&mut &str| !name.is_empty() && own.contains(name);
        (names.iter_mut().take_while(is_own)).for_each(|name| *name = "host");
        format!("/{}{end}", names.join("/"))
    }));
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

#[cfg(test)]
mod tests {
    use super::without_local_names;

    #[test]
    fn folders_and_cgroups_of_the_machine_go_and_a_probes_path_stays() {
        let capture = r#"{"a":"/usr/local/bin/python3","b":"ran /tmp/x/server","c":"/ci.slice/job-7/test/pod","d":"/ci.slice","e":"/api/v1/query","f":"/","kernel":"6.1.0-9-amd64"}"#;
        let saved = r#"{"a":"python3","b":"ran server","c":"/host/host/test/pod","d":"/host","e":"/api/v1/query","f":"/","kernel":"6.1.0"}"#;
        assert_eq!(
            without_local_names(capture, "1:cpu:/ci.slice/job-7\n0::/\n"),
            saved
        );
    }
}
