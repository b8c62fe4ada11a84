//! Runs a job in an emulated Debian machine that has no network.
//!
//! A job is a folder of `xtask/guest`, laid over the guest's root along with `common`. Its
//! `/job/main` runs as root, and whatever it leaves in `/out` comes back.

pub mod apt;
mod image;
mod kernel;
mod tools;

use std::env::consts::{ARCH, OS};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub use self::image::Image;
pub use self::kernel::{Arch, Kernel};
use self::tools::Tools;
use crate::command::{CommandExt, Transcript};
use crate::files;
use crate::workspace::Workspace;

const OUT_DISK_BYTES: u64 = 1 << 30;

/// Why guests cannot be run on this machine, if they cannot.
pub fn why_unavailable() -> Option<String> {
    if (OS, ARCH) != ("linux", "x86_64") {
        return Some("guests run this machine's binaries, so they need x86-64 Linux".into());
    }
    apt::why_unavailable()
}

pub struct Guest {
    dir: PathBuf,
    image: Image,
    pub cpus: u32,
    _lock: std::fs::File,
}

impl Guest {
    /// Where the guest `name` is staged, and where the logs of its run stay.
    pub fn dir(workspace: &Workspace, name: &str) -> PathBuf {
        workspace.target.join("guest").join(name)
    }

    pub fn new(workspace: &Workspace, name: &str, image: Image, job: &Path) -> Result<Self> {
        let dir = Self::dir(workspace, name);
        let _lock = files::lock(&dir.with_added_extension("lock"))?;
        files::fresh_dir(&dir)?;
        for layer in [&workspace.root.join("xtask/guest/common"), job] {
            files::copy_tree(layer, &dir.join("in"))?;
        }
        Ok(Self {
            dir,
            image,
            cpus: 2,
            _lock,
        })
    }

    /// Lays the files below `from` over the guest's `folder`, which is named from its root.
    pub fn overlay(&self, from: &Path, folder: &str) -> Result<()> {
        files::copy_tree(from, &self.dir.join("in").join(folder))
    }

    /// Puts a program on the guest's PATH.
    pub fn install(&self, name: &str, program: &Path) -> Result<()> {
        self.add(program, &format!("usr/local/bin/{name}"))
    }

    /// Copies a file to `path`, which is named from the guest's root.
    pub fn add(&self, file: &Path, path: &str) -> Result<()> {
        files::copy(file, &self.dir.join("in").join(path))
    }

    /// Sets the job's environment.
    pub fn set_env(&self, variables: &[(&str, String)]) -> Result<()> {
        let lines = variables
            .iter()
            .map(|(name, value)| format!("export {name}={}\n", shell_quote(value)));
        files::write(&self.dir.join("in/job/env"), lines.collect::<String>())
    }

    /// Where the guest's `/out` is after the run.
    pub fn out(&self) -> PathBuf {
        self.dir.join("out")
    }

    /// Boots, runs the job and powers off. Returns the job's output and status.
    pub fn run(&self, limit: Duration) -> Result<Transcript> {
        self.pack_disks()?;
        let result = self.boot(limit);
        files::remove_dir(&self.dir.join("disks"))?;
        let console = self.dir.join("console.log");
        result.with_context(|| format!("the guest did not finish (see {})", console.display()))
    }

    /// Cloud kernels cannot mount a host folder, so files travel as tar archives on raw disks.
    fn pack_disks(&self) -> Result<()> {
        files::create_dir(&self.dir.join("disks"))?;
        self.tar()
            .args(["--create", "--file=disks/in", "--directory=in"])
            .args(["--owner=0", "--group=0", "."])
            .run()?;
        files::remove_dir(&self.dir.join("in"))?;
        files::resize(&self.dir.join("disks/out"), OUT_DISK_BYTES)
    }

    fn boot(&self, limit: Duration) -> Result<Transcript> {
        let Transcript { stdout, status } = self.qemu()?.watch(limit)?;
        ensure!(status.success(), "QEMU failed ({status})");
        files::create_dir(&self.out())?;
        self.tar()
            .args(["--extract", "--file=disks/out", "--directory=out"])
            .run()?;
        let code: i32 = files::read_text(&self.out().join("status"))
            .context("it stopped before the job ended")?
            .trim()
            .parse()?;
        let status = ExitStatus::from_raw(code << 8);
        Ok(Transcript { stdout, status })
    }

    fn tar(&self) -> Command {
        let mut tar = Command::new("tar");
        tar.current_dir(&self.dir);
        tar
    }

    fn qemu(&self) -> Result<Command> {
        // QEMU's options are separated by commas, so one in a path is written twice.
        let root = self.image.disk.display().to_string().replace(',', ",,");
        let mut qemu = Tools::qemu(self.image.arch)?;
        qemu.current_dir(&self.dir)
            .env("TMPDIR", self.dir.join("disks"))
            .args(["-nodefaults", "-no-user-config", "-no-reboot"])
            .args(["-accel", "tcg,thread=multi", "-m", "3072"])
            .args(["-smp", &self.cpus.to_string()])
            .args([
                "-nic",
                "none",
                "-display",
                "none",
                "-serial",
                "file:console.log",
            ]);
        // The kernel gets one port and the job another, so they never mix.
        let (console, job_port) = match self.image.arch {
            Arch::Amd64 => ("ttyS0", "-serial stdio"),
            Arch::Arm64 => (
                "ttyAMA0",
                "-chardev stdio,id=job -device virtio-serial-pci -device virtconsole,chardev=job",
            ),
        };
        qemu.args(job_port.split(' '));
        for (id, file, device) in [
            ("root", format!("{root},snapshot=on"), "nvme"),
            ("in", "disks/in".into(), "virtio-blk-pci"),
            ("out", "disks/out".into(), "virtio-blk-pci"),
        ] {
            qemu.arg("-drive")
                .arg(format!(
                    "id={id},if=none,format=raw,cache=unsafe,file={file}"
                ))
                .arg("-device")
                .arg(format!("{device},drive={id},serial={id}"));
        }
        qemu.arg("-kernel").arg(&self.image.kernel);
        qemu.arg("-append").arg(format!(
            "console={console} quiet panic=-1 oops=panic root=/dev/nvme0n1 rootwait rw \
             mitigations=off tsc=reliable no_timer_check init=/bin/bash -- /init"
        ));
        Ok(qemu)
    }
}

fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_value_reaches_the_shell_unchanged() {
        let value = "it's $HOME; `id` \\ \"x\"";
        let script = format!("printf %s {}", shell_quote(value));
        assert_eq!(
            Command::new("sh").args(["-c", &script]).read().unwrap(),
            value
        );
    }
}
