//! Reads the kernel's small files again and again. Opening one costs several times what reading does.

use crate::small_file::content;
use std::{
    cell::RefCell,
    collections::HashMap,
    ffi::OsString,
    fs::File,
    path::Path,
    time::{Duration, Instant},
};

/// Half of the usual limit on descriptors. Further files are opened each time.
const MAX_OPEN: usize = 512;
const IDLE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
struct Table {
    /// Each with when it was last read.
    open: HashMap<OsString, (File, Instant)>,
    swept: Option<Instant>,
}

#[derive(Debug, Default)]
pub struct Files(RefCell<Table>);

impl Files {
    pub fn read(&self, folder: &Path, name: &str) -> Option<String> {
        let (path, now) = (folder.join(name).into_os_string(), Instant::now());
        let Table { open, swept } = &mut *self.0.borrow_mut();
        if let Some((file, used)) = open.get_mut(&path) {
            *used = now;
            // The file of a removed cgroup gives an error, and its name may be another's by now.
            match content(file) {
                None => drop(open.remove(&path)),
                text => return text,
            }
        }
        let file = File::open(&path).ok()?;
        let text = content(&file)?;
        if open.len() >= MAX_OPEN && swept.is_none_or(|swept| now - swept > IDLE) {
            *swept = Some(now);
            open.retain(|_, (_, used)| now - *used < IDLE);
        }
        if open.len() < MAX_OPEN {
            open.insert(path, (file, now));
        }
        Some(text)
    }
}
