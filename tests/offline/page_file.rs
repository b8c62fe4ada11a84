//! The file that `--html` writes. tests/page checks what is in it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use anyhow::{Result, ensure};
use tempfile::TempDir;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Finished};

use crate::{SAMPLE, replay};

fn folder() -> Result<TempDir> {
    let dir = TempDir::new()?;
    fs::write(dir.path().join("capture"), SAMPLE)?;
    Ok(dir)
}

fn run(dir: &TempDir, arguments: &str) -> Result<Finished> {
    let mut command = product::replay("capture")?;
    product::run(command.args(arguments.split(' ')).current_dir(dir))
}

#[test]
fn it_is_private_and_the_report_is_printed_as_without_it() -> Result<()> {
    let dir = folder()?;
    let finished = run(&dir, "--html page")?;
    finished.exits(0)?.says(&["Wrote page"])?;
    ensure_eq!(finished.stdout, replay(SAMPLE, &[])?.stdout);
    let mode = fs::metadata(dir.path().join("page"))?.permissions().mode();
    ensure_eq!(mode & 0o777, 0o600);
    Ok(())
}

#[test]
fn only_force_overwrites_and_never_the_capture() -> Result<()> {
    let dir = folder()?;
    let read = |name| fs::read_to_string(dir.path().join(name));
    fs::write(dir.path().join("page"), "mine")?;
    run(&dir, "--html page")?.exits(1)?.says(&["--force"])?;
    ensure_eq!(read("page")?, "mine");
    run(&dir, "--html page --force")?.exits(0)?;
    ensure!(read("page")?.starts_with("<!DOCTYPE html>"));

    symlink("capture", dir.path().join("link"))?;
    fs::hard_link(dir.path().join("capture"), dir.path().join("twin"))?;
    for name in ["capture", "./capture", "link", "twin"] {
        let finished = run(&dir, &format!("--force --html {name}"))?;
        finished.exits(1)?.says(&["would overwrite the capture"])?;
    }
    ensure_eq!(read("capture")?, SAMPLE);
    Ok(())
}

#[test]
fn a_bad_path_is_refused_before_any_work() -> Result<()> {
    let dir = folder()?;
    let cases = [
        ("-", "standard output"),
        (".", "folder"),
        ("no/page", "cannot write"),
    ];
    for (path, why) in cases {
        let finished = run(&dir, &format!("--html {path}"))?;
        ensure_eq!(finished.exits(1)?.says(&[why])?.stdout, "");
    }
    Ok(())
}

#[test]
fn a_full_disk_is_an_error_and_the_report_is_still_printed() -> Result<()> {
    let finished = run(&folder()?, "--html /dev/full")?;
    finished.exits(1)?.says(&["no space"])?;
    finished.prints(&["throttling"]).map(drop)
}

#[test]
fn a_bad_capture_leaves_no_file() -> Result<()> {
    let dir = folder()?;
    fs::write(dir.path().join("capture"), "nonsense")?;
    run(&dir, "--html page")?.exits(1)?;
    ensure!(!dir.path().join("page").exists());
    Ok(())
}
