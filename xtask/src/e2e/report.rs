//! The fields of `--json` that the checks read, as a user's script would see them.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::time;

#[derive(Deserialize)]
pub struct Report {
    pub summary: Summary,
    pub lost_events: u64,
    pub cgroups: Vec<Cgroup>,
    pub probes: Vec<Probe>,
    pub notes: Vec<Note>,
    pub restarts: Vec<Restart>,
}

#[derive(Deserialize)]
pub struct Summary {
    pub answer: String,
}

#[derive(Debug, Deserialize)]
pub struct Restart {
    #[serde(with = "time")]
    pub time: SystemTime,
    pub cgroup: String,
    pub pod: Option<String>,
    pub exit_code: Option<u32>,
    pub reason: String,
    pub certainty: String,
    pub evidence: String,
    pub cause: Option<String>,
    pub restarted: bool,
}

#[derive(Deserialize)]
pub struct Note {
    pub code: String,
    pub text: String,
}

#[derive(Debug, Deserialize)]
pub struct Cgroup {
    pub path: String,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Probe {
    #[serde(with = "time")]
    pub start: SystemTime,
    pub cgroup: Option<String>,
    pub kind: String,
    pub path: Option<String>,
    pub duration_ns: u64,
    pub overlap_ns: u64,
    pub outcome: String,
    pub cause: Option<String>,
}

impl Report {
    pub fn has_no_note(&self, codes: &[&str]) -> Result<()> {
        let notes = self
            .notes
            .iter()
            .filter(|note| codes.contains(&note.code.as_str()));
        let texts = Vec::from_iter(notes.map(|note| note.text.as_str()));
        ensure!(texts.is_empty(), "{}", texts.join(" "));
        Ok(())
    }

    pub fn probes_of(&self, pod: &str) -> Vec<&Probe> {
        self.probes_where(|cgroup| cgroup.pod.as_deref() == Some(pod))
    }

    pub fn probes_of_container(&self, pod: &str, container: &str) -> Vec<&Probe> {
        self.probes_where(|cgroup| {
            cgroup.pod.as_deref() == Some(pod) && cgroup.container.as_deref() == Some(container)
        })
    }

    fn probes_where(&self, wanted: impl Fn(&Cgroup) -> bool) -> Vec<&Probe> {
        let cgroups = self.cgroups.iter().filter(|cgroup| wanted(cgroup));
        let paths: Vec<_> = cgroups.map(|cgroup| Some(&cgroup.path)).collect();
        let probes = self.probes.iter();
        probes
            .filter(|probe| paths.contains(&probe.cgroup.as_ref()))
            .collect()
    }
}

impl Probe {
    pub fn end(&self) -> SystemTime {
        self.start + Duration::from_nanos(self.duration_ns)
    }

    pub fn failed(&self) -> bool {
        !matches!(self.outcome.as_str(), "ok" | "answered")
    }

    pub fn describe(&self) -> String {
        let start = humantime::format_rfc3339_millis(self.start);
        let (outcome, ms) = (&self.outcome, self.duration_ns / 1_000_000);
        let cause = self.cause.as_deref().unwrap_or("none");
        format!("the probe of {start} ({outcome} after {ms} ms, cause {cause})")
    }
}
