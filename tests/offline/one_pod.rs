//! `report FILE --pod NAME`

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use throttletrace_tests::ensure_eq;

use crate::{replay, report, unpacked};

const FOUR_PODS: &str = "kubelet-6.12.jsonl.gz";

fn items<'a>(report: &'a Value, list: &str) -> Result<&'a Vec<Value>> {
    report[list].as_array().context("no list")
}

#[test]
fn it_gives_exactly_that_pods_part_of_the_whole_report() -> Result<()> {
    let capture = unpacked(FOUR_PODS)?;
    let whole = report(&capture)?.json;
    for (given, pod) in [
        ("busy-node1", "busy-node1"),
        ("shop/sleepy", "sleepy-node1"),
        ("pod/healthy-node1", "healthy-node1"),
    ] {
        let one = replay(&capture, &["--json", "--pod", given])?
            .report()?
            .json;
        let cgroups = items(&whole, "cgroups")?.iter();
        let paths = Vec::from_iter(cgroups.filter(|it| it["pod"] == pod).map(|it| &it["path"]));
        ensure!(!paths.is_empty());
        for (list, key) in [
            ("cgroups", "path"),
            ("probes", "cgroup"),
            ("restarts", "cgroup"),
            ("advice", "cgroup"),
        ] {
            let own = items(&whole, list)?
                .iter()
                .filter(|it| paths.contains(&&it[key]));
            ensure_eq!(
                Vec::from_iter(items(&one, list)?),
                Vec::from_iter(own),
                "{list} of {pod}"
            );
        }
        ensure_eq!(one["summary"]["probes"], items(&one, "probes")?.len());
    }
    Ok(())
}

#[test]
fn an_experiment_on_another_pod_is_left_out() -> Result<()> {
    let capture = unpacked(FOUR_PODS)?;
    let whole = report(&capture)?.json;
    let mut cgroups = items(&whole, "cgroups")?.iter();
    let busy = cgroups
        .find(|it| it["pod"] == "busy-node1")
        .context("no pod")?;
    let plan = json!({
        "type": "experiment", "step": "planned", "label": "busy", "path": busy["path"],
        "millicores": 100, "up_to": 400, "phase_ns": 1,
    });
    let (records, end) = capture.trim_end().rsplit_once('\n').context("one line")?;
    let capture = format!("{records}\n{plan}\n{end}\n");
    for (pod, has_it) in [("busy", true), ("healthy", false)] {
        let one: Value =
            serde_json::from_str(&replay(&capture, &["--json", "--pod", pod])?.stdout)?;
        ensure_eq!(one["experiment"].is_object(), has_it, "{pod}");
        ensure_eq!(one["targets"], json!([pod]));
    }
    Ok(())
}

#[test]
fn the_exit_status_is_that_pods() -> Result<()> {
    let capture = unpacked(FOUR_PODS)?;
    replay(&capture, &["--pod", "busy", "--fail-on", "failure"])?.exits(3)?;
    replay(
        &capture,
        &["--pod", "healthy", "--fail-on", "failure", "--html", "page"],
    )?
    .exits(0)?;
    Ok(())
}

#[test]
fn a_name_that_fits_none_or_several_gets_the_choices() -> Result<()> {
    let capture = unpacked(FOUR_PODS)?.replace("sleepy-node1", "busy-node1-b");
    for (given, says) in [
        ("bus", "has no pod bus"),
        ("default/busy", "has no pod"),
        ("busy", "fits 2 pods"),
    ] {
        let finished = replay(&capture, &["--pod", given])?;
        finished.exits(1)?.says(&[says])?;
        finished.says(&["shop/busy-node1-b"])?;
        ensure_eq!(finished.stdout, "");
    }
    let whole_name = replay(&capture, &["--json", "--pod", "busy-node1"])?
        .report()?
        .json;
    let cgroups = items(&whole_name, "cgroups")?;
    ensure!(!cgroups.is_empty() && cgroups.iter().all(|it| it["pod"] == "busy-node1"));
    Ok(())
}
