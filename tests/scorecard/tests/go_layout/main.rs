//! What is read from a stripped Go program must be what the DWARF of its unstripped twin says.
//!
//! It builds with the scorecard's Go. Put another first on PATH to try that version.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use tempfile::TempDir;
use throttletrace_core::{event::GoUnreadable, go};
use throttletrace_scorecard::{install::output, toolchain};

const AMD64: &[(&str, &str)] = &[("GOARCH", "amd64")];
const ARM64: &[(&str, &str)] = &[("GOARCH", "arm64")];

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/go_layout")
        .join(name)
}

fn build(to: &Path, variables: &[(&str, &str)], mode: &str, linker_flags: &str) -> Result<()> {
    let mut go = toolchain::go_command()?;
    go.envs(variables.iter().copied()).args([
        "build",
        "-trimpath",
        "-buildmode",
        mode,
        "-ldflags",
        linker_flags,
        "-o",
    ]);
    output(go.arg(to).arg(source("sleeper.go"))).map(drop)
}

fn read(bytes: &[u8]) -> Result<String, GoUnreadable> {
    go::layout(Cursor::new(bytes)).map(|found| format!("{found:?}"))
}

fn agrees_with_dwarf(variables: &[(&str, &str)], mode: &str, flags: &str) -> Result<()> {
    let dir = TempDir::new()?;
    let (whole, stripped) = (dir.path().join("whole"), dir.path().join("stripped"));
    build(&whole, variables, mode, flags)?;
    build(&stripped, variables, mode, &format!("-s -w {flags}"))?;
    let mut dwarf = toolchain::go_command()?;
    dwarf
        .args(["run", "-trimpath"])
        .arg(source("dwarf.go"))
        .arg(whole);
    let truth: HashMap<String, i64> = serde_json::from_str(&output(&mut dwarf)?)?;

    let layout = go::layout(File::open(stripped)?).map_err(|why| anyhow!("{why:?}"))?;
    let facts = [
        ("g.atomicstatus", layout.g_status),
        ("g.waitreason", layout.g_reason),
        ("g.goid", layout.g_id),
        ("g.m", layout.g_m),
        ("g.timer", layout.g_timer),
        ("m.curg", layout.m_running),
        ("m.procid", layout.m_thread),
        ("timer.when", layout.timer_when),
        ("waitReasonSleep", layout.sleep),
        ("waitReasonIOWait", layout.network),
        ("waitReasonPreempted", layout.preempted),
        // These are in no stripped program, so the BPF programs take them for granted.
        ("_Grunnable", 1),
        ("_Grunning", 2),
        ("_Gsyscall", 3),
        ("_Gwaiting", 4),
        ("_Gdead", 6),
        ("_Gcopystack", 8),
        ("_Gpreempted", 9),
        ("_Gscan", 0x1000),
    ];
    for (name, found) in facts {
        let expected = truth.get(&format!("runtime.{name}")).context(name)?;
        assert_eq!(i64::from(found), *expected, "{name}");
    }
    Ok(())
}

#[test]
fn amd64() -> Result<()> {
    agrees_with_dwarf(AMD64, "exe", "")
}

#[test]
fn arm64() -> Result<()> {
    agrees_with_dwarf(ARM64, "exe", "")
}

#[test]
fn position_independent_amd64() -> Result<()> {
    agrees_with_dwarf(AMD64, "pie", "")
}

#[test]
fn position_independent_arm64() -> Result<()> {
    agrees_with_dwarf(ARM64, "pie", "")
}

/// lld leaves each pointer 0 in the file. Rust's toolchain has a copy of it.
#[test]
fn linked_by_lld() -> Result<()> {
    let libraries = output(Command::new("rustc").args(["--print", "target-libdir"]))?;
    let flags =
        format!("-linkmode=external -extldflags '-fuse-ld=lld -B{libraries}/../bin/gcc-ld'");
    agrees_with_dwarf(&[("CGO_ENABLED", "1"), ("CC", "cc")], "pie", &flags)
}

#[test]
fn a_damaged_program_gives_the_true_layout_or_none() -> Result<()> {
    let dir = TempDir::new()?;
    let path = dir.path().join("stripped");
    build(&path, AMD64, "exe", "-s -w")?;
    let whole = fs::read(path)?;
    let truth = read(&whole).ok().context("no layout")?;

    for len in [0, 63, 4096, whole.len() / 2] {
        assert_eq!(
            read(&whole[..len]),
            Err(GoUnreadable::Format),
            "cut at {len}"
        );
    }
    let word = |at: usize| whole[at..at + 8].try_into().map(u64::from_le_bytes);
    let segments = word(0x20)? as usize;
    // Each word of the file's header, and of its segments' headers.
    for at in (0..64).chain(segments..segments + 6 * 56).step_by(8) {
        for junk in [u64::MAX, 1 << 40] {
            let mut damaged = whole.clone();
            damaged[at..at + 8].copy_from_slice(&junk.to_le_bytes());
            let found = read(&damaged).ok();
            assert!(found.is_none_or(|found| found == truth), "{junk} at {at}");
        }
    }
    Ok(())
}

#[test]
fn a_program_that_is_not_go_has_no_layout() -> Result<()> {
    let found = go::layout(File::open("/bin/sh")?);
    assert_eq!(found.err(), Some(GoUnreadable::Runtime));
    Ok(())
}
