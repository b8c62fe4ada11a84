//! The fields of `--json` that the checks read, as a user's script would see them.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Deserializer, de};

#[derive(Deserialize)]
pub struct Report {
    pub lost_events: u64,
    pub cgroups: Vec<Cgroup>,
    pub probes: Vec<Probe>,
    pub notes: Vec<Note>,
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
    #[serde(deserialize_with = "rfc3339")]
    pub start: SystemTime,
    pub cgroup: Option<String>,
    pub path: Option<String>,
    pub duration_ns: u64,
    pub overlap_ns: u64,
    pub outcome: String,
    pub cause: Option<String>,
}

impl Report {
    pub fn probes_of(&self, pod: &str) -> Vec<&Probe> {
        let cgroups = self
            .cgroups
            .iter()
            .filter(|cgroup| cgroup.pod.as_deref() == Some(pod));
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

fn rfc3339<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    humantime::parse_rfc3339(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}
