//! `top`, piped and on a terminal.

use std::fs::{self, File};
use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use serde_json::Value;
use tempfile::TempDir;
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{Running, Signal};
use throttletrace_tests::report::Outcome;
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::Client;

use crate::flight::Site;
use crate::subject::{LIMIT, SLEEPING};

pub fn tests() -> Vec<Trial> {
    tests![
        it_ranks_by_harm_and_writes_nothing,
        a_terminal_shows_probes_and_is_given_back
    ]
}

fn it_ranks_by_harm_and_writes_nothing() -> Result<()> {
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let (_idle, idle) = site.serve("a-idle")?;
    let (throttled, stalled) = site.serve("b-stalled")?;
    let (mut slow, close) = site.serve("c-close")?;
    let start =
        |flags: &[&str]| Running::tracing(site.command("top")?.args(flags).current_dir(&dir));
    let (json, plain) = (start(&["--json", "--interval", "200ms"])?, start(&[])?);
    let (mut late, failing) = site.serve("d-failing")?;
    throttled.cgroup.set_limit(LIMIT)?;
    let _burner = Burner::start(&throttled.cgroup, Load::Busy { threads: 1 })?;
    slow.expect_within("/sleep/600", 1000)?;
    late.expect(Client::Kubelet, SLEEPING, Outcome::Timeout)?;
    wait_until("the lines have a cause", || {
        Ok(plain.stdout().contains("blocked"))
    })?;
    wait_until("the JSON has a cause", || {
        Ok(json.stdout().contains(r#""cause":"blocked""#))
    })?;

    let json = json.signal(Signal::TERM)?;
    let last: Value =
        serde_json::from_str(json.exits(0)?.stdout.lines().last().context("no line")?)?;
    let rows = last["containers"].as_array().context("no rows")?;
    let pods = Vec::from_iter(rows.iter().filter_map(|row| row["pod"].as_str()));
    ensure_eq!(pods, [&failing, &close, &stalled, &idle]);
    ensure_eq!(rows[0]["recent_probes"][0]["path"], SLEEPING);
    plain
        .signal(Signal::INT)?
        .exits(0)?
        .is_plain_text()?
        .prints(&[&format!("shop/{failing}/app 1 of 1")])?;
    ensure_eq!(fs::read_dir(&dir)?.count(), 0);
    Ok(())
}

fn a_terminal_shows_probes_and_is_given_back() -> Result<()> {
    let site = Site::new()?;
    let (mut subject, pod) = site.serve("api")?;
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    grantpt(&terminal)?;
    unlockpt(&terminal)?;
    let (ws_row, ws_col, ws_xpixel, ws_ypixel) = (24, 100, 0, 0);
    tcsetwinsize(
        &terminal,
        Winsize {
            ws_row,
            ws_col,
            ws_xpixel,
            ws_ypixel,
        },
    )?;
    rustix::fs::fcntl_setfl(&terminal, OFlags::NONBLOCK)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let device = rustix::fs::open(ptsname(&terminal, Vec::new())?, flags, Mode::empty())?;
    // With no controlling terminal, it cannot pick up the size of the one that runs the tests.
    let top = site.command("top")?;
    let mut command = throttletrace_tests::product::piped("setsid");
    command
        .arg(top.get_program())
        .args(top.get_args())
        .args(["--interval", "200ms"]);
    let running = Running::tracing(
        command
            .stdin(device.try_clone()?)
            .stdout(device.try_clone()?),
    )?;

    let (terminal, mut screen) = (File::from(terminal), Vec::new());
    let mut shows = |text: &str| {
        wait_until(&format!("it shows {text:?}"), || {
            // It ends with an error once there is no more for now.
            let _ = (&terminal).read_to_end(&mut screen);
            Ok(String::from_utf8_lossy(&screen).contains(text))
        })
    };
    shows(&pod)?;
    subject.expect(Client::Kubelet, "/status/503", Outcome::BadStatus)?;
    shows("app_error")?;
    (&terminal).write_all(b"\r")?;
    shows("/status/503")?;
    (&terminal).write_all(b"q")?;
    shows("\x1b[?1049l")?;
    running.wait()?.exits(0)?;
    ensure!(
        tcgetattr(&device)?
            .local_modes
            .contains(LocalModes::ECHO | LocalModes::ICANON)
    );
    Ok(())
}
