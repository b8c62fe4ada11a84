//! The debug pod's copy of its latest records, for the plugin to fetch what the log has lost.

use std::{
    env,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use throttletrace_core::capture::number_of;

/// Names its folder. It is no flag, so that an older image ignores it.
pub const VARIABLE: &str = "THROTTLETRACE_SPOOL";
/// Of each of its two files. kubelet rotates a log at 10 MiB.
pub const FILE_BYTES: usize = 32 << 20;
const NEWER: &str = "newer";
const OLDER: &str = "older";

/// A record's number, or 0 for the header.
pub fn place(line: &[u8]) -> Option<u64> {
    if line.starts_with(br#"{"type":"header""#) {
        return Some(0);
    }
    number_of(str::from_utf8(line.trim_ascii_end()).ok()?)
}

pub struct Spool {
    folder: PathBuf,
    file: File,
    written: usize,
}

impl Spool {
    pub fn from_env() -> Option<Self> {
        Self::new(env::var_os(VARIABLE)?.into()).ok()
    }

    fn new(folder: PathBuf) -> io::Result<Self> {
        Ok(Self {
            file: File::create(folder.join(NEWER))?,
            folder,
            written: 0,
        })
    }

    pub fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        if self.written + lines.len() > FILE_BYTES {
            fs::rename(self.folder.join(NEWER), self.folder.join(OLDER))?;
            *self = Self::new(self.folder.clone())?;
        }
        self.written += lines.len();
        self.file.write_all(lines)
    }
}

/// Prints the records with these numbers, as far as it still has them.
pub fn resend(numbers: Range<u64>) -> Result<()> {
    let folder = env::var_os(VARIABLE).context("this is not the plugin's debug pod")?;
    Ok(copy(Path::new(&folder), numbers, io::stdout().lock())?)
}

fn copy(folder: &Path, numbers: Range<u64>, mut out: impl Write) -> io::Result<()> {
    // In this order, a change of files in between loses nothing that is still kept.
    let [newer, older] = [NEWER, OLDER].map(|name| File::open(folder.join(name)));
    for file in [older, newer].into_iter().flatten() {
        for line in BufReader::new(file).split(b'\n') {
            let line = line?;
            if place(&line).is_some_and(|number| numbers.contains(&number)) {
                out.write_all(&line)?;
                out.write_all(b"\n")?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_latest_two_files_of_records() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::new(folder.path().into()).unwrap();
        let padding = " ".repeat(FILE_BYTES * 2 / 5);
        for number in 1..=5 {
            let lines = format!("{padding}\n{{\"type\":\"tick\",\"seq\":{number}}}\n");
            spool.write(lines.as_bytes()).unwrap();
        }
        let mut sent = Vec::new();
        copy(folder.path(), 2..6, &mut sent).unwrap();
        let numbers = sent.split(|byte| *byte == b'\n').filter_map(place);
        assert_eq!(Vec::from_iter(numbers), [3, 4, 5]);
    }
}
