//! Prints a report as the flags ask, and gives the exit status.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};

use super::{
    Exit,
    args::{FailOn, Output},
};
use crate::{analysis::report::Report, render};

/// A reader that has had enough, such as `head`, is no error.
pub fn print(mut out: impl Write, text: &str) -> Result<()> {
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the report"),
    }
}

pub fn report(report: &Report, flags: &Output, to_stderr: bool) -> Result<Exit> {
    if flags.json {
        print(
            std::io::stdout(),
            &(serde_json::to_string_pretty(report)? + "\n"),
        )?;
    } else if to_stderr {
        print(anstream::stderr(), &render::text(report))?;
    } else {
        print(anstream::stdout(), &render::text(report))?;
    }
    let matches = match flags.fail_on {
        Some(FailOn::Throttling) => report.summary.tally.throttled(),
        Some(FailOn::Failure) => report.summary.tally.failed,
        None => 0,
    };
    Ok(if matches > 0 {
        Exit::Matched
    } else {
        Exit::Done
    })
}
