//! Files that are written once the report is ready: private, and never over another by accident.

#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::{
    fs::{self, OpenOptions},
    io::{self, ErrorKind, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};

#[derive(Clone, Copy)]
pub struct OutFile<'a> {
    /// The flag that named it, such as `--html`.
    pub flag: &'static str,
    pub path: &'a Path,
    pub force: bool,
}

impl OutFile<'_> {
    /// Fails for what `write` would refuse, and leaves the folder as it was.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.path != Path::new("-"),
            "{} cannot use standard output, which holds the report\nGive it a file name.",
            self.flag
        );
        if self.is_stream() {
            return Ok(());
        }
        let tried = match options().create_new(true).open(self.path) {
            Ok(file) => {
                drop(file);
                fs::remove_file(self.path)
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists && self.force => {
                options().open(self.path).map(drop)
            }
            Err(error) => Err(error),
        };
        tried.map_err(|error| self.explain(&error))
    }

    /// Fails if this is also `other`, which not even --force may overwrite. `what` names that one.
    pub fn check_is_not(&self, other: &Path, what: &str) -> Result<()> {
        ensure!(
            self.is_stream() || !is_same_file(self.path, other),
            "{} would overwrite {what}, {}\nGive it a file of its own.",
            self.flag,
            other.display()
        );
        Ok(())
    }

    /// If there is no room, an older file stays as it was, and no new one is left.
    pub fn write(&self, text: &str) -> Result<()> {
        let written = match self.is_stream() {
            true => options()
                .open(self.path)
                .and_then(|mut it| it.write_all(text.as_bytes())),
            false => self.write_file(text.as_bytes()),
        };
        written.map_err(|error| self.explain(&error))
    }

    /// In place, so that links, an owner and a mount of this one file all survive.
    fn write_file(&self, bytes: &[u8]) -> io::Result<()> {
        let mut file = options()
            .create_new(!self.force)
            .create(true)
            .open(self.path)?;
        // An overwritten file keeps its mode. Some file systems have none to set.
        #[cfg(unix)]
        let _ = file.set_permissions(fs::Permissions::from_mode(0o600));
        let old_len = file.seek(SeekFrom::End(0))?;
        let (over_old, beyond) = bytes.split_at(old_len.min(bytes.len() as u64) as usize);
        // The part that needs room goes first, while the old text is still whole.
        if let Err(error) = file.write_all(beyond) {
            if old_len == 0 || file.set_len(old_len).is_err() {
                self.discard();
            }
            return Err(error);
        }
        let written = file.rewind().and_then(|()| file.write_all(over_old));
        (written.and_then(|()| file.set_len(bytes.len() as u64))).inspect_err(|_| self.discard())
    }

    /// Half a file could be taken for the whole.
    fn discard(&self) {
        let _ = fs::remove_file(resolve(self.path));
    }

    /// A pipe or a device holds nothing that could be overwritten.
    fn is_stream(&self) -> bool {
        fs::metadata(self.path).is_ok_and(|found| !found.is_file() && !found.is_dir())
    }

    fn explain(&self, error: &io::Error) -> anyhow::Error {
        let (flag, path) = (self.flag, self.path.display());
        match error.kind() {
            _ if self.path.is_dir() => anyhow!("{path} is a folder\nGive {flag} a file name."),
            ErrorKind::AlreadyExists => anyhow!(
                "{path} already exists\nChoose another name, or add --force to overwrite it."
            ),
            _ => anyhow!(
                "cannot write {path}: {error}\nGive {flag} a file in a folder that can be written and has room."
            ),
        }
    }
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true);
    #[cfg(unix)]
    options.mode(0o600);
    options
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    // Hard links resolve to different names.
    #[cfg(unix)]
    if let (Ok(one), Ok(other)) = (fs::metadata(one), fs::metadata(other)) {
        return (one.dev(), one.ino()) == (other.dev(), other.ino());
    }
    resolve(one) == resolve(other)
}

/// The one name of a file that may not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let by_folder = || {
        let folder = Path::new(".").join(path.parent()?).canonicalize().ok()?;
        Some(folder.join(path.file_name()?))
    };
    let resolved = path.canonicalize().ok().or_else(by_folder);
    resolved.unwrap_or_else(|| path.into())
}
