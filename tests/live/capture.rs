//! Writing a capture when things go wrong.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{io, mem};

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Cgroup, Sandbox};
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Running, Signal};
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::prober::{Client, Prober};
use throttletrace_tests::workload::server::{Config, Server};

pub fn tests() -> Vec<Trial> {
    tests![
        dash_means_stdout,
        existing_file_needs_force,
        full_disk_still_gives_the_report,
        kill_9_leaves_a_cut_capture_and_nothing_loaded,
    ]
}

fn trace_briefly(cgroup: &Cgroup, capture: impl AsRef<Path>) -> Result<Command> {
    let mut command = product::trace([cgroup.path()])?;
    command
        .args(["--duration", "1s", "--capture"])
        .arg(capture.as_ref());
    Ok(command)
}

fn dash_means_stdout() -> Result<()> {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let finished = product::run(trace_briefly(&sandbox, "-")?.current_dir(&dir))?;
    ensure_eq!(fs::read_dir(&dir)?.count(), 0, "files made");
    for line in finished.exits(0)?.stdout.lines() {
        let record = serde_json::from_str::<serde_json::Value>(line);
        ensure!(
            record.is_ok_and(|record| record.is_object()),
            "not a record: {line}"
        );
    }
    let capture = dir.path().join("capture.jsonl");
    fs::write(&capture, &finished.stdout)?;
    let report = product::run(product::replay(capture)?.arg("--json"))?.live_report()?;
    report.cgroup(&sandbox.path()).map(drop)
}

fn existing_file_needs_force() -> Result<()> {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let capture = dir.path().join("capture.jsonl");
    // Longer than the new capture, to show up a missing truncation.
    let earlier = "an earlier incident\n".repeat(10_000);
    fs::write(&capture, &earlier)?;
    fs::set_permissions(&capture, Permissions::from_mode(0o644))?;

    let refused = product::run(&mut trace_briefly(&sandbox, &capture)?)?;
    refused
        .exits(1)?
        .says(&["capture.jsonl"])?
        .says(&["--force"])?;
    ensure!(
        fs::read_to_string(&capture)? == earlier,
        "the file was changed"
    );

    product::run(trace_briefly(&sandbox, &capture)?.arg("--force"))?.exits(0)?;
    ensure!(
        !fs::read_to_string(&capture)?.contains("earlier"),
        "old content is left"
    );
    ensure_eq!(
        format!("{:o}", fs::metadata(&capture)?.permissions().mode() & 0o777),
        "600"
    );
    product::run(product::replay(capture)?.arg("--json"))?
        .live_report()
        .map(drop)
}

fn full_disk_still_gives_the_report() -> Result<()> {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let full = full_device(dir.path());
    let before = fs::metadata(&full)?.permissions();
    let finished = product::run(trace_briefly(&sandbox, &full)?.arg("--force"))?;
    finished
        .exits(1)?
        .says(&["no space"])?
        .says(&[&full.to_string_lossy()])?;
    finished.prints(&["no probe"])?;
    let after = fs::metadata(&full)?;
    ensure!(
        after.file_type().is_char_device(),
        "the device was replaced"
    );
    ensure_eq!(after.permissions(), before);
    Ok(())
}

/// A private copy of `/dev/full` where that works, so that a faulty `--force` cannot harm the real one.
fn full_device(dir: &Path) -> PathBuf {
    let copy = dir.join("full");
    let made = mknodat(
        CWD,
        &copy,
        FileType::CharacterDevice,
        Mode::from(0o644),
        makedev(1, 7),
    );
    if made.is_ok() && File::open(&copy).is_ok() {
        copy
    } else {
        "/dev/full".into()
    }
}

fn kill_9_leaves_a_cut_capture_and_nothing_loaded() -> Result<()> {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let (cgroup, capture) = (sandbox.child("app")?, dir.path().join("capture.jsonl"));
    let server = Server::start(&cgroup, Config::default())?;
    let mut kubelet = Prober::start(&sandbox.child("kubelet")?)?;
    let tracer = Running::tracing(
        product::trace([cgroup.path()])?
            .arg("--capture")
            .arg(&capture),
    )?;
    let programs = tracer.fdinfo("prog_id")?;
    ensure!(!programs.is_empty(), "it traces with no BPF program");
    for &id in &programs {
        ensure!(is_loaded(id)?, "program {id} is open but not loaded");
    }

    for (path, outcome) in [
        ("/healthz", Outcome::Ok),
        ("/status/500", Outcome::BadStatus),
    ] {
        kubelet.expect(Client::Kubelet, server.address, path, outcome)?;
    }
    wait_until("the probes reach the capture", || {
        let text = fs::read_to_string(&capture)?;
        Ok(text
            .split_once("/status/500")
            .is_some_and(|(_, rest)| rest.matches('\n').count() > 5))
    })?;
    tracer.signal(Signal::KILL)?;

    let report = product::run(product::replay(&capture)?.arg("--json"))?.report()?;
    ensure!(
        report.cut,
        "the report does not say that the capture is cut"
    );
    ensure_eq!((report.summary.probes, report.summary.failed), (2, 1));
    product::run(&mut product::replay(&capture)?)?
        .exits(0)?
        .prints(&[" cut"])?;
    // The kernel frees a program only after a grace period.
    for id in programs {
        wait_until(&format!("program {id} is unloaded"), || Ok(!is_loaded(id)?))?;
    }
    Ok(())
}

#[expect(
    unsafe_code,
    reason = "only bpf(2) can list programs, and rustix does not wrap it"
)]
fn is_loaded(id: u64) -> Result<bool> {
    const BPF_PROG_GET_NEXT_ID: libc::c_long = 11;
    let id = u32::try_from(id)?;
    // `start_id`, `next_id` and `open_flags` of `union bpf_attr`.
    let mut attr = [id - 1, 0, 0];
    let size = mem::size_of_val(&attr);
    // SAFETY: the kernel reads and writes only within the `size` bytes of `attr`.
    if unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_GET_NEXT_ID, attr.as_mut_ptr(), size) } == 0 {
        return Ok(attr[1] == id);
    }
    match io::Error::last_os_error() {
        error if error.kind() == io::ErrorKind::NotFound => Ok(false),
        error => Err(error.into()),
    }
}
