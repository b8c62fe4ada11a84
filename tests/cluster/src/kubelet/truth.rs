//! What kubelet says happened: the truth that reports are compared with.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use throttletrace_tests::kubelet::outcome_in;
use throttletrace_tests::report::Outcome;

use crate::files;

pub struct Truth {
    /// Every attempt in the log, also from before and after the trace.
    pub attempts: Vec<Attempt>,
    /// When every tracer was certainly live.
    pub traced: RangeInclusive<Timestamp>,
    /// The names in `/var/log/containers`: `POD_NAMESPACE_CONTAINER-ID.log`.
    log_names: String,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Attempt {
    /// When kubelet logged it, which is just after the result.
    pub time: Timestamp,
    pub pod: String,
    pub container: String,
    /// Why it failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

impl Truth {
    /// Reads what the job left in `out`.
    pub fn read(out: &Path) -> Result<Self> {
        Ok(Self {
            attempts: attempts(&files::read_text(&out.join("kubelet.log"))?)?,
            traced: files::read_time(&out.join("from.txt"))?
                ..=files::read_time(&out.join("until.txt"))?,
            log_names: files::read_text(&out.join("containers.txt"))?,
        })
    }

    pub fn traced_attempts(&self) -> impl Iterator<Item = &Attempt> {
        let attempts = self.attempts.iter();
        attempts.filter(|attempt| self.traced.contains(&attempt.time))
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

impl Attempt {
    pub fn outcome(&self) -> Outcome {
        self.output.as_deref().map_or(Outcome::Ok, outcome_in)
    }
}

/// The results of probes in a log written with `format: json` at verbosity 3.
fn attempts(log: &str) -> Result<Vec<Attempt>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Line {
        /// Milliseconds since 1970.
        ts: f64,
        pod: Pod,
        container_name: String,
        output: Option<String>,
    }
    #[derive(Deserialize)]
    struct Pod {
        name: String,
    }

    let parse = |text: &str| {
        let line: Line = serde_json::from_str(text)?;
        anyhow::Ok(Attempt {
            time: Timestamp::UNIX_EPOCH + Duration::try_from_secs_f64(line.ts / 1e3)?,
            pod: line.pod.name,
            container: line.container_name,
            output: line.output,
        })
    };
    log.lines()
        .filter(|text| {
            text.contains(r#""msg":"Probe failed""#) || text.contains(r#""msg":"Probe succeeded""#)
        })
        .map(|text| parse(text).with_context(|| format!("cannot understand kubelet's line {text}")))
        .collect()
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
        let expected = Attempt {
            time: Timestamp::UNIX_EPOCH + Duration::from_millis(2500),
            pod: "a".into(),
            container: "api".into(),
            output: Some("Get: context deadline exceeded".into()),
        };
        assert_eq!(expected.outcome(), Outcome::Timeout);
        assert_eq!(attempts(log).unwrap(), [expected]);
    }

    #[test]
    fn a_failure_in_another_shape_is_an_error_and_not_a_pass() {
        assert!(attempts(r#"{"ts":1.0,"msg":"Probe failed"}"#).is_err());
    }
}
