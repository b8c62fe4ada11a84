//! A kernel, and a root file system of Debian packages that holds its modules.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::apt::{self, Apt};
use super::kernel::{Arch, Kernel};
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

pub struct Image {
    pub kernel: PathBuf,
    pub disk: PathBuf,
    pub arch: Arch,
}

impl Image {
    /// The image with `packages` on top of the base, made on first use.
    pub fn get(kernel: Kernel, packages: &[&str]) -> Result<Self> {
        let tools = Tools::get()?;
        let packages = [&BASE_PACKAGES, packages].concat();
        let recipe = (apt::RELEASE, kernel.to_string(), &packages, INIT);
        let name = cache::name_for(&format!("guest-{kernel}"), recipe);
        let dir = cache::entry(&name, |dir| {
            let root = dir.join("root");
            let apt = Apt::new(&dir.join("apt"), kernel.arch(), None)?;
            apt.unpack(apt::RELEASE, &packages, &root)?;
            let apt = match kernel.other_suite() {
                Some(suite) => apt
                    .clean_up()
                    .and_then(|()| Apt::new(&dir.join("apt"), kernel.arch(), Some(suite)))?,
                None => apt,
            };
            apt.unpack_kernel(kernel, &root)?;
            apt.clean_up()?;
            Self::within(dir, kernel).assemble(&tools, &root)?;
            files::remove_dir(&root)
        })?;
        Ok(Self::within(&dir, kernel))
    }

    fn within(dir: &Path, kernel: Kernel) -> Self {
        Self {
            kernel: dir.join("vmlinuz"),
            disk: dir.join("root.img"),
            arch: kernel.arch(),
        }
    }

    fn assemble(&self, tools: &Tools, root: &Path) -> Result<()> {
        let modules = files::list(&root.join("lib/modules"))?;
        let release = modules.first().and_then(|dir| dir.file_name()?.to_str());
        let release = release.context("the kernel package has no modules")?;
        // Later packages keep it beside the modules.
        let places = [
            format!("boot/vmlinuz-{release}"),
            format!("lib/modules/{release}/vmlinuz"),
        ];
        let kernel = places
            .map(|place| root.join(place))
            .into_iter()
            .find(|path| path.exists());
        files::copy(
            &kernel.context("the kernel package has no image")?,
            &self.kernel,
        )?;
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
