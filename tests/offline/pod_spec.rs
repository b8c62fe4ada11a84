//! `--pod-spec`. What is read from a file is tested beside the parser.

use std::fs;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use throttletrace_tests::product::{self, Finished};

use crate::{SAMPLE, replay};

fn with_spec(spec: impl AsRef<[u8]>) -> Result<Finished> {
    let dir = TempDir::new()?;
    let file = dir.path().join("pod.yaml");
    fs::write(&file, spec)?;
    replay(SAMPLE, &["--pod-spec", &file.to_string_lossy()])
}

fn pod(fields: &str) -> String {
    format!("metadata: {{name: api}}\nspec:\n  containers:\n  - name: app\n    {fields}\n")
}

#[test]
fn the_examples_are_accepted_and_name_this_version() -> Result<()> {
    for example in [
        include_str!("../../deploy/examples/restart-loop.yaml"),
        include_str!("../../deploy/examples/fixed.yaml"),
    ] {
        with_spec(example)?.exits(0)?;
        ensure!(example.contains(concat!(
            "image: localhost/throttletrace:",
            env!("CARGO_PKG_VERSION")
        )));
    }
    Ok(())
}

#[test]
fn a_bad_spec_is_refused_with_its_cause() -> Result<()> {
    for (spec, cause) in [
        (String::new(), "no pod or workload"),
        (
            "kind: Service\n---\nkind: Secret\n".into(),
            "only Secret, Service",
        ),
        ("password: hunter2\nspec: [\n".into(), "line"),
        (
            "{{- if .Values.on }}\nkind: Pod\n{{- end }}\n".into(),
            "helm template",
        ),
        ("\0\u{1}\u{2}".into(), "UTF-8"),
        ("a: 1\nb:\u{a0}2\nc: 3\n".into(), "no-break"),
        ("#".repeat(9 << 20), "8 MiB"),
        ("[".repeat(100_000), "not valid YAML"),
        (
            pod("resources: {limits: {cpu: '0,5'}}"),
            "container app: limits.cpu is 0,5",
        ),
        (
            pod("livenessProbe: {httpget: {port: 80}}"),
            "livenessProbe: it has no httpGet",
        ),
        (pod("startupProbe: {grpc: {port: 70000}}"), "port is 70000"),
        (
            pod("startupProbe: {grpc: {port: 1}, timeoutSeconds: 3s}"),
            "timeoutSeconds is 3s",
        ),
    ] {
        let finished = with_spec(spec)?;
        finished.exits(1)?.says(&["pod.yaml"])?.says(&[cause])?;
        ensure!(
            finished.stdout.is_empty() && !finished.stderr.contains("hunter2"),
            "{finished}"
        );
    }
    Ok(())
}

#[test]
fn a_missing_file_stops_tracing_before_it_starts() -> Result<()> {
    for flag in ["--pod-spec", "--kubeconfig"] {
        let arguments = ["--cgroup", "no-such-pod", flag, "no-such.yaml"];
        let finished = product::run(product::command()?.args(arguments))?;
        finished.exits(1)?.says(&["no-such.yaml"])?.says(&[flag])?;
    }
    Ok(())
}
