//! Reads the kernel's small files again and again. Finding one costs several times what reading does.

use std::{
    cell::RefCell,
    collections::HashMap,
    fs::File,
    os::fd::OwnedFd,
    path::Path,
    time::{Duration, Instant},
};

use rustix::{
    fs::{Mode, OFlags, fstat, open, openat},
    io::Errno,
};

use crate::small_file::content;
use throttletrace_core::units::CgroupId;

/// Half of the usual limit on descriptors. Further folders are opened each time.
const MAX_OPEN: usize = 512;
const IDLE: Duration = Duration::from_secs(5);
/// A folder that was missing is looked for again after this.
const MISSING: Duration = Duration::from_secs(1);

/// Whose folder it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Cgroup(CgroupId),
    /// Its namesake in cpuacct's tree.
    Account(CgroupId),
    /// Its namesake in the tree of that freezer.
    Freezer(usize, CgroupId),
    Process(u32),
}

/// It stays the folder that was opened, even once another has its name.
#[derive(Debug)]
pub struct Folder {
    descriptor: OwnedFd,
    /// `None` for a file that it lacks.
    files: Vec<(&'static str, Option<File>)>,
}

impl Folder {
    pub fn open(path: &Path) -> Option<Self> {
        Some(Self {
            descriptor: open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?,
            files: Vec::new(),
        })
    }

    pub fn inode(&self) -> Option<u64> {
        Some(fstat(&self.descriptor).ok()?.st_ino)
    }

    /// `None` also once the folder has been removed.
    pub fn read(&mut self, name: &'static str) -> Option<String> {
        if self.files.iter().all(|(known, _)| *known != name) {
            let file = openat(&self.descriptor, name, OFlags::CLOEXEC, Mode::empty());
            // A lack of descriptors may pass.
            if matches!(file, Ok(_) | Err(Errno::NOENT)) {
                self.files.push((name, file.ok().map(File::from)));
            }
        }
        let (_, file) = self.files.iter().find(|(known, _)| *known == name)?;
        content(file.as_ref()?)
    }

    pub fn number(&mut self, name: &'static str) -> Option<u64> {
        self.read(name)?.trim().parse().ok()
    }
}

#[derive(Debug)]
struct Entry {
    folder: Option<Folder>,
    /// When it was last read, or found missing.
    at: Instant,
}

impl Entry {
    fn descriptors(&self) -> usize {
        1 + self.folder.as_ref().map_or(0, |folder| folder.files.len())
    }
}

#[derive(Debug, Default)]
struct Table {
    entries: HashMap<Owner, Entry>,
    descriptors: usize,
    swept: Option<Instant>,
}

impl Table {
    fn take(&mut self, owner: Owner) -> Option<Entry> {
        let entry = self.entries.remove(&owner)?;
        self.descriptors -= entry.descriptors();
        Some(entry)
    }

    fn keep(&mut self, owner: Owner, entry: Entry, now: Instant) {
        if self.swept.is_none_or(|swept| now - swept > IDLE) {
            self.swept = Some(now);
            self.entries.retain(|_, entry| now - entry.at < IDLE);
            self.descriptors = self.entries.values().map(Entry::descriptors).sum();
        }
        if self.descriptors + entry.descriptors() <= MAX_OPEN {
            self.descriptors += entry.descriptors();
            self.entries.insert(owner, entry);
        }
    }
}

#[derive(Debug, Default)]
pub struct Files(RefCell<Table>);

impl Files {
    /// The folder is kept for the next time, unless `read` fails.
    pub fn read<T>(
        &self,
        owner: Owner,
        open: impl FnOnce() -> Option<Folder>,
        read: impl Fn(&mut Folder) -> Option<T>,
    ) -> Option<T> {
        let now = Instant::now();
        let read_and_keep = |mut entry: Entry| {
            let mut found = None;
            if let Some(folder) = &mut entry.folder {
                (found, entry.at) = (Some(read(folder)?), now);
            }
            self.0.borrow_mut().keep(owner, entry, now);
            Some(found)
        };
        let kept = self.0.borrow_mut().take(owner);
        kept.filter(|entry| entry.folder.is_some() || now - entry.at < MISSING)
            .and_then(read_and_keep)
            // A cgroup's files are made anew when its controller is switched off and on.
            .or_else(|| {
                let folder = open();
                read_and_keep(Entry { folder, at: now })
            })?
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn number(files: &Files, id: u32, path: &Path, name: &'static str) -> Option<u64> {
        files.read(
            Owner::Process(id),
            || Folder::open(path),
            |it| it.number(name),
        )
    }

    #[test]
    fn a_file_is_read_afresh_and_one_that_comes_late_is_found() {
        let (dir, files) = (tempfile::tempdir().unwrap(), Files::default());
        assert_eq!(number(&files, 1, dir.path(), "a"), None);
        for value in [7, 8] {
            fs::write(dir.path().join("a"), format!("{value}\n")).unwrap();
            assert_eq!(number(&files, 1, dir.path(), "a"), Some(value));
        }
    }

    #[test]
    fn a_file_that_was_replaced_is_read_at_the_first_attempt() {
        let (dir, files) = (tempfile::tempdir().unwrap(), Files::default());
        let file = dir.path().join("a");
        fs::write(&file, "7").unwrap();
        assert_eq!(number(&files, 1, dir.path(), "a"), Some(7));
        // As with a cgroup's file, the old descriptor gives nothing.
        fs::write(&file, "").unwrap();
        fs::remove_file(&file).unwrap();
        fs::write(&file, "8").unwrap();
        assert_eq!(number(&files, 1, dir.path(), "a"), Some(8));
    }

    #[test]
    fn more_folders_than_it_keeps_are_all_read() {
        let (dir, files) = (tempfile::tempdir().unwrap(), Files::default());
        fs::write(dir.path().join("a"), "7").unwrap();
        for id in 0..2 * MAX_OPEN as u32 {
            assert_eq!(number(&files, id, dir.path(), "a"), Some(7));
        }
        assert_eq!(files.0.borrow().entries.len(), MAX_OPEN / 2);
    }
}
