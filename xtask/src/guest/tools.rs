//! The programs that make and run guests, unpacked from Debian with their own libraries.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::apt;
use super::kernel::Arch;
use crate::cache;

/// QEMU comes from backports: 7.2 crashes a guest that patches its own code, as attaching does.
const PACKAGES: [&str; 3] = ["qemu-system-x86", "e2fsprogs", "kmod"];

pub struct Tools {
    root: PathBuf,
}

impl Tools {
    pub fn get() -> Result<Self> {
        Self::with(&PACKAGES)
    }

    fn with(packages: &[&str]) -> Result<Self> {
        let name = cache::name_for("guest-tools", (apt::RELEASE, packages));
        let root = cache::entry(&name, |dir| {
            apt::unpack(&format!("{}-backports", apt::RELEASE), packages, dir)
        })?;
        Ok(Self { root })
    }

    /// With a machine and a CPU for `arch`.
    pub fn qemu(arch: Arch) -> Result<Command> {
        let (tools, program, flags) = match arch {
            Arch::Amd64 => (
                Self::get()?,
                "qemu-system-x86_64",
                &[
                    "-cpu",
                    "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16,+rdrand",
                ][..],
            ),
            Arch::Arm64 => (
                Self::with(&["qemu-system-arm"])?,
                "qemu-system-aarch64",
                &["-machine", "virt", "-cpu", "neoverse-n1"][..],
            ),
        };
        let mut qemu = tools.command(&format!("usr/bin/{program}"), program);
        qemu.args(flags);
        qemu.env("QEMU_MODULE_DIR", tools.libraries().join("qemu"));
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(tools.root.join(firmware));
        }
        Ok(qemu)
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
