//! Cgroups of the cpu controller, on v1 or v2, and the kernel's own account of their throttling.

use std::fmt::Display;
use std::fs;
use std::io::ErrorKind;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, bail};

use crate::Unsupported;
use crate::clock::wait_until;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub quota_us: u64,
    pub period_us: u64,
}

impl Limit {
    pub const fn ms(quota_ms: u64, period_ms: u64) -> Self {
        Self {
            quota_us: quota_ms * 1000,
            period_us: period_ms * 1000,
        }
    }

    /// With kubelet's period.
    pub const fn millicores(millicores: u64) -> Self {
        Self::ms(millicores / 10, 100)
    }
}

/// A reading of `cpu.stat`, which covers a cgroup's own limit only.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub periods: u64,
    pub throttled_periods: u64,
    pub throttled_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Version {
    V1,
    V2,
}

/// A tree of cgroups that may be mounted beside that of the cpu controller.
#[derive(Clone, Copy, Debug)]
pub enum Hierarchy {
    V1Freezer,
    V1Memory,
    V2,
}

#[derive(Clone, Debug)]
pub struct Cgroup {
    version: Version,
    mount: PathBuf,
    dir: PathBuf,
    /// Its like in other hierarchies, which its processes join too.
    twins: Vec<Self>,
}

impl Cgroup {
    /// The top of the hierarchy that holds the cpu controller.
    pub fn root() -> Result<Self> {
        if let Some(root) = Self::mounted(Some("cpu"))? {
            return Ok(root);
        }
        let has_cpu = |root: &Self| {
            (root.read("cgroup.controllers"))
                .is_ok_and(|names| names.split_whitespace().any(|name| name == "cpu"))
        };
        (Self::mounted(None)?.filter(has_cpu))
            .ok_or_else(|| Unsupported("the cpu controller is not mounted".into()).into())
    }

    /// The top of a controller's v1 hierarchy, or with none that of v2.
    fn mounted(controller: Option<&str>) -> Result<Option<Self>> {
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        Ok(mounts.lines().find_map(|line| {
            let (version, mount) = match (&Vec::from_iter(line.split(' '))[..], controller) {
                (&[_, mount, "cgroup2", ..], None) => (Version::V2, mount),
                (&[_, mount, "cgroup", options, ..], Some(name)) if lists(options, name) => {
                    (Version::V1, mount)
                }
                _ => return None,
            };
            Some(Self {
                version,
                mount: mount.into(),
                dir: mount.into(),
                twins: Vec::new(),
            })
        }))
    }

    /// From the top of that controller's hierarchy, or of v2, down to this process's own cgroup.
    fn own(mut self, controller: Option<&str>) -> Result<Self> {
        for line in fs::read_to_string("/proc/self/cgroup")?.lines() {
            if let [_, controllers, path] = Vec::from_iter(line.splitn(3, ':'))[..]
                && lists(controllers, controller.unwrap_or_default())
            {
                self.dir
                    .extend(path.split('/').filter(|name| !name.is_empty()));
            }
        }
        Ok(self)
    }

    /// Where this process may add cgroups. On v2 that is the root, as a cgroup that holds
    /// processes cannot pass the controller on.
    fn home() -> Result<Self> {
        Self::root()?.own(Some("cpu"))
    }

    /// The same place in `hierarchy`, below this process's own cgroup there. It may not exist yet.
    fn like_in(&self, hierarchy: Hierarchy) -> Result<Self> {
        let controller = match hierarchy {
            Hierarchy::V1Freezer => Some("freezer"),
            Hierarchy::V1Memory => Some("memory"),
            Hierarchy::V2 => None,
        };
        let Some(root) = Self::mounted(controller)? else {
            let name = controller.unwrap_or("cgroup v2");
            bail!(Unsupported(format!(
                "no hierarchy of its own is mounted for {name}"
            )));
        };
        if root.mount == self.mount {
            return Ok(self.clone());
        }
        let mut like = root.own(controller)?;
        like.dir.push(self.dir.strip_prefix(Self::home()?.dir)?);
        Ok(like)
    }

    /// Returns its like in `hierarchy`, which may be itself. Processes that are added from now on
    /// join both, and the [`Sandbox`] removes both.
    pub fn twin(&mut self, hierarchy: Hierarchy) -> Result<Self> {
        let twin = self.like_in(hierarchy)?;
        if twin.dir != self.dir {
            fs::create_dir_all(&twin.dir).map_err(|error| {
                Unsupported(format!("cannot make {}: {error}", twin.dir.display()))
            })?;
            self.twins.push(twin.clone());
        }
        Ok(twin)
    }

    pub fn is_v2(&self) -> bool {
        self.version == Version::V2
    }

    /// Makes a descendant, and any missing level above it.
    pub fn child(&self, path: &str) -> Result<Self> {
        let mut cgroup = self.clone();
        cgroup.twins.clear();
        for name in path.split('/').filter(|name| !name.is_empty()) {
            if self.version == Version::V2 {
                cgroup.write("cgroup.subtree_control", "+cpu")?;
            }
            cgroup.dir.push(name);
            fs::create_dir_all(&cgroup.dir)
                .with_context(|| format!("cannot make {}", cgroup.dir.display()))?;
        }
        Ok(cgroup)
    }

    /// The absolute path in the file system.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The path within the hierarchy, with a leading slash, as reports give it.
    pub fn path(&self) -> String {
        let relative = self.dir.strip_prefix(&self.mount).unwrap_or(&self.dir);
        format!("/{}", relative.display())
    }

    /// This cgroup and all below it, children first.
    pub fn subtree(&self) -> Vec<Self> {
        let mut subtree = Vec::new();
        // Other programs' cgroups come and go during the walk.
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let mut child = self.clone();
                child.dir = entry.path();
                subtree.extend(child.subtree());
            }
        }
        subtree.push(self.clone());
        subtree
    }

    pub fn add(&self, pid: u32) -> Result<()> {
        (self.procs_files().iter()).try_for_each(|file| write(file, pid))
    }

    /// Where a process's id is written to add it. This cgroup's comes last, as its limit may
    /// stall a process that adds itself.
    pub(crate) fn procs_files(&self) -> Vec<PathBuf> {
        let all = self.twins.iter().chain([self]);
        Vec::from_iter(all.map(|cgroup| cgroup.dir.join("cgroup.procs")))
    }

    /// Call it before any process is added.
    pub fn limit_memory(&mut self, bytes: u64) -> Result<()> {
        if self.version == Version::V1 {
            return (self.twin(Hierarchy::V1Memory)?).write("memory.limit_in_bytes", bytes);
        }
        let above = self.dir.ancestors().skip(1);
        let above = Vec::from_iter(above.take_while(|dir| *dir != self.mount));
        for dir in above.iter().rev() {
            write(&dir.join("cgroup.subtree_control"), "+memory").map_err(|error| {
                Unsupported(format!(
                    "the memory controller is not passed down: {error:#}"
                ))
            })?;
        }
        self.write("memory.max", bytes)
    }

    pub fn set_limit(&self, limit: Limit) -> Result<()> {
        match self.version {
            Version::V1 => {
                self.write("cpu.cfs_period_us", limit.period_us)?;
                self.write("cpu.cfs_quota_us", limit.quota_us)
            }
            Version::V2 => self.write("cpu.max", format!("{} {}", limit.quota_us, limit.period_us)),
        }
    }

    /// `None` for no limit.
    pub fn quota_us(&self) -> Result<Option<u64>> {
        let file = match self.version {
            Version::V1 => "cpu.cfs_quota_us",
            Version::V2 => "cpu.max",
        };
        let text = self.read(file)?;
        Ok(text
            .split_whitespace()
            .next()
            .and_then(|quota| quota.parse().ok()))
    }

    /// Sets its share of a busy CPU. The default is 100.
    pub fn set_weight(&self, weight: u64) -> Result<()> {
        match self.version {
            Version::V1 => self.write("cpu.shares", weight * 1024 / 100),
            Version::V2 => self.write("cpu.weight", weight),
        }
    }

    /// Gives it the weight of a pod that requests that much.
    pub fn set_request(&self, millicores: u64) -> Result<()> {
        match self.version {
            Version::V1 => self.write("cpu.shares", millicores * 1024 / 1000),
            Version::V2 => self.write("cpu.weight", millicores / 10),
        }
    }

    pub fn set_burst_us(&self, burst_us: u64) -> Result<()> {
        let file = match self.version {
            Version::V1 => "cpu.cfs_burst_us",
            Version::V2 => "cpu.max.burst",
        };
        if !self.dir.join(file).exists() {
            bail!(Unsupported(format!("this kernel has no {file}")));
        }
        self.write(file, burst_us)
    }

    /// Removes the limit. That ends every open window, so the counters are then complete.
    pub fn lift_limit(&self) -> Result<()> {
        match self.version {
            Version::V1 => self.write("cpu.cfs_quota_us", -1),
            Version::V2 => self.write("cpu.max", "max"),
        }
    }

    pub fn stat(&self) -> Result<Stat> {
        let text = self.read("cpu.stat")?;
        Ok(Stat {
            periods: counter(&text, "nr_periods")?,
            throttled_periods: counter(&text, "nr_throttled")?,
            throttled_ns: self.parse_throttled_ns(&text)?,
        })
    }

    /// Time throttled by this cgroup's limit or an ancestor's, summed over CPUs. `limited` names
    /// those levels, for kernels without `cpu.stat.local`.
    pub fn throttled_ns(&self, limited: &[&Self]) -> Result<u64> {
        const LOCAL: &str = "cpu.stat.local";
        match limited {
            _ if self.dir.join(LOCAL).exists() => self.parse_throttled_ns(&self.read(LOCAL)?),
            [level] => Ok(level.stat()?.throttled_ns),
            _ => bail!(Unsupported(
                "without cpu.stat.local, no counter covers two limits".into()
            )),
        }
    }

    /// Removes this cgroup and all below it, waiting for processes that are still exiting.
    pub fn remove(&self) -> Result<()> {
        for cgroup in self.subtree() {
            let what = format!("{} is empty", cgroup.dir.display());
            wait_until(&what, || match fs::remove_dir(&cgroup.dir) {
                Err(error) if error.kind() == ErrorKind::ResourceBusy => Ok(false),
                result => Ok(result.map(|()| true)?),
            })?;
        }
        Ok(())
    }

    fn parse_throttled_ns(&self, text: &str) -> Result<u64> {
        match self.version {
            Version::V1 => counter(text, "throttled_time"),
            Version::V2 => Ok(counter(text, "throttled_usec")? * 1000),
        }
    }

    pub(crate) fn read(&self, file: &str) -> Result<String> {
        let path = self.dir.join(file);
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    pub(crate) fn write(&self, file: &str, value: impl Display) -> Result<()> {
        write(&self.dir.join(file), value)
    }
}

/// A new cgroup for one test, removed with everything below it when dropped. Declare it before the
/// workloads that run in it, so that they end first.
pub struct Sandbox(Cgroup);

impl Sandbox {
    pub fn new() -> Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        let name = format!("throttletrace-test-{}-{count}", process::id());
        let sandbox = Self(Cgroup::home()?.child(&name)?);
        // On a loaded machine, the limit under test must still be what holds a workload back.
        sandbox.set_weight(20 * 100)?;
        Ok(sandbox)
    }
}

impl Deref for Sandbox {
    type Target = Cgroup;

    fn deref(&self) -> &Cgroup {
        &self.0
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let others = [Hierarchy::V1Freezer, Hierarchy::V1Memory, Hierarchy::V2];
        let twins = others.into_iter().filter_map(|it| self.like_in(it).ok());
        let twins = twins.filter(|twin| twin.dir != self.dir && twin.dir.exists());
        for cgroup in twins.chain([self.0.clone()]) {
            if let Err(error) = cgroup.remove() {
                eprintln!("left {} behind: {error:#}", cgroup.dir.display());
            }
        }
    }
}

fn lists(list: &str, name: &str) -> bool {
    list.split(',').any(|listed| listed == name)
}

fn write(path: &Path, value: impl Display) -> Result<()> {
    fs::write(path, value.to_string())
        .with_context(|| format!("cannot write {value} to {}", path.display()))
}

fn counter(text: &str, key: &str) -> Result<u64> {
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    Ok(value
        .with_context(|| format!("no {key} in {text:?}"))?
        .parse()?)
}
