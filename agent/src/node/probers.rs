//! A prober's cgroup in the v2 hierarchy, which is the one that a socket belongs to.

use std::{
    fs,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
};

use throttletrace_core::units::CgroupId;

/// A search stops at this many cgroups.
const MAX_WALK: usize = 65_536;
/// The programs that kubelet is, or is built into.
const KUBELETS: [&str; 3] = ["kubelet", "k3s-server", "k3s-agent"];

fn children(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
}

pub fn is_at(cgroup: CgroupId, folder: &Path) -> bool {
    fs::metadata(folder).is_ok_and(|it| it.ino() == cgroup.0)
}

/// `top` is where the hierarchy is mounted.
pub fn find(top: &Path, cgroup: CgroupId) -> Option<PathBuf> {
    let (mut folders, mut next) = (vec![top.to_path_buf()], 0);
    if is_at(cgroup, top) {
        return folders.pop();
    }
    while let Some(folder) = folders.get(next).filter(|_| folders.len() < MAX_WALK) {
        for child in children(folder) {
            if child.ino() == cgroup.0 {
                return Some(child.path());
            }
            folders.push(child.path());
        }
        next += 1;
    }
    None
}

/// Whether a program there would see only the packets of that cgroup's own processes.
pub fn stands_alone(top: &Path, folder: &Path) -> bool {
    folder != top && children(folder).next().is_none()
}

/// The cgroup of a kubelet that runs now.
pub fn of_kubelet(top: &Path) -> Option<PathBuf> {
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let read = |name| fs::read_to_string(process.path().join(name)).ok();
        read("comm").filter(|name| KUBELETS.contains(&name.trim_end()))?;
        let table = read("cgroup")?;
        let path = table.lines().find_map(|line| line.strip_prefix("0::/"))?;
        // From another cgroup namespace the path leads upwards first.
        let folder = top.join(path.trim_start_matches("../"));
        Some(folder.components().collect()).filter(|it: &PathBuf| it.is_dir())
    })
}
