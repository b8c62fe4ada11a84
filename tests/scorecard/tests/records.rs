//! Replays the raw records of live scenarios through reduce and analysis. Needs no root.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::read::GzDecoder;
use throttletrace_core::{analysis::Analysis, capture::Flaws, reduce::tape, render};
use throttletrace_scorecard::score::Scored;

fn sample(name: &str, extension: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("records");
    folder.join(name).with_extension(extension)
}

fn replay(name: &str) -> Result<Scored> {
    let records = GzDecoder::new(File::open(sample(name, "records.gz"))?);
    let mut analysis = Analysis::default();
    for event in tape::replay(BufReader::new(records))? {
        analysis.push(event);
    }
    let report = render::json::report(&analysis.finish(&Flaws::default()))?;
    Scored::from_json(&fs::read_to_string(sample(name, "json"))?, &report)
}

/// Each scenario's probes must all be certain and right, suspected and right, or left open.
fn check(names: &[&str], expected: [u32; 3]) -> Result<()> {
    for name in names {
        let Scored {
            score, shortfalls, ..
        } = replay(name)?;
        let found = [
            score.right_measured,
            score.right_suspected,
            score.cannot_tell,
        ];
        assert_eq!(
            (found, score.wrong()),
            (expected, 0),
            "{name}: {shortfalls:#?}"
        );
        assert_eq!(score.waits_named, score.waits, "{name}: {shortfalls:#?}");
        assert_eq!(
            score.intervals_right, score.intervals,
            "{name}: {shortfalls:#?}"
        );
    }
    Ok(())
}

#[test]
fn a_goroutine_is_followed_on_a_busy_server() -> Result<()> {
    check(&["go-busy-sleep", "go-busy-swamped"], [3, 0, 0])
}

#[test]
fn an_upstream_is_found_under_a_busy_event_loop() -> Result<()> {
    check(&["node-busy-slow-database"], [3, 0, 0])
}

#[test]
fn a_sleep_counts_to_its_timer_though_the_kill_comes_first() -> Result<()> {
    check(&["field-rust-killed"], [3, 0, 0])
}

#[test]
fn a_wait_behind_other_requests_is_theirs() -> Result<()> {
    check(
        &["python-single-backed-up", "gunicorn-workers-in-query"],
        [3, 0, 0],
    )
}

#[test]
fn overtaking_or_one_long_job_ahead_makes_a_suspicion() -> Result<()> {
    check(&["node-busy-sleep", "node-loop-held"], [0, 3, 0])
}

#[test]
fn a_handler_that_gives_up_or_polls_is_left_open() -> Result<()> {
    check(&["field-go-gives-up-slow", "field-polled-lock"], [0, 0, 3])
}
