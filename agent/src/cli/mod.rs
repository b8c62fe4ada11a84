//! The command line. Each command has a file, which only wires other modules together.

mod args;
mod attach;
mod compare;
mod console;
mod exit;
mod files;
mod gate;
mod incidents;
mod manual;
mod output;
mod plugin;
mod plugin_incidents;
mod plugin_top;
mod report;
mod runtime;
mod sink;
mod stop;

#[cfg(target_os = "linux")]
mod check;
#[cfg(target_os = "linux")]
mod demo;
#[cfg(target_os = "linux")]
mod record;
#[cfg(target_os = "linux")]
mod top;
#[cfg(target_os = "linux")]
mod trace;
#[cfg(target_os = "linux")]
mod try_limit;
#[cfg(target_os = "linux")]
mod watch;

use std::process::ExitCode;

use anyhow::Result;

use self::{
    args::{
        Arguments, Command,
        plugin::{PluginArguments, PluginCommand},
    },
    exit::Exit,
};
use throttletrace_core::event::Reach;

pub fn run() -> ExitCode {
    attach::wait_for_kubectl();
    let outcome = match PluginArguments::read() {
        Some(arguments) => dispatch_plugin(&arguments),
        None => dispatch(Arguments::read()),
    };
    let exit = outcome.unwrap_or_else(|error| {
        console::error(&error);
        Exit::Error
    });
    ExitCode::from(exit as u8)
}

fn dispatch_plugin(arguments: &PluginArguments) -> Result<Exit> {
    console::start_logging(arguments.verbose);
    match &arguments.command {
        Some(PluginCommand::Report {
            replay,
            cluster,
            image,
        }) => {
            let image = image.clone();
            report::run(
                replay,
                &Reach {
                    image,
                    ..cluster.reach()
                },
            )
        }
        Some(PluginCommand::Compare(flags)) => compare::run(flags),
        Some(PluginCommand::Incidents(flags)) => plugin_incidents::run(flags),
        Some(PluginCommand::Top(flags)) => plugin_top::run(flags),
        Some(PluginCommand::Try { visit, trying }) => plugin::try_limit(visit, trying),
        None => plugin::run(
            &arguments.visit,
            arguments.duration,
            arguments.max_nodes.into(),
        ),
    }
}

fn dispatch(arguments: Arguments) -> Result<Exit> {
    console::start_logging(arguments.verbose);
    match arguments.command {
        Some(Command::Report(flags)) => report::run(&flags, &Reach::default()),
        Some(Command::Compare(flags)) => compare::run(&flags),
        Some(Command::Completions { shell }) => manual::completions(shell),
        Some(Command::Man) => manual::man(),
        Some(Command::Resend { from, before }) => {
            crate::captures::spool::resend(from..before).map(|()| Exit::Done)
        }
        #[cfg(target_os = "linux")]
        Some(Command::Try(flags)) => try_limit::run(&flags),
        #[cfg(target_os = "linux")]
        Some(Command::Undo { pipe }) => try_limit::undo(pipe.as_deref()),
        #[cfg(target_os = "linux")]
        Some(Command::Top(flags)) => top::run(&flags),
        #[cfg(target_os = "linux")]
        Some(Command::Record(flags)) => record::run(&flags),
        #[cfg(target_os = "linux")]
        None => trace::run(&arguments.targets, arguments.duration, &arguments.tracing),
        #[cfg(target_os = "linux")]
        Some(Command::Check { node, json }) => check::run(&node, json),
        #[cfg(target_os = "linux")]
        Some(Command::Demo { tracing }) => demo::run(&tracing),
        #[cfg(target_os = "linux")]
        Some(Command::DemoServer) => crate::demo::serve().map(|()| Exit::Done),
        #[cfg(target_os = "linux")]
        Some(Command::ExampleServer) => crate::demo::serve_example().map(|()| Exit::Done),
        #[cfg(not(target_os = "linux"))]
        _ => anyhow::bail!(
            "tracing needs Linux\nTrace on the node with --capture, and open that here with `report`."
        ),
    }
}
