//! Static executables: the one to ship, and those that run in guests.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::guest::Arch;
use crate::toolchain::Toolchain;
use crate::workspace::{self, PRODUCT, Workspace};
use crate::{cross, files};

/// Builds `target/dist/throttletrace`, and returns its path.
pub fn build(workspace: &Workspace) -> Result<PathBuf> {
    build_for(workspace, None)
}

/// With `Arch::Arm64` it is `target/dist/arm64/throttletrace`; otherwise it is for this machine.
pub fn build_for(workspace: &Workspace, arch: Option<Arch>) -> Result<PathBuf> {
    let mut build = workspace.cargo("build");
    let built = static_for(build.args(["--package", PRODUCT]), PRODUCT, arch)?;
    let folder = if arch == Some(Arch::Arm64) {
        "dist/arm64"
    } else {
        "dist"
    };
    let shipped = workspace.target.join(folder).join(PRODUCT);
    files::copy(&built, &shipped)?;
    Ok(shipped)
}

/// Runs a Cargo build with static linking, and returns the executable `name`.
pub fn static_executable(build: &mut Command, name: &str) -> Result<PathBuf> {
    static_for(build, name, None)
}

pub fn static_for(build: &mut Command, name: &str, arch: Option<Arch>) -> Result<PathBuf> {
    let target = match arch {
        Some(Arch::Arm64) => cross::prepare(build).map(|()| cross::TARGET.into())?,
        _ => Toolchain::detect()?.host,
    };
    // Naming the target keeps the flag from procedural macros, which cannot be static.
    build
        .args(["--release", "--target", &target])
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
    let path = workspace::executable(build, name)?;
    let dynamic = has_interpreter(&files::read(&path)?)
        .with_context(|| format!("{} is not a 64-bit Linux executable", path.display()))?;
    ensure!(
        !dynamic,
        "{} needs a dynamic loader; check Cargo's configuration for linker settings",
        path.display()
    );
    Ok(path)
}

/// Whether a little-endian ELF64 file names a dynamic loader. `None` for any other file.
pub fn has_interpreter(elf: &[u8]) -> Option<bool> {
    const PT_INTERP: u32 = 3;

    elf.strip_prefix(b"\x7fELF\x02\x01")?;
    let table = u64::from_le_bytes(*elf.get(0x20..)?.first_chunk()?);
    let size = u16::from_le_bytes(*elf.get(0x36..)?.first_chunk()?);
    let count = u16::from_le_bytes(*elf.get(0x38..)?.first_chunk()?);
    let headers = elf.get(usize::try_from(table).ok()?..)?;
    (0..usize::from(count)).try_fold(false, |found, index| {
        let header = headers.get(index * usize::from(size)..)?;
        Some(found || u32::from_le_bytes(*header.first_chunk()?) == PT_INTERP)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn elf(segment_types: &[u32]) -> Vec<u8> {
        let mut file = b"\x7fELF\x02\x01".to_vec();
        file.resize(64, 0);
        file[0x20] = 64;
        file[0x36] = 56;
        file[0x38] = segment_types.len().try_into().unwrap();
        for segment_type in segment_types {
            file.extend(segment_type.to_le_bytes());
            file.extend([0; 52]);
        }
        file
    }

    #[test]
    fn only_an_interpreter_segment_makes_an_executable_dynamic() {
        // A static position-independent executable has a dynamic segment (2) too.
        assert_eq!(has_interpreter(&elf(&[1, 2])), Some(false));
        assert_eq!(has_interpreter(&elf(&[6, 3, 1, 2])), Some(true));
    }

    #[test]
    fn other_files_get_no_answer() {
        assert_eq!(has_interpreter(b"#!/bin/sh\n"), None);
        assert_eq!(has_interpreter(&elf(&[1, 1])[..100]), None);
    }
}
