//! The command line. Each command has a file, which only wires other modules together.

mod args;
mod console;
mod output;
mod report;

#[cfg(target_os = "linux")]
mod check;
#[cfg(target_os = "linux")]
mod demo;
#[cfg(target_os = "linux")]
mod stop;
#[cfg(target_os = "linux")]
mod trace;

use std::process::ExitCode;

use anyhow::Result;

use self::args::{Arguments, Command};

/// clap itself exits with 2 for a usage error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Error = 1,
    Matched = 3,
}

pub fn run() -> ExitCode {
    let arguments = Arguments::read();
    console::start_logging(arguments.verbose);
    let exit = dispatch(arguments).unwrap_or_else(|error| {
        console::error(&error);
        Exit::Error
    });
    ExitCode::from(exit as u8)
}

fn dispatch(arguments: Arguments) -> Result<Exit> {
    match arguments.command {
        Some(Command::Report { file, output }) => report::run(&file, &output),
        #[cfg(target_os = "linux")]
        None => trace::run(&arguments.targets, arguments.duration, &arguments.tracing),
        #[cfg(target_os = "linux")]
        Some(Command::Check { node, json }) => check::run(&node, json),
        #[cfg(target_os = "linux")]
        Some(Command::Demo { tracing }) => demo::run(&tracing),
        #[cfg(target_os = "linux")]
        Some(Command::DemoServer) => crate::demo::serve().map(|()| Exit::Done),
        #[cfg(not(target_os = "linux"))]
        _ => anyhow::bail!(
            "tracing needs Linux\nTrace on the node with --capture, and open that here with `report`."
        ),
    }
}
