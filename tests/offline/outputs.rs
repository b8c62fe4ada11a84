//! No output takes the place of an input, and none is left half written.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product;

use crate::SAMPLE;

const SPEC: &str = "spec: {containers: [{name: app}]}\n";

fn folder() -> Result<TempDir> {
    let dir = TempDir::new()?;
    fs::write(dir.path().join("capture"), SAMPLE)?;
    fs::write(dir.path().join("input"), SPEC)?;
    symlink("input", dir.path().join("link"))?;
    symlink(product::binary()?, dir.path().join("throttletrace"))?;
    symlink(product::binary()?, dir.path().join("kubectl-throttletrace"))?;
    Ok(dir)
}

#[test]
fn not_even_force_overwrites_an_input() -> Result<()> {
    let dir = folder()?;
    let input = dir.path().join("input");
    for line in [
        "throttletrace report capture --pod-spec input --patch input",
        "throttletrace report capture --pod-spec link --html ./input",
        "throttletrace report capture --pod-spec - --patch input",
        "throttletrace report - --html input",
        "throttletrace --cgroup no-such-pod --pod-spec input --capture link",
        "throttletrace --cgroup no-such-pod --btf input --html input",
        "throttletrace --cgroup no-such-pod --kubeconfig input --patch input",
        "kubectl-throttletrace no-such-pod --kubeconfig input --capture input",
        "kubectl-throttletrace try no-such-pod --kubeconfig input --html input",
        "throttletrace try --cgroup no-such-pod --pod-spec input --patch input",
    ] {
        let words = Vec::from_iter(line.split(' '));
        let mut command = product::piped(dir.path().join(words[0]));
        command
            .args(&words[1..])
            .arg("--force")
            .stdin(File::open(&input)?);
        let finished = product::run(command.current_dir(&dir))?;
        finished.exits(1)?.says(&["would overwrite"])?;
        ensure_eq!(fs::read_to_string(&input)?, SPEC, "{line}");
    }
    Ok(())
}

/// A limit on file size fails a write halfway, as a full disk does.
#[test]
fn a_full_disk_leaves_the_old_page_or_none() -> Result<()> {
    let dir = folder()?;
    let page = dir.path().join("page");
    let script =
        "trap '' XFSZ; ulimit -f 4; exec ./throttletrace report capture --html page --force";
    let run = || product::run(product::piped("sh").args(["-c", script]).current_dir(&dir));
    run()?.exits(1)?.says(&["cannot write page"])?;
    ensure!(!page.exists());
    fs::write(&page, "older")?;
    run()?.exits(1)?;
    ensure_eq!(fs::read_to_string(&page)?, "older");
    Ok(())
}

#[test]
fn nothing_is_left_of_a_longer_or_a_shorter_file() -> Result<()> {
    let dir = folder()?;
    let patch = dir.path().join("patch");
    let mut written = Vec::new();
    for old_len in [0, 10, 100_000] {
        fs::write(&patch, "x".repeat(old_len))?;
        let mut command = product::replay("capture")?;
        product::run(
            command
                .args(["--force", "--patch", "patch"])
                .current_dir(&dir),
        )?
        .exits(0)?;
        written.push(serde_json::from_slice::<serde_json::Value>(&fs::read(
            &patch,
        )?)?);
    }
    ensure!(
        written
            .iter()
            .all(|it| it["spec"].is_object() && *it == written[0])
    );
    Ok(())
}
