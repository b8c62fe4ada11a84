//! Runs one program as root, and nothing else.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::Command;

use crate::command::{self, CommandExt};

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Why root cannot be had, if it cannot. On a terminal, sudo may ask for a password.
pub fn why_unavailable() -> Option<String> {
    if is_root() {
        return None;
    }
    if command::find("sudo").is_none() {
        return Some("tracing needs root, and there is no sudo; run this as root".into());
    }
    let mut sudo = Command::new("sudo");
    if !io::stdin().is_terminal() {
        sudo.arg("--non-interactive");
    }
    sudo.arg("true")
        .run()
        .err()
        .map(|_| "tracing needs root, and sudo refused; run this on a terminal, or as root".into())
}

/// A command that runs `program` as root, with `variables` in its environment.
pub fn command(program: &Path, variables: &[(&str, String)]) -> Command {
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    if !is_root() {
        // sudo clears the environment, so the variables travel as arguments.
        command.arg("env");
    }
    command
        .args(
            variables
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        )
        .arg(program);
    command
}
