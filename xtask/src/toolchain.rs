//! The Rust toolchain in use, and the parts that a BPF build adds to it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::CommandExt;
use crate::{cache, conda, workspace};

/// The last release that uses rustc's own LLVM. Later ones need a system LLVM.
const BPF_LINKER_VERSION: &str = "0.10.4";

pub struct Toolchain {
    pub release: String,
    pub host: String,
    sysroot: PathBuf,
}

impl Toolchain {
    pub fn detect() -> Result<Self> {
        let version = Command::new("rustc").arg("-vV").read()?;
        let field = |name: &str| {
            let value = version.lines().find_map(|line| line.strip_prefix(name));
            let value = value.with_context(|| format!("`rustc -vV` printed no `{name}` line"))?;
            anyhow::Ok(value.trim().to_owned())
        };
        let sysroot = Command::new("rustc").arg("--print=sysroot").read()?;
        Ok(Self {
            release: field("release:")?,
            host: field("host:")?,
            sysroot: sysroot.trim_end().into(),
        })
    }

    /// The source of the standard library, as `core` is not shipped built for BPF.
    pub fn library_source(&self) -> Result<PathBuf> {
        const LIBRARY: &str = "lib/rustlib/src/rust/library";
        let own = self.sysroot.join(LIBRARY);
        if own.exists() {
            return Ok(own);
        }
        if !conda::is_cached("rust-src", &self.release)? {
            let rustup = Command::new("rustup")
                .args(["component", "add", "rust-src"])
                .read();
            if rustup.is_ok() && own.exists() {
                return Ok(own);
            }
        }
        let prefix = conda::package("rust-src", &self.release)
            .context("rust-src is missing, and `rustup component add rust-src` did not add it")?;
        Ok(prefix.join(LIBRARY))
    }

    /// The copy of llvm-objcopy that rustc itself strips with.
    pub fn objcopy(&self) -> Result<Command> {
        let tools = self.sysroot.join("lib/rustlib").join(&self.host);
        let objcopy = tools.join("bin/rust-objcopy");
        ensure!(
            objcopy.exists(),
            "{} is missing; use a toolchain from rustup",
            objcopy.display()
        );
        let mut command = Command::new(objcopy);
        command.env("LD_LIBRARY_PATH", self.sysroot.join("lib"));
        Ok(command)
    }
}

/// Builds bpf-linker on first use, and returns its path.
pub fn bpf_linker() -> Result<PathBuf> {
    let entry = cache::entry(&format!("bpf-linker-{BPF_LINKER_VERSION}"), |dir| {
        workspace::cargo()
            .args(["install", "--quiet", "--locked", "bpf-linker"])
            .args(["--version", BPF_LINKER_VERSION, "--root"])
            .arg(dir)
            // The work is done inside LLVM, so optimising the wrapper only slows the set-up.
            .arg("--debug")
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .read()
            .map(drop)
    })?;
    Ok(entry.join("bin/bpf-linker"))
}
