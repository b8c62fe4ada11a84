//! The demo's cgroup, which it makes and removes.

use std::{
    fs,
    path::{Path, PathBuf},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result};

use crate::node::hierarchy::{Hierarchy, Mode};

const PREFIX: &str = "throttletrace-demo-";
const QUOTA_US: u32 = 10_000;
const PERIOD_US: u32 = 100_000;

pub struct DemoCgroup(PathBuf);

/// Our own cgroup, or on v2 the nearest above it that already hands the cpu controller down.
fn parent(hierarchy: &Hierarchy) -> Result<PathBuf> {
    let own = hierarchy.own_cgroup().unwrap_or_else(|| "/".into());
    let hands_down = |folder: &PathBuf| {
        let enabled = fs::read_to_string(folder.join("cgroup.subtree_control")).unwrap_or_default();
        hierarchy.mode != Mode::V2 || enabled.split_whitespace().any(|name| name == "cpu")
    };
    own.ancestors()
        .map(|level| hierarchy.folder(level))
        .find(hands_down)
        .with_context(|| {
            let file = hierarchy.mount_point().join("cgroup.subtree_control");
            format!(
                "no cgroup here can have a CPU limit\nAllow them with `echo +cpu > {}`.",
                file.display()
            )
        })
}

/// A demo that was killed outright leaves its empty cgroup.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let pid = entry
            .file_name()
            .to_str()
            .and_then(|name| name.strip_prefix(PREFIX)?.parse::<u32>().ok());
        if pid.is_some_and(|pid| {
            pid == std::process::id() || !Path::new(&format!("/proc/{pid}")).exists()
        }) {
            // The kernel refuses if it is in use after all.
            let _ = fs::remove_dir(entry.path());
        }
    }
}

impl DemoCgroup {
    pub fn create(hierarchy: &Hierarchy) -> Result<Self> {
        let parent = parent(hierarchy)?;
        remove_abandoned(&parent);
        let folder = parent.join(format!("{PREFIX}{}", std::process::id()));
        fs::create_dir(&folder).map_err(|error| {
            anyhow::anyhow!(
                "cannot make {}: {error}\nThe demo needs root and a writable cgroup tree.",
                folder.display()
            )
        })?;
        let cgroup = Self(folder);
        if hierarchy.mode == Mode::V2 {
            cgroup.write("cpu.max", format!("{QUOTA_US} {PERIOD_US}"))?;
        } else {
            cgroup.write("cpu.cfs_period_us", PERIOD_US.to_string())?;
            cgroup.write("cpu.cfs_quota_us", QUOTA_US.to_string())?;
        }
        Ok(cgroup)
    }

    fn write(&self, file: &str, value: String) -> Result<()> {
        let path = self.0.join(file);
        fs::write(&path, value).with_context(|| format!("cannot write to {}", path.display()))
    }

    pub fn admit(&self, pid: u32) -> Result<()> {
        self.write("cgroup.procs", pid.to_string())
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }
}

impl Drop for DemoCgroup {
    fn drop(&mut self) {
        // The last thread leaves a moment after its process is reaped.
        for _ in 0..100 {
            if fs::remove_dir(&self.0).is_ok() || !self.0.exists() {
                return;
            }
            sleep(Duration::from_millis(20));
        }
        log::warn!("cannot remove {}", self.0.display());
    }
}
