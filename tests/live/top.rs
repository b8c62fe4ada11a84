//! `top`, piped and on a terminal.

use std::fs;

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use rustix::termios::{LocalModes, tcgetattr};
use serde_json::Value;
use tempfile::TempDir;
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{Running, Signal};
use throttletrace_tests::report::Outcome;
use throttletrace_tests::terminal::Terminal;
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
    let mut terminal = Terminal::open()?;
    let mut top = terminal.host(&site.command("top")?)?;
    let running = Running::tracing(top.args(["--interval", "200ms"]))?;

    terminal.shows(&pod)?;
    subject.expect(Client::Kubelet, "/status/503", Outcome::BadStatus)?;
    terminal.shows("app_error")?;
    terminal.press("\r")?;
    terminal.shows("/status/503")?;
    terminal.press("q")?;
    terminal.shows("\x1b[?1049l")?;
    running.wait()?.exits(0)?;
    ensure!(
        tcgetattr(&terminal.device)?
            .local_modes
            .contains(LocalModes::ECHO | LocalModes::ICANON)
    );
    Ok(())
}
