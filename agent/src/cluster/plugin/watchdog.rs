//! Runs a command of kubectl if this process dies with no chance to, as it does by SIGKILL.

use std::{
    ffi::OsString,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

/// Its input ends with this process.
const SCRIPT: &str = r#"trap '' INT HUP TERM QUIT; read -r _; exec kubectl "$@""#;

/// Dropping it calls the command off.
pub struct Watchdog(Child);

impl Watchdog {
    /// `None` if it cannot start, which leaves things as they would be without it.
    pub fn start(arguments: &[OsString]) -> Option<Self> {
        let mut command = Command::new("/bin/sh");
        (command.args(["-c", SCRIPT, "sh"]).args(arguments))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // A job is killed as a whole.
            .process_group(0);
        command.spawn().ok().map(Self)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
