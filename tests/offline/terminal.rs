//! Where the report goes: a terminal, a pipe, a pipe that has closed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use throttletrace_tests::product::{self, Running, mentions};

use crate::{SAMPLE, capture_path, replay};

fn replay_sample() -> Result<Command> {
    product::replay(capture_path("format-1.jsonl"))
}

/// What a terminal receives when it is the command's stdout.
fn on_a_terminal(mut command: Command) -> Result<String> {
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    grantpt(&terminal)?;
    unlockpt(&terminal)?;
    let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
    let device = rustix::fs::open(ptsname(&terminal, Vec::new())?, flags, Mode::empty())?;
    let running = Running::spawn(command.env("TERM", "xterm-256color").stdout(device))?;
    drop(command);
    let mut screen = Vec::new();
    // A terminal that nobody holds open any more ends with an error.
    let _ = File::from(terminal).read_to_end(&mut screen);
    running.wait()?.exits(0)?;
    Ok(String::from_utf8(screen)?)
}

#[test]
fn no_color_is_honoured_on_a_terminal() -> Result<()> {
    let mut coloured = replay_sample()?;
    coloured.env_remove("NO_COLOR");
    ensure!(
        on_a_terminal(coloured)?.contains('\x1b'),
        "no colour to turn off"
    );
    let plain = on_a_terminal(replay_sample()?)?;
    ensure!(
        mentions(&plain, &["throttling"]) && !plain.contains('\x1b'),
        "{plain:?}"
    );
    Ok(())
}

#[test]
fn a_pipe_gets_no_colour() -> Result<()> {
    let finished = product::run(replay_sample()?.env_remove("NO_COLOR"))?;
    finished
        .exits(0)?
        .prints(&["throttling"])?
        .is_plain_text()
        .map(drop)
}

#[test]
fn names_from_workloads_stay_text() -> Result<()> {
    let capture = SAMPLE
        .replace("/cpu/", r"/\u001b[2J\u009b1m\r\u202e/")
        .replace("\"shop\"", r#""\u001b]0;title\u0007""#);
    ensure!(
        capture.contains("title") && capture.contains("[2J"),
        "nothing was replaced"
    );
    let finished = replay(capture, &[])?;
    finished.exits(0)?.is_plain_text()?;
    let acts = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    ensure!(!finished.stdout.contains(acts), "{:?}", finished.stdout);
    Ok(())
}

#[test]
fn json_has_them_as_escapes_and_reads_the_same() -> Result<()> {
    let name = "a\u{1b}\u{7f}\u{9b}\u{2028}\u{202e}é";
    let capture = (SAMPLE.replace("\"shop\"", &json!(name).to_string()))
        .replace("\"app\"", &json!(name).to_string());
    let file = NamedTempFile::new()?;
    fs::write(&file, capture)?;
    let path = file.path().to_string_lossy();
    for (arguments, field) in [
        (&["report", &path][..], "/cgroups/0/namespace"),
        (&["compare", &path, &path], "/containers/0/container"),
    ] {
        let finished = product::run(product::command()?.args(arguments).arg("--json"))?;
        let text = &finished.exits(0)?.stdout;
        ensure!(!text.contains(|c| name.contains(c) && !"aé".contains(c)));
        let json: Value = serde_json::from_str(text)?;
        let found = json.pointer(field).and_then(Value::as_str);
        ensure!(found.is_some_and(|it| it.starts_with(name)), "{found:?}");
    }
    Ok(())
}

#[test]
fn closed_stdout_ends_quietly() -> Result<()> {
    for arguments in [&[][..], &["--json"]] {
        let (_, writer) = io::pipe()?;
        let finished = product::run(replay_sample()?.args(arguments).stdout(writer))?;
        ensure!(finished.exits(0)?.stderr.is_empty(), "{finished}");
    }
    Ok(())
}

#[test]
fn full_stdout_is_an_error() -> Result<()> {
    let full = File::options().write(true).open("/dev/full")?;
    product::run(replay_sample()?.stdout(full))?
        .exits(1)?
        .says(&["no space"])?;
    Ok(())
}
