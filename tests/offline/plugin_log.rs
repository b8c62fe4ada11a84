//! The plugin's capture is whole, whatever rotation and broken connections do to the pod's log.

use std::fs::{self, Permissions};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product;
use throttletrace_tests::report::{Note, Report};

use crate::plugin::Laptop;
use crate::{SAMPLE, report, same_findings};

/// It can only exec, and runs the command here.
const KUBECTL: &str = r#"#!/bin/sh
case "$*" in *' exec '*) ;; *) exit 1 ;; esac
while [ "$1" != throttletrace ]; do shift; done
shift
THROTTLETRACE_SPOOL=spool exec "$PRODUCT" "$@"
"#;

/// Gives some lines of the whole log.
type Part<'a> = &'a dyn Fn(Range<usize>) -> String;

/// Runs the plugin on the logs that `spoil` makes of the whole one's parts, the first first.
fn traced(can_exec: bool, spoil: fn(Part) -> Vec<String>) -> Result<Report> {
    // This also numbers the sample's records, and fills the spool as a debug pod does.
    let first = Laptop::new(|_| {})?;
    let laptop = Laptop::new(|_| {})?;
    let dir = laptop.dir.path();
    fs::create_dir(dir.join("spool"))?;
    product::run(
        first
            .command("api")
            .env("THROTTLETRACE_SPOOL", dir.join("spool")),
    )?
    .exits(0)?;
    let whole = first.capture()?;
    let lines = Vec::from_iter(whole.split_inclusive('\n'));
    let mut logs = spoil(&|part| lines[part.start..part.end.min(lines.len())].concat());
    logs.reverse();
    laptop.server.cluster().earlier_logs = logs;
    if can_exec {
        fs::write(dir.join("kubectl"), KUBECTL)?;
        fs::set_permissions(dir.join("kubectl"), Permissions::from_mode(0o755))?;
    }
    let mut command = laptop.command("api --json");
    product::run(command.env("PRODUCT", product::binary()?))?.report()
}

fn codes(report: &Report) -> Vec<&str> {
    Vec::from_iter(report.notes.iter().map(|note| note.code.as_str()))
}

fn is_whole(found: &Report) -> Result<()> {
    let laptop = Laptop::new(|_| {})?;
    let expected = laptop.run("api --json")?.report()?;
    ensure_eq!(found.probes.len(), report(SAMPLE)?.probes.len());
    ensure_eq!(codes(found), codes(&expected));
    same_findings(found, &expected)
}

const END: usize = usize::MAX;

#[test]
fn a_broken_stream_is_opened_again() -> Result<()> {
    is_whole(&traced(false, |part| {
        vec![part(0..20) + r#"{"type":"win"#, part(0..30), part(25..END)]
    })?)
}

#[test]
fn what_rotation_took_comes_from_the_spool() -> Result<()> {
    is_whole(&traced(true, |part| {
        vec![
            part(5..15) + r#"{"type":"win"# + &part(20..30),
            part(50..END),
        ]
    })?)
}

#[test]
fn a_gap_that_cannot_be_filled_is_noted() -> Result<()> {
    let (whole, gapped) = (
        traced(false, |part| vec![part(0..END)])?,
        traced(false, |part| vec![part(0..20) + &part(30..END)])?,
    );
    let is_news = |note: &&Note| !codes(&whole).contains(&note.code.as_str());
    let mut news = gapped.notes.iter().filter(is_news);
    ensure!(
        news.any(|it| it.text.contains("missing")),
        "{:#?}",
        gapped.notes
    );
    Ok(())
}
