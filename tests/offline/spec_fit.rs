//! Which workload of a `--pod-spec` file is taken for a pod's, and what is said if they differ.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Finished};

use crate::{note, unpacked};

const REPLICA: &str = "web-7d9c8b6f54-x2k9z";

/// The example's pod ran at 100m, and its probe timed out after 1 s. Here it has no spec.
fn capture(pod: &str) -> Result<String> {
    let text = unpacked("cluster-example-plugin-6.12.jsonl.gz")?.replace("restart-loop", pod);
    let lines = text.split_inclusive('\n');
    Ok(lines
        .filter(|it| !it.starts_with(r#"{"type":"spec""#))
        .collect())
}

fn app() -> Value {
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 5, "initialDelaySeconds": 5});
    json!({"name": "app", "resources": {"limits": {"cpu": "100m"}}, "livenessProbe": probe})
}

fn workload(kind: &str, name: &str, container: Value) -> Value {
    let spec = json!({"template": {"spec": {"containers": [container]}}});
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

struct Run {
    finished: Finished,
    /// What the patch has for the container.
    patched: Value,
}

impl Run {
    fn of(capture: &str, file: &[Value]) -> Result<Self> {
        let dir = TempDir::new()?;
        fs::write(dir.path().join("in"), capture)?;
        fs::write(dir.path().join("spec"), json!(file).to_string())?;
        let arguments = ["--json", "--pod-spec", "spec", "--patch", "patch"];
        let finished = product::run(product::replay("in")?.args(arguments).current_dir(&dir))?;
        finished.exits(0)?;
        let patch: Value = serde_json::from_slice(&fs::read(dir.path().join("patch"))?)?;
        let patched = patch["spec"]["template"]["spec"]["containers"][0].clone();
        Ok(Self { finished, patched })
    }

    fn notes(&self, code: &str, phrase: &str) -> Result<&Self> {
        let report = self.finished.report()?;
        let text =
            note(&report, code).with_context(|| format!("no {code}: {:#?}", report.notes))?;
        ensure!(text.contains(phrase), "{text}");
        Ok(self)
    }

    fn patches(&self, what: &str) -> Result<&Self> {
        self.finished.says(&[&format!("kubectl patch {what} ")])?;
        Ok(self)
    }
}

#[test]
fn the_pods_name_says_which_kind_made_it() -> Result<()> {
    let file = ["Deployment", "Job", "StatefulSet"].map(|kind| workload(kind, "web", app()));
    for (pod, kind) in [
        (REPLICA, "deployment web"),
        ("web-x2k9z", "--local -f JOB.yaml"),
        ("web-0", "statefulset web"),
    ] {
        let run = Run::of(&capture(pod)?, &file)?;
        let notes = run.patches(kind)?.finished.report()?.notes;
        ensure!(
            notes.iter().all(|it| !it.code.starts_with("spec_")),
            "{notes:#?}"
        );
    }
    Ok(())
}

#[test]
fn a_tie_is_named_and_only_having_probes_breaks_it() -> Result<()> {
    let (capture, deployment) = (capture("web")?, workload("Deployment", "web", app()));
    let file = [
        deployment.clone(),
        workload("Job", "web", json!({"name": "app"})),
    ];
    Run::of(&capture, &file)?
        .patches("deployment web")?
        .notes("spec_ambiguous", "Deployment web and Job web")?;
    let file = [deployment, workload("Job", "web", app())];
    Run::of(&capture, &file)?
        .patches("deployment NAME")?
        .notes("spec_ambiguous", "None was used")?;
    Ok(())
}

#[test]
fn a_prefix_is_no_match_and_the_note_has_both_names() -> Result<()> {
    for pod in ["web-loop", "web-admin-7d9c8b6f54-x2k9z"] {
        let run = Run::of(&capture(pod)?, &[workload("Deployment", "web", app())])?;
        let names = format!("It has Deployment web, and the trace has default/{pod}.");
        run.patches("deployment NAME")?
            .notes("spec_unused", &names)?;
        run.finished.says(&[&names])?;
    }
    Ok(())
}

#[test]
fn a_replica_set_passes_the_patch_on_to_its_deployment() -> Result<()> {
    let mut set = workload("ReplicaSet", "web-7d9c8b6f54", app());
    set["metadata"]["ownerReferences"] =
        json!([{"kind": "Deployment", "name": "web", "controller": true}]);
    Run::of(
        &capture(REPLICA)?,
        &[workload("Deployment", "web", app()), set],
    )?
    .patches("deployment web")?;
    Ok(())
}

fn with(capture: &str, change: impl Fn(&mut Value)) -> Result<Run> {
    let mut container = app();
    change(&mut container);
    Run::of(capture, &[workload("Deployment", "web", container)])
}

#[test]
fn a_limit_that_differs_is_noted_and_never_lowered() -> Result<()> {
    let capture = capture(REPLICA)?;
    let limited = |cpu: &str| with(&capture, |it| it["resources"]["limits"]["cpu"] = json!(cpu));
    let higher = limited("8")?;
    higher.notes(
        "spec_differs",
        "a limit of 8000m, but it ran with a limit of 100m",
    )?;
    ensure_eq!(higher.patched["resources"], Value::Null);
    higher.finished.says(&["already has"])?;
    let a_little_higher = limited("110m")?;
    a_little_higher.notes("spec_differs", "110m")?;
    ensure!(a_little_higher.patched["resources"]["limits"]["cpu"].is_string());
    Ok(())
}

#[test]
fn a_probe_that_differs_is_noted() -> Result<()> {
    let capture = capture(REPLICA)?;
    let patient = with(&capture, |it| {
        it["livenessProbe"]["timeoutSeconds"] = json!(30)
    })?;
    patient.notes(
        "spec_differs",
        "a timeout of 30 s, but the prober gave up after 1",
    )?;
    ensure_eq!(patient.patched["livenessProbe"], Value::Null);
    ensure!(
        !patient.finished.stderr.contains("role is not known"),
        "{}",
        patient.finished
    );
    with(&capture, |it| {
        it["livenessProbe"]["httpGet"]["path"] = json!("/live")
    })?
    .notes("spec_differs", "no probe GET /healthz")?;
    Ok(())
}

#[test]
fn the_api_servers_spec_is_compared_too() -> Result<()> {
    let capture = unpacked("cluster-example-plugin-6.12.jsonl.gz")?.replace("restart-loop", "web");
    with(&capture, |it| {
        it["livenessProbe"]["failureThreshold"] = json!(9)
    })?
    .notes("spec_differs", "failureThreshold is 9 in the file, but 3")?
    .notes(
        "spec_differs",
        "Deployment web, but the API server says Pod web",
    )?;
    Ok(())
}

#[test]
fn a_file_given_now_replaces_the_one_in_the_capture() -> Result<()> {
    let capture = unpacked("cluster-example-plugin-6.12.jsonl.gz")?
        .replace("restart-loop", "web")
        .replace(r#""source":"api""#, r#""source":"file""#);
    with(&capture, |_| {})?.patches("deployment web")?;
    Ok(())
}
