//! Reads what a job left, with errors that name the file.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;

pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn read_time(path: &Path) -> Result<Timestamp> {
    let time = read_text(path)?.trim().parse();
    time.with_context(|| format!("{} holds no time", path.display()))
}
