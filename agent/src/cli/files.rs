//! Files that are written once the report is ready: private, and never over another by accident.

#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Write},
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

    pub fn write(&self, text: &str) -> Result<()> {
        let mut file = self.open().map_err(|error| self.explain(&error))?;
        file.write_all(text.as_bytes()).map_err(|error| {
            // Half a file could be taken for the whole. A pipe or a device refuses this.
            let _ = file.set_len(0);
            self.explain(&error)
        })
    }

    fn open(&self) -> io::Result<File> {
        if self.is_stream() {
            return options().open(self.path);
        }
        let file = options()
            .create_new(!self.force)
            .create(true)
            .truncate(true)
            .open(self.path)?;
        // An overwritten file keeps its mode. Some file systems have none to set.
        #[cfg(unix)]
        let _ = file.set_permissions(fs::Permissions::from_mode(0o600));
        Ok(file)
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
