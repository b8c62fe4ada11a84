//! Runs other programs, with errors that say which one failed.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub trait CommandExt {
    /// Runs to the end, with output going to the terminal.
    fn run(&mut self) -> Result<()>;

    /// Runs to the end and returns stdout. Stderr is shown only on failure.
    fn read(&mut self) -> Result<String>;

    /// The command line, for messages.
    fn line(&self) -> String;

    /// What to say when the program does not start.
    fn cannot_start(&self) -> String;
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| self.cannot_start())?;
        ensure!(status.success(), "`{}` failed ({status})", self.line());
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| self.cannot_start())?;
        ensure!(
            output.status.success(),
            "`{}` failed ({}):\n{}",
            self.line(),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn line(&self) -> String {
        let words = [self.get_program()].into_iter().chain(self.get_args());
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        words.join(" ")
    }

    fn cannot_start(&self) -> String {
        let program = self.get_program().display();
        format!("cannot start `{program}`; check that it is installed and on PATH")
    }
}

/// Looks a program up on PATH.
pub fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
}
