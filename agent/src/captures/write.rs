//! Writes a capture as it goes, so that whatever ends the process leaves a file that opens.

#[cfg(unix)]
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Write},
    path::Path,
};

use anyhow::{Context, Result, anyhow};

use super::spool::Spool;
use throttletrace_core::{capture::Numbering, event::Event};

pub struct Writer {
    out: Box<dyn Write>,
    name: String,
    numbering: Numbering,
    lines: Vec<u8>,
    spool: Option<Spool>,
}

fn exists(path: &Path) -> anyhow::Error {
    anyhow!(
        "{} already exists\nChoose another name, or add --force to overwrite it.",
        path.display()
    )
}

/// A pipe or a device holds nothing that could be overwritten.
fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn open(path: &Path, force: bool) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true);
    #[cfg(unix)]
    options.mode(0o600);
    if is_stream(path) {
        return options.open(path);
    }
    let file = options
        .create_new(!force)
        .create(true)
        .truncate(true)
        .open(path)?;
    // An overwritten file keeps its mode. Some file systems have none to set.
    #[cfg(unix)]
    let _ = file.set_permissions(fs::Permissions::from_mode(0o600));
    Ok(file)
}

impl Writer {
    /// Fails early for what `create` would refuse, and touches nothing.
    pub fn check(path: &Path, force: bool) -> Result<()> {
        if path != Path::new("-") && !force && !is_stream(path) && path.is_file() {
            return Err(exists(path));
        }
        Ok(())
    }

    /// `-` is standard output.
    pub fn create(path: &Path, force: bool) -> Result<Self> {
        let (out, name): (Box<dyn Write>, _) = if path == Path::new("-") {
            (Box::new(io::stdout()), "standard output".into())
        } else {
            let file = open(path, force).map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists if !path.is_dir() => exists(path),
                _ => anyhow!(
                    "cannot create {}: {error}\nGive --capture a file in a folder that can be written.",
                    path.display()
                ),
            })?;
            (Box::new(file), path.display().to_string())
        };
        Ok(Self {
            out,
            name,
            numbering: Numbering::default(),
            lines: Vec::new(),
            spool: Spool::from_env(),
        })
    }

    pub fn write(&mut self, events: &[Event]) -> Result<()> {
        self.lines.clear();
        for event in events {
            self.numbering.append(event, &mut self.lines)?;
        }
        // First, so that it has whatever the log has. Tracing does not depend on it.
        self.spool
            .take_if(|spool| spool.write(&self.lines).is_err());
        let written = self
            .out
            .write_all(&self.lines)
            .and_then(|()| self.out.flush());
        written.with_context(|| format!("cannot write the capture to {}", self.name))
    }
}
