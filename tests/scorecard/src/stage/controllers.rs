//! A container's memory limit and its freezer, on cgroup v1 or v2.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use throttletrace_tests::Unsupported;
use throttletrace_tests::cgroup::Cgroup;
use throttletrace_tests::clock::wait_until;

/// The container's cgroup in one v1 hierarchy, below this process's own. Removed when dropped.
pub struct Twin {
    own: PathBuf,
    dir: PathBuf,
}

impl Twin {
    /// `None` if the controller has no v1 hierarchy.
    fn new(controller: &str, container: &Cgroup) -> Result<Option<Self>> {
        let has = |list: &str| list.split(',').any(|name| name == controller);
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let mount = mounts
            .lines()
            .find_map(|line| match Vec::from_iter(line.split(' '))[..] {
                [_, mount, "cgroup", options, ..] if has(options) => Some(mount),
                _ => None,
            });
        let cgroups = fs::read_to_string("/proc/self/cgroup")?;
        let own = cgroups
            .lines()
            .find_map(|line| match Vec::from_iter(line.splitn(3, ':'))[..] {
                [_, controllers, path] if has(controllers) => Some(path),
                _ => None,
            });
        let Some((mount, own)) = mount.zip(own) else {
            return Ok(None);
        };
        let own = Path::new(mount).join(own.trim_start_matches('/'));
        let dir = own.join(container.path().trim_start_matches('/'));
        fs::create_dir_all(&dir)
            .map_err(|error| Unsupported(format!("cannot make a {controller} cgroup: {error}")))?;
        Ok(Some(Self { own, dir }))
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        let gone = || Ok(fs::remove_dir(&self.dir).is_ok());
        if let Err(error) = wait_until("it is empty", gone) {
            eprintln!("left {} behind: {error:#}", self.dir.display());
        }
        // A level that another scenario still uses is not empty, and stays.
        let above = self.dir.ancestors().skip(1);
        let _ = (above.take_while(|dir| *dir != self.own)).try_for_each(fs::remove_dir);
    }
}

/// On v1 the container's processes must join the cgroup that is returned too.
pub fn limit_memory(sandbox: &Cgroup, container: &Cgroup, mib: u64) -> Result<Option<Twin>> {
    let bytes = (mib << 20).to_string();
    if let Some(twin) = Twin::new("memory", container)? {
        write(&twin.dir.join("memory.limit_in_bytes"), &bytes)?;
        return Ok(Some(twin));
    }
    let above = container.dir().ancestors().skip(1);
    let above = Vec::from_iter(above.take_while(|dir| dir.starts_with(sandbox.dir())));
    for dir in above.iter().rev() {
        fs::write(dir.join("cgroup.subtree_control"), "+memory").map_err(|error| {
            Unsupported(format!("the memory controller is not passed down: {error}"))
        })?;
    }
    write(&container.dir().join("memory.max"), &bytes).map(|()| None)
}

pub struct Freezer {
    pub twin: Option<Twin>,
    file: PathBuf,
    /// What to write there to freeze, and to thaw.
    words: [&'static str; 2],
}

impl Freezer {
    pub fn new(container: &Cgroup) -> Result<Self> {
        let file = container.dir().join("cgroup.freeze");
        if file.exists() {
            let (twin, words) = (None, ["1", "0"]);
            return Ok(Self { twin, file, words });
        }
        let twin = Twin::new("freezer", container)?
            .ok_or_else(|| Unsupported("the freezer is not mounted".into()))?;
        Ok(Self {
            file: twin.dir.join("freezer.state"),
            twin: Some(twin),
            words: ["FROZEN", "THAWED"],
        })
    }

    /// It thaws before it returns, as on v1 a frozen process cannot even be killed.
    pub fn while_frozen<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let [freeze, thaw] = self.words;
        write(&self.file, freeze)?;
        let result = work();
        write(&self.file, thaw).map(|()| result)
    }
}

fn write(path: &Path, value: &str) -> Result<()> {
    fs::write(path, value).with_context(|| format!("cannot write {value} to {}", path.display()))
}
