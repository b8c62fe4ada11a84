//! What commands printed in the guest.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::files;

/// A command that the job ran with `record`.
pub struct Recorded {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Recorded {
    pub fn read(dir: &Path) -> Result<Self> {
        Ok(Self {
            status: files::read_text(&dir.join("status"))?.trim().parse()?,
            stdout: files::read_text(&dir.join("stdout.txt"))?,
            stderr: files::read_text(&dir.join("stderr.txt"))?,
        })
    }
}

/// Checks that `text` has each phrase, wherever its lines were broken.
pub fn says(text: &str, phrases: &[&str]) -> Result<()> {
    let flat = Vec::from_iter(text.split_whitespace()).join(" ");
    for phrase in phrases {
        ensure!(flat.contains(phrase), "no {phrase:?} in:\n{text}");
    }
    Ok(())
}
