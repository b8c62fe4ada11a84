//! File operations whose errors name the file.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Writes a file, making its folder if need be.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    path.parent().map_or(Ok(()), create_dir)?;
    fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}

pub fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

/// Removes a folder with all that it holds, if it exists.
pub fn remove_dir(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Leaves an empty folder at `path`, whatever it held.
pub fn fresh_dir(path: &Path) -> Result<()> {
    remove_dir(path)?;
    create_dir(path)
}

/// The entries of a folder, sorted.
pub fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut paths: Vec<_> = fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .with_context(|| format!("cannot list {}", dir.display()))?;
    paths.sort();
    Ok(paths)
}

/// Waits for an exclusive lock, which lasts until the file is dropped.
pub fn lock(path: &Path) -> Result<fs::File> {
    path.parent().map_or(Ok(()), create_dir)?;
    fs::File::create(path)
        .and_then(|file| file.lock().map(|()| file))
        .with_context(|| format!("cannot lock {}", path.display()))
}

pub fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(path)?).into_owned())
}

/// Copies a file with its mode, making the folder if need be. `to` may be a running program.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    to.parent().map_or(Ok(()), create_dir)?;
    let partial = to.with_added_extension("partial");
    fs::copy(from, &partial)
        .and_then(|_| fs::rename(&partial, to))
        .with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}

/// Copies all the files below `from` to the same places below `to`.
pub fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    for path in list(from)? {
        let destination = to.join(path.strip_prefix(from)?);
        if path.is_dir() {
            copy_tree(&path, &destination)?;
        } else {
            copy(&path, &destination)?;
        }
    }
    Ok(())
}

/// Sets a file's length, creating it if need be. What is added takes no space.
pub fn resize(path: &Path, bytes: u64) -> Result<()> {
    let file = fs::File::options().create(true).append(true).open(path);
    file.and_then(|file| file.set_len(bytes))
        .with_context(|| format!("cannot resize {}", path.display()))
}

pub fn symlink(target: &str, link: &Path) -> Result<()> {
    std::os::unix::fs::symlink(target, link)
        .with_context(|| format!("cannot create the link {}", link.display()))
}

/// Replaces what is between the two `mark` comments of a page.
pub fn fill_in(page: &Path, mark: &str, text: &str) -> Result<()> {
    let old = read_text(page)?;
    let (start, end) = (
        format!("<!-- {mark}: start -->\n"),
        format!("<!-- {mark}: end -->"),
    );
    let ((before, _), (_, after)) = (old.split_once(&start).zip(old.split_once(&end)))
        .with_context(|| format!("{} has no place marked {mark}", page.display()))?;
    write(page, [before, &start, text, &end, after].concat())
}
