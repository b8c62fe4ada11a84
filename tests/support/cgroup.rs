//! Cgroups of the cpu controller, on v1 or v2, and the kernel's own account of their throttling.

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

#[derive(Clone, Debug)]
pub struct Cgroup {
    version: Version,
    mount: PathBuf,
    dir: PathBuf,
}

impl Cgroup {
    /// The top of the hierarchy that holds the cpu controller.
    pub fn root() -> Result<Self> {
        for line in fs::read_to_string("/proc/self/mounts")?.lines() {
            let fields: Vec<_> = line.split(' ').collect();
            let [_, mount, kind, options, ..] = fields[..] else {
                continue;
            };
            let (version, controllers) = match kind {
                "cgroup" => (Version::V1, options.to_owned()),
                "cgroup2" => (
                    Version::V2,
                    read(&Path::new(mount).join("cgroup.controllers"))?,
                ),
                _ => continue,
            };
            if controllers
                .split([',', ' ', '\n'])
                .any(|name| name == "cpu")
            {
                return Ok(Self {
                    version,
                    mount: mount.into(),
                    dir: mount.into(),
                });
            }
        }
        bail!(Unsupported("the cpu controller is not mounted".into()))
    }

    /// Where this process may add cgroups. On v2 that is the root, as a cgroup that holds
    /// processes cannot pass the controller on.
    fn home() -> Result<Self> {
        let mut home = Self::root()?;
        for line in fs::read_to_string("/proc/self/cgroup")?.lines() {
            if let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..]
                && controllers.split(',').any(|name| name == "cpu")
            {
                home.dir
                    .extend(path.split('/').filter(|name| !name.is_empty()));
            }
        }
        Ok(home)
    }

    /// Makes a descendant, and any missing level above it.
    pub fn child(&self, path: &str) -> Result<Self> {
        let mut cgroup = self.clone();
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
        self.write("cgroup.procs", pid)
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
        let text = read(&self.dir.join(file))?;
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
        let text = read(&self.dir.join("cpu.stat"))?;
        Ok(Stat {
            periods: counter(&text, "nr_periods")?,
            throttled_periods: counter(&text, "nr_throttled")?,
            throttled_ns: self.parse_throttled_ns(&text)?,
        })
    }

    /// Time throttled by this cgroup's limit or an ancestor's, summed over CPUs. `limited` names
    /// those levels, for kernels without `cpu.stat.local`.
    pub fn throttled_ns(&self, limited: &[&Self]) -> Result<u64> {
        let local = self.dir.join("cpu.stat.local");
        match limited {
            _ if local.exists() => self.parse_throttled_ns(&read(&local)?),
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

    fn write(&self, file: &str, value: impl ToString) -> Result<()> {
        let (path, value) = (self.dir.join(file), value.to_string());
        fs::write(&path, &value)
            .with_context(|| format!("cannot write {value} to {}", path.display()))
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
        if let Err(error) = self.0.remove() {
            eprintln!("left {} behind: {error:#}", self.dir.display());
        }
    }
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn counter(text: &str, key: &str) -> Result<u64> {
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
    Ok(value
        .with_context(|| format!("no {key} in {text:?}"))?
        .parse()?)
}
