//! inotify on the watched cgroups' folders, so that nothing is read until it has changed.

use std::{
    collections::HashMap, ffi::OsStr, io, mem::MaybeUninit, os::fd::OwnedFd,
    os::unix::ffi::OsStrExt, path::Path, path::PathBuf,
};

use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, Reader, WatchFlags},
    io::Errno,
};

use throttletrace_core::units::CgroupId;

/// Taken at once; the rest wait in the kernel's queue, which tells if it overflows.
const MAX_NOTICES: usize = 16_384;

pub enum Notice {
    /// With the child's name.
    Made(CgroupId, PathBuf),
    Removed(CgroupId, PathBuf),
    /// On v2, its children may just have got the cpu controller.
    Delegated(CgroupId),
    Limit(CgroupId),
    Processes(CgroupId),
    /// Anything may have changed.
    Missed,
}

pub struct Notices {
    inotify: OwnedFd,
    cgroups: HashMap<i32, CgroupId>,
    watches: HashMap<CgroupId, i32>,
}

fn notice(cgroup: CgroupId, what: ReadFlags, name: &[u8]) -> Option<Notice> {
    let child = || PathBuf::from(OsStr::from_bytes(name));
    Some(match name {
        _ if what.contains(ReadFlags::ISDIR | ReadFlags::CREATE) => Notice::Made(cgroup, child()),
        _ if what.contains(ReadFlags::ISDIR | ReadFlags::DELETE) => {
            Notice::Removed(cgroup, child())
        }
        b"cgroup.subtree_control" => Notice::Delegated(cgroup),
        b"cgroup.procs" | b"cgroup.events" | b"tasks" => Notice::Processes(cgroup),
        _ if name.starts_with(b"cpu.max") || name.starts_with(b"cpu.cfs_") => Notice::Limit(cgroup),
        _ => return None,
    })
}

impl Notices {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            cgroups: HashMap::new(),
            watches: HashMap::new(),
        })
    }

    /// False if it is watched already, or has gone.
    pub fn watch(&mut self, cgroup: CgroupId, folder: &Path) -> io::Result<bool> {
        if self.watches.contains_key(&cgroup) {
            return Ok(false);
        }
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MODIFY;
        match inotify::add_watch(&self.inotify, folder, flags) {
            Ok(watch) => {
                // A namesake made meanwhile gives the same watch twice; the later cgroup is the one.
                if let Some(earlier) = self.cgroups.insert(watch, cgroup) {
                    self.watches.remove(&earlier);
                }
                self.watches.insert(cgroup, watch);
                Ok(true)
            }
            Err(Errno::NOENT | Errno::NODEV) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Some kernels keep the watch of a removed cgroup for ever.
    pub fn unwatch(&mut self, cgroup: CgroupId) {
        if let Some(watch) = self.watches.remove(&cgroup) {
            self.cgroups.remove(&watch);
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    pub fn take(&mut self) -> Vec<Notice> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = Reader::new(&self.inotify, &mut buffer);
        let mut notices = Vec::new();
        for count in 0.. {
            if count >= MAX_NOTICES && reader.is_buffer_empty() {
                break;
            }
            let Ok(event) = reader.next() else { break };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                notices.push(Notice::Missed);
            } else if let (Some(cgroup), Some(name)) =
                (self.cgroups.get(&event.wd()), event.file_name())
            {
                notices.extend(notice(*cgroup, event.events(), name.to_bytes()));
            }
        }
        notices
    }
}
