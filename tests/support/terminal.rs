//! A pseudo-terminal to run the product on.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::Command;

use anyhow::Result;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::cgroup::Cgroup;
use crate::clock::wait_until;
use crate::product::{Running, piped};

/// Dropping it hangs up, as closing its window does.
pub struct Terminal {
    window: File,
    /// The program's end.
    pub device: OwnedFd,
    screen: Vec<u8>,
}

impl Terminal {
    pub fn open() -> Result<Self> {
        let window = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        grantpt(&window)?;
        unlockpt(&window)?;
        let size = Winsize {
            ws_row: 24,
            ws_col: 100,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        tcsetwinsize(&window, size)?;
        rustix::fs::fcntl_setfl(&window, OFlags::NONBLOCK)?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(Self {
            device: rustix::fs::open(ptsname(&window, Vec::new())?, flags, Mode::empty())?,
            window: window.into(),
            screen: Vec::new(),
        })
    }

    /// `command` in a session of its own, with this as its terminal, its input and its output.
    pub fn host(&self, command: &Command) -> Result<Command> {
        let mut hosted = piped("setsid");
        hosted
            .arg("--ctty")
            .arg(command.get_program())
            .args(command.get_args());
        hosted
            .stdin(self.device.try_clone()?)
            .stdout(self.device.try_clone()?);
        Ok(hosted)
    }

    /// Comes into `container` as the shell of `kubectl exec -it` does, and stays for that long.
    pub fn shell_in(&self, container: &Cgroup, seconds: u32) -> Result<Running> {
        let mut shell = Command::new("sh");
        let script = format!("for file; do echo $$ >\"$file\"; done; exec sleep {seconds}");
        shell
            .args(["-c", &script, "sh"])
            .args(container.procs_files());
        Running::spawn(&mut self.host(&shell)?)
    }

    pub fn shows(&mut self, text: &str) -> Result<()> {
        wait_until(&format!("it shows {text:?}"), || {
            // It ends with an error once there is no more for now.
            let _ = self.window.read_to_end(&mut self.screen);
            Ok(String::from_utf8_lossy(&self.screen).contains(text))
        })
    }

    pub fn press(&mut self, keys: &str) -> Result<()> {
        Ok(self.window.write_all(keys.as_bytes())?)
    }
}
