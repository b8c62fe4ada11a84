//! The programs that make and run guests, unpacked from Debian with their own libraries.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::apt::{self, Apt};
use crate::cache;

/// QEMU comes from backports: 7.2 crashes a guest that patches its own code, as attaching does.
const PACKAGES: [&str; 3] = ["qemu-system-x86", "e2fsprogs", "kmod"];

pub struct Tools {
    root: PathBuf,
}

impl Tools {
    pub fn get() -> Result<Self> {
        let name = cache::name_for("guest-tools", (apt::RELEASE, PACKAGES));
        let root = cache::entry(&name, |dir| {
            let apt = Apt::new(&dir.join("apt"))?;
            apt.unpack(&format!("{}-backports", apt::RELEASE), &PACKAGES, dir)?;
            apt.clean_up()
        })?;
        Ok(Self { root })
    }

    pub fn qemu(&self) -> Command {
        let mut qemu = self.command("usr/bin/qemu-system-x86_64", "qemu-system-x86_64");
        qemu.env("QEMU_MODULE_DIR", self.libraries().join("qemu"));
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(self.root.join(firmware));
        }
        qemu
    }

    pub fn mke2fs(&self) -> Command {
        let mut mke2fs = self.command("usr/sbin/mke2fs", "mke2fs");
        mke2fs.env("MKE2FS_CONFIG", self.root.join("etc/mke2fs.conf"));
        mke2fs
    }

    pub fn depmod(&self) -> Command {
        self.command("usr/bin/kmod", "depmod")
    }

    fn libraries(&self) -> PathBuf {
        self.root.join("usr/lib/x86_64-linux-gnu")
    }

    /// Goes through Debian's loader, so that this machine's C library does not matter.
    fn command(&self, program: &str, name: &str) -> Command {
        let mut command = Command::new(self.libraries().join("ld-linux-x86-64.so.2"));
        command
            .arg("--library-path")
            .arg(self.libraries())
            .args(["--argv0", name])
            .arg(self.root.join(program));
        command
    }
}
