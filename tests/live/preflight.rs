//! `check`, and the errors for a machine or a user that cannot trace.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use anyhow::{Result, bail, ensure};
use libtest_mimic::Trial;
use tempfile::TempDir;
use throttletrace_tests::Unsupported;
use throttletrace_tests::cgroup::Sandbox;
use throttletrace_tests::product;

pub fn tests() -> Vec<Trial> {
    if std::env::var_os("THROTTLETRACE_REMEDY").is_some() {
        return tests![it_refuses_and_gives_the_remedy];
    }
    tests![
        check_passes_and_names_what_it_tested,
        unprivileged_user_is_told_the_remedy,
        refused_function_hooks_give_a_clear_error,
    ]
}

fn it_refuses_and_gives_the_remedy() -> Result<()> {
    let (remedy, sandbox) = (std::env::var("THROTTLETRACE_REMEDY")?, Sandbox::new()?);
    product::run(product::command()?.arg("check"))?
        .exits(1)?
        .prints(&[&remedy])?;
    let finished = product::run(product::trace([sandbox.path()])?.arg("--duration=1s"))?;
    finished.exits(1)?.says(&[&remedy])?;
    ensure!(finished.stderr.lines().count() <= 4, "{finished}");
    Ok(())
}

fn check_passes_and_names_what_it_tested() -> Result<()> {
    let finished = product::run(product::command()?.arg("check"))?;
    finished.exits(0)?.is_plain_text()?;
    for subject in [
        "privileges",
        "BTF",
        "lockdown",
        "cgroup",
        "sched_switch",
        "accept",
    ] {
        finished.prints(&[subject])?;
    }
    Ok(())
}

fn unprivileged_user_is_told_the_remedy() -> Result<()> {
    const NOBODY: u32 = 65534;
    const REMEDIES: &[&str] = &["sudo", "CAP_BPF"];
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    // The build directory may be closed to other users.
    let binary = dir.path().join("throttletrace");
    fs::copy(product::binary()?, &binary)?;
    for path in [dir.path(), &binary] {
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    let run = |arguments: &[&str]| {
        product::run(
            product::piped(&binary)
                .args(arguments)
                .uid(NOBODY)
                .gid(NOBODY)
                .current_dir("/"),
        )
    };
    run(&["--cgroup", &sandbox.path(), "--duration", "1s"])?
        .exits(1)?
        .says(REMEDIES)?;
    run(&["demo"])?.exits(1)?.says(REMEDIES)?;
    run(&["check"])?.exits(1)?.prints(REMEDIES)?;

    let capture = dir.path().join("capture.jsonl");
    fs::write(&capture, include_bytes!("../captures/format-1.jsonl"))?;
    fs::set_permissions(&capture, Permissions::from_mode(0o644))?;
    let report = run(&["report", "--json", &capture.to_string_lossy()])?.report()?;
    ensure!(!report.probes.is_empty(), "an empty report");
    Ok(())
}

fn refused_function_hooks_give_a_clear_error() -> Result<()> {
    let allowed = || Unsupported("this kernel allows function hooks".into());
    if product::hook_set() == "functions" {
        bail!(allowed());
    }
    let sandbox = Sandbox::new()?;
    let mut command = product::command()?;
    command.args([
        "--hooks",
        "functions",
        "--duration",
        "1s",
        "--cgroup",
        &sandbox.path(),
    ]);
    let finished = product::run(&mut command)?;
    if finished.status.success() {
        bail!(allowed());
    }
    finished.exits(1)?.says(&["leave out --hooks"])?;
    let dump = product::mentions(
        &finished.stderr,
        &["verifier output", "insns", "R1=", "stack depth"],
    );
    ensure!(!dump && finished.stderr.lines().count() <= 12, "{finished}");
    ensure!(finished.stdout.is_empty(), "{finished}");
    Ok(())
}
