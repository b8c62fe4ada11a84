//! A kernel, and a root file system of Debian packages that holds its modules.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::apt::{self, Apt};
use super::tools::Tools;
use crate::command::CommandExt;
use crate::{cache, files};

const INIT: &str = include_str!("../../guest/init");

/// What every guest has: enough for `init`, shell scripts and network namespaces.
const BASE_PACKAGES: [&str; 12] = [
    "base-files",
    "base-passwd",
    "bash",
    "coreutils",
    "dash",
    "grep",
    "iproute2",
    "kmod",
    "mount",
    "sed",
    "tar",
    "util-linux",
];

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    V6_1,
    #[default]
    #[value(name = "6.12")]
    V6_12,
}

impl Kernel {
    /// Cloud kernels have NVMe and ext4 built in, so they boot with no initramfs.
    fn metapackage(self) -> &'static str {
        match self {
            Self::V6_1 => "linux-image-cloud-amd64",
            Self::V6_12 => "linux-image-6.12-cloud-amd64",
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub struct Image {
    pub kernel: PathBuf,
    pub disk: PathBuf,
}

impl Image {
    /// The image with `packages` on top of the base, made on first use.
    pub fn get(kernel: Kernel, packages: &[&str]) -> Result<Self> {
        let tools = Tools::get()?;
        let packages = [&BASE_PACKAGES, packages].concat();
        let recipe = (apt::RELEASE, kernel.metapackage(), &packages, INIT);
        let name = cache::name_for(&format!("guest-{kernel}"), recipe);
        let dir = cache::entry(&name, |dir| {
            let root = dir.join("root");
            let apt = Apt::new(&dir.join("apt"))?;
            apt.unpack(apt::RELEASE, &packages, &root)?;
            apt.unpack_kernel(kernel.metapackage(), &root)?;
            apt.clean_up()?;
            Self::within(dir).assemble(&tools, &root)?;
            files::remove_dir(&root)
        })?;
        Ok(Self::within(&dir))
    }

    fn within(dir: &Path) -> Self {
        Self {
            kernel: dir.join("vmlinuz"),
            disk: dir.join("root.img"),
        }
    }

    fn assemble(&self, tools: &Tools, root: &Path) -> Result<()> {
        let modules = files::list(&root.join("lib/modules"))?;
        let release = modules.first().and_then(|dir| dir.file_name()?.to_str());
        let release = release.context("the kernel package has no modules")?;
        files::copy(&root.join(format!("boot/vmlinuz-{release}")), &self.kernel)?;
        tools.depmod().arg("-b").arg(root).arg(release).read()?;
        files::write(&root.join("init"), INIT)?;
        for mount_point in ["dev", "proc", "run", "sys", "tmp"] {
            files::create_dir(&root.join(mount_point))?;
        }
        tools
            .mke2fs()
            .args(["-q", "-t", "ext4", "-O", "^has_journal", "-d"])
            .args([root, &self.disk])
            .arg("4G")
            .read()?;
        Ok(())
    }
}
