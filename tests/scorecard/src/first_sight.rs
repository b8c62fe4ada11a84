//! The score that each scenario marked `first_sight` had when it was first saved. That is never
//! written again, as the rules may have been tuned on it since.

use std::path::PathBuf;
use std::{fs, io};

use anyhow::Result;

use crate::cases::Case;
use crate::record::captures_dir;

fn file() -> PathBuf {
    captures_dir().with_file_name("first-sight.json")
}

pub fn read() -> Result<Vec<Case>> {
    match fs::read(file()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        bytes => Ok(serde_json::from_slice(&bytes?)?),
    }
}

/// Adds those of `cases` that it lacks.
pub fn keep(cases: &[Case]) -> Result<()> {
    let mut all = read()?;
    for case in cases.iter().filter(|it| it.is_for_first_sight) {
        if all.iter().all(|it| it.name != case.name) {
            all.push(case.clone());
        }
    }
    Ok(fs::write(
        file(),
        serde_json::to_string_pretty(&all)? + "\n",
    )?)
}
