//! What kubelet says happened: the truth that reports are compared with.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, Serializer};

use crate::files;

pub struct Truth {
    /// Every failure in the log, also from before and after the trace.
    pub failures: Vec<Failure>,
    /// When every tracer was certainly live.
    pub traced: RangeInclusive<SystemTime>,
    /// The names in `/var/log/containers`: `POD_NAMESPACE_CONTAINER-ID.log`.
    log_names: String,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Failure {
    /// When kubelet logged it, which is just after the result.
    #[serde(serialize_with = "rfc3339")]
    pub time: SystemTime,
    pub pod: String,
    pub container: String,
    pub output: String,
}

impl Truth {
    /// Reads what the job left in `out`.
    pub fn read(out: &Path) -> Result<Self> {
        let time = |name: &str| {
            humantime::parse_rfc3339(files::read_text(&out.join(name))?.trim())
                .with_context(|| format!("the guest's {name} holds no time"))
        };
        Ok(Self {
            failures: failures(&files::read_text(&out.join("kubelet.log"))?)?,
            traced: time("from.txt")?..=time("until.txt")?,
            log_names: files::read_text(&out.join("containers.txt"))?,
        })
    }

    pub fn traced_failures(&self) -> impl Iterator<Item = &Failure> {
        let failures = self.failures.iter();
        failures.filter(|failure| self.traced.contains(&failure.time))
    }

    /// The id of each instance of a container.
    pub fn container_ids(&self, namespace: &str, pod: &str, container: &str) -> Vec<&str> {
        let prefix = format!("{pod}_{namespace}_{container}-");
        self.log_names
            .lines()
            .filter_map(|name| name.strip_prefix(&prefix)?.strip_suffix(".log"))
            .collect()
    }
}

impl Failure {
    /// The report's word for what kubelet describes.
    pub fn outcome(&self) -> &'static str {
        const WORDINGS: [(&str, &str); 7] = [
            ("deadline exceeded", "timeout"),
            ("Client.Timeout", "timeout"),
            ("i/o timeout", "timeout"),
            ("connection refused", "refused"),
            ("connection reset", "reset"),
            (": EOF", "reset"),
            ("statuscode", "bad_status"),
        ];
        let known = WORDINGS
            .iter()
            .find(|(wording, _)| self.output.contains(wording));
        known.map_or("unknown", |(_, outcome)| outcome)
    }
}

/// The failed probes in a log written with `format: json` at verbosity 2.
fn failures(log: &str) -> Result<Vec<Failure>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Line {
        /// Milliseconds since 1970.
        ts: f64,
        pod: Pod,
        container_name: String,
        output: String,
    }
    #[derive(Deserialize)]
    struct Pod {
        name: String,
    }

    let parse = |text: &str| {
        let line: Line = serde_json::from_str(text)?;
        anyhow::Ok(Failure {
            time: SystemTime::UNIX_EPOCH + Duration::try_from_secs_f64(line.ts / 1e3)?,
            pod: line.pod.name,
            container: line.container_name,
            output: line.output,
        })
    };
    log.lines()
        .filter(|text| text.contains(r#""msg":"Probe failed""#))
        .map(|text| parse(text).with_context(|| format!("cannot understand kubelet's line {text}")))
        .collect()
}

fn rfc3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_millis(*time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_probes_are_picked_from_the_log() {
        let log = r#"Flag --node-ip is not JSON
{"ts":1000.0,"msg":"SyncLoop (probe)","pod":{"name":"a","namespace":"shop"}}
{"ts":2500.0,"msg":"Probe failed","pod":{"name":"a","namespace":"shop"},"containerName":"api","output":"Get: context deadline exceeded"}
"#;
        let expected = Failure {
            time: SystemTime::UNIX_EPOCH + Duration::from_millis(2500),
            pod: "a".into(),
            container: "api".into(),
            output: "Get: context deadline exceeded".into(),
        };
        assert_eq!(expected.outcome(), "timeout");
        assert_eq!(failures(log).unwrap(), [expected]);
    }

    #[test]
    fn a_failure_in_another_shape_is_an_error_and_not_a_pass() {
        assert!(failures(r#"{"ts":1.0,"msg":"Probe failed"}"#).is_err());
    }
}
