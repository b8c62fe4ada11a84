//! Finds the cpu controller's cgroup tree and reads its files, on v1 and v2.

use std::{
    fs,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
};

use super::files::{Files, Folder, Owner};
use crate::requirement::UnmetRequirement;
use throttletrace_core::{
    event::{Counters, Limit},
    units::CgroupId,
};

/// A walk of the tree stops at this many cgroups.
const MAX_WALK: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    V1,
    /// The cpu controller is on v1, beside a v2 tree.
    Hybrid,
    V2,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "v1",
            Self::Hybrid => "hybrid",
            Self::V2 => "v2",
        }
    }
}

#[derive(Clone, Debug)]
struct Mount {
    /// The cgroup that is mounted, as /proc/PID/cgroup would name it.
    root: PathBuf,
    point: PathBuf,
    /// The controllers of a v1 mount; `None` for v2.
    controllers: Option<Vec<String>>,
}

impl Mount {
    fn parse(line: &str) -> Option<Self> {
        let (mount, source) = line.split_once(" - ")?;
        let mut fields = mount
            .split(' ')
            .skip(3)
            .map(|field| field.replace("\\040", " "));
        let mut source = source.split(' ');
        let controllers = match source.next()? {
            "cgroup" => Some(source.nth(1)?.split(',').map(String::from).collect()),
            "cgroup2" => None,
            _ => return None,
        };
        Some(Self {
            root: fields.next()?.into(),
            point: fields.next()?.into(),
            controllers,
        })
    }

    fn has(&self, controller: &str) -> bool {
        match &self.controllers {
            Some(all) => all.iter().any(|name| name == controller),
            None => read(&self.point, "cgroup.controllers")
                .is_some_and(|all| all.split_whitespace().any(|name| name == controller)),
        }
    }
}

fn read(folder: &Path, file: &str) -> Option<String> {
    fs::read_to_string(folder.join(file)).ok()
}

fn below(point: &Path, path: &Path) -> PathBuf {
    point.join(path.strip_prefix("/").unwrap_or(path))
}

fn field(text: &str, key: &str) -> Option<u64> {
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

/// Every path that it takes or gives is relative to the tree and starts with a slash.
#[derive(Debug)]
pub struct Hierarchy {
    pub mode: Mode,
    cpu: Mount,
    /// Where the v2 tree is mounted, whichever controllers it has.
    pub unified: Option<PathBuf>,
    accounting: Option<PathBuf>,
    /// Where v1's freezer and the v2 tree are mounted.
    freezers: Vec<PathBuf>,
    all_points: Vec<PathBuf>,
    pub files: Files,
}

impl Hierarchy {
    pub fn find(host_root: &Path) -> Result<Self, UnmetRequirement> {
        let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
        Self::from_mount_table(&String::from_utf8_lossy(&table), host_root)
    }

    pub fn from_mount_table(table: &str, host_root: &Path) -> Result<Self, UnmetRequirement> {
        let mut mounts: Vec<Mount> = table.lines().filter_map(Mount::parse).collect();
        // A container's own mount may show only its part of the tree.
        mounts.sort_by_key(|mount| {
            let hidden_levels = mount.root.iter().filter(|part| *part != "..").count();
            (
                !mount.point.starts_with(host_root),
                hidden_levels,
                mount.point.iter().count(),
            )
        });
        let cpu = mounts
            .iter()
            .find(|mount| mount.has("cpu"))
            .cloned()
            .ok_or_else(|| {
                UnmetRequirement::new(
                    "no cgroup tree with the cpu controller is mounted",
                    "In a container, mount the node's /sys/fs/cgroup, or the whole node at /host.",
                )
            })?;
        let mode = match cpu.controllers {
            None => Mode::V2,
            Some(_) if mounts.iter().any(|mount| mount.controllers.is_none()) => Mode::Hybrid,
            Some(_) => Mode::V1,
        };
        let accounting = mounts
            .iter()
            .find(|mount| mount.has("cpuacct") && mount.root == cpu.root);
        let accounting = accounting.map(|mount| mount.point.clone());
        let freezers = mounts
            .iter()
            .filter(|mount| {
                mount.root == cpu.root && (mount.controllers.is_none() || mount.has("freezer"))
            })
            .map(|mount| mount.point.clone())
            .collect();
        let unified = mounts.iter().find(|mount| mount.controllers.is_none());
        Ok(Self {
            mode,
            unified: unified.map(|mount| mount.point.clone()),
            cpu,
            accounting,
            freezers,
            files: Files::default(),
            all_points: mounts.into_iter().map(|m| m.point).collect(),
        })
    }

    pub fn mount_point(&self) -> &Path {
        &self.cpu.point
    }

    pub fn folder(&self, path: &Path) -> PathBuf {
        below(&self.cpu.point, path)
    }

    /// The cgroup that `given` names: a folder of any cgroup mount, or a path within the tree.
    pub fn locate(&self, given: &Path) -> Option<PathBuf> {
        let real = given
            .is_absolute()
            .then(|| given.canonicalize().ok())
            .flatten();
        let in_a_mount = real.and_then(|real| {
            let inside = self
                .all_points
                .iter()
                .filter_map(|point| real.strip_prefix(point).ok());
            inside
                .min_by_key(|rest| rest.iter().count())
                .map(Path::to_path_buf)
        });
        let from_mounted_root = given
            .strip_prefix(&self.cpu.root)
            .ok()
            .map(Path::to_path_buf);
        [in_a_mount, Some(given.to_path_buf()), from_mounted_root]
            .into_iter()
            .flatten()
            .find_map(|path| {
                let folder = self
                    .folder(&path)
                    .canonicalize()
                    .ok()
                    .filter(|folder| folder.is_dir())?;
                Some(Path::new("/").join(folder.strip_prefix(&self.cpu.point).ok()?))
            })
    }

    /// The cgroup that this process is in.
    pub fn own_cgroup(&self) -> Option<PathBuf> {
        let table = fs::read_to_string("/proc/self/cgroup").ok()?;
        table.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let wanted = if self.mode == Mode::V2 { "" } else { "cpu" };
            controllers
                .split(',')
                .any(|name| name == wanted)
                .then(|| self.locate(Path::new(path)))?
        })
    }

    pub fn id(&self, path: &Path) -> Option<CgroupId> {
        fs::metadata(self.folder(path))
            .ok()
            .map(|folder| CgroupId(folder.ino()))
    }

    /// On v2 a cgroup has its own run queues only if its parent hands the controller down.
    pub fn has_controller(&self, path: &Path) -> bool {
        self.mode != Mode::V2
            || path == Path::new("/")
            || self.folder(path).join("cpu.max").exists()
    }

    /// `top` and everything below it, parents first.
    pub fn walk(&self, top: &Path) -> Vec<(CgroupId, PathBuf)> {
        let mut found: Vec<_> = self
            .id(top)
            .map(|id| (id, top.to_path_buf()))
            .into_iter()
            .collect();
        let mut next = 0;
        while let Some((_, parent)) = found.get(next).cloned()
            && found.len() < MAX_WALK
        {
            found.extend(self.children(&parent));
            next += 1;
        }
        found
    }

    pub fn children(&self, parent: &Path) -> Vec<(CgroupId, PathBuf)> {
        let entries = fs::read_dir(self.folder(parent))
            .into_iter()
            .flatten()
            .flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders
            .map(|entry| (CgroupId(entry.ino()), parent.join(entry.file_name())))
            .collect()
    }

    /// The processes directly in a cgroup. One that this PID namespace cannot see is 0.
    pub fn processes(&self, path: &Path) -> Vec<u32> {
        let list = read(&self.folder(path), "cgroup.procs").unwrap_or_default();
        list.lines().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// A runtime gives a container the same path in every hierarchy.
    pub fn is_frozen(&self, cgroup: CgroupId, path: &Path) -> bool {
        self.freezers.iter().enumerate().any(|(index, point)| {
            let open = || Folder::open(&below(point, path));
            let is_frozen = |folder: &mut Folder| match folder.read("cgroup.events") {
                Some(events) => Some(field(&events, "frozen") == Some(1)),
                None => Some(folder.read("freezer.state")?.trim() == "FROZEN"),
            };
            self.files
                .read(Owner::Freezer(index, cgroup), open, is_frozen)
                == Some(true)
        })
    }

    /// `None` if the cgroup has gone, even if another is at its path now.
    fn read<T>(
        &self,
        cgroup: CgroupId,
        path: &Path,
        read: impl Fn(&mut Folder) -> Option<T>,
    ) -> Option<T> {
        let open = || Folder::open(&self.folder(path)).filter(|it| it.inode() == Some(cgroup.0));
        self.files.read(Owner::Cgroup(cgroup), open, read)
    }

    /// `Some(None)` for no limit; `None` if the cgroup cannot be read.
    pub fn limit(&self, cgroup: CgroupId, path: &Path) -> Option<Option<Limit>> {
        self.read(cgroup, path, |folder| {
            let is_v2 = self.mode == Mode::V2;
            let text = folder.read(if is_v2 { "cpu.max" } else { "cpu.cfs_quota_us" })?;
            let mut words = text.split_whitespace();
            let Ok(quota_us) = words.next()?.parse() else {
                return Some(None);
            };
            let (burst_us, period_us) = match is_v2 {
                true => (folder.number("cpu.max.burst"), words.next()?.parse().ok()),
                false => (
                    folder.number("cpu.cfs_burst_us"),
                    folder.number("cpu.cfs_period_us"),
                ),
            };
            Some(Some(Limit {
                quota_us,
                period_us: period_us?,
                burst_us: burst_us.unwrap_or(0),
            }))
        })
    }

    pub fn counters(&self, cgroup: CgroupId, path: &Path) -> Option<Counters> {
        let throttled = |text: &str| {
            field(text, "throttled_time").or_else(|| Some(field(text, "throttled_usec")? * 1000))
        };
        self.read(cgroup, path, |folder| {
            // In this order, a cgroup that goes meanwhile cannot pass for a kernel without the first.
            let (local, stat) = (folder.read("cpu.stat.local"), folder.read("cpu.stat")?);
            let usage_ns = field(&stat, "usage_usec").map(|us| us * 1000).or_else(|| {
                let point = self.accounting.as_ref()?;
                let open = || Folder::open(&below(point, path));
                self.files.read(Owner::Account(cgroup), open, |it| {
                    it.number("cpuacct.usage")
                })
            });
            Some(Counters {
                cgroup,
                periods: field(&stat, "nr_periods")?,
                throttled_periods: field(&stat, "nr_throttled")?,
                throttled_ns: throttled(&stat)?,
                local_ns: local.and_then(|text| throttled(&text)),
                usage_ns,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_debug_pod_prefers_the_nodes_tree_to_its_own() {
        let table = "\
1 0 0:1 /kubepods/pod1/c /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct
2 0 0:2 / /host/sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
3 0 0:1 / /host/sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
4 0 0:3 / /host/proc rw - proc proc rw";
        let found = Hierarchy::from_mount_table(table, Path::new("/host")).unwrap();
        assert_eq!(
            found.mount_point(),
            Path::new("/host/sys/fs/cgroup/cpu,cpuacct")
        );
        assert_eq!(found.mode, Mode::V1);
    }

    #[test]
    fn no_cpu_controller_is_a_lack_with_a_remedy() {
        let table = "2 0 0:2 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset";
        assert!(
            Hierarchy::from_mount_table(table, Path::new("/"))
                .unwrap_err()
                .remedy
                .contains("/host")
        );
    }
}
