//! The Debian kernels that guests can boot.

use std::fmt;

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::apt::RELEASE;

#[derive(Clone, Copy, Default, Hash, PartialEq, ValueEnum)]
pub enum Kernel {
    #[value(name = "5.10")]
    V5_10,
    #[value(name = "6.1")]
    V6_1,
    #[default]
    #[value(name = "6.12")]
    V6_12,
    #[value(name = "6.18")]
    V6_18,
    /// The newest 7.x
    #[value(name = "7")]
    V7,
    #[value(name = "6.1-arm64")]
    V6_1Arm64,
}

/// By Debian's names.
#[derive(Clone, Copy, Hash, PartialEq)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

impl Kernel {
    pub fn arch(self) -> Arch {
        match self {
            Self::V6_1Arm64 => Arch::Arm64,
            _ => Arch::Amd64,
        }
    }

    /// The suite that has it, if [`RELEASE`] and its backports do not.
    pub fn other_suite(self) -> Option<&'static str> {
        const _: () = assert!(matches!(RELEASE.as_bytes(), b"bookworm"));
        match self {
            Self::V5_10 => Some("bullseye"),
            Self::V6_18 | Self::V7 => Some("trixie-backports"),
            Self::V6_1 | Self::V6_12 | Self::V6_1Arm64 => None,
        }
    }

    /// The latest of its series among `packages`. A cloud kernel has NVMe and ext4 built in, so it
    /// boots with no initramfs.
    pub fn pick(self, packages: &str) -> Result<&str> {
        let name = self.to_string();
        let series = format!("linux-image-{}.", name.trim_end_matches("-arm64"));
        let flavour = format!("-cloud-{}", self.arch().name());
        let numbers = |package: &&str| {
            let parts = package.split(|c: char| !c.is_ascii_digit());
            Vec::from_iter(parts.filter_map(|part| part.parse::<u32>().ok()))
        };
        (packages.lines())
            .filter(|package| package.starts_with(&series) && package.ends_with(&flavour))
            .max_by_key(numbers)
            .with_context(|| format!("the mirror has no {series}*{flavour}"))
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_of_a_series_is_picked_by_number() {
        let packages = "linux-image-6.1.0-9-cloud-amd64\nlinux-image-6.1.0-41-cloud-amd64\n\
                        linux-image-6.1.0-42-cloud-amd64-dbg\nlinux-image-6.12.9+deb12-cloud-amd64";
        assert_eq!(
            Kernel::V6_1.pick(packages).unwrap(),
            "linux-image-6.1.0-41-cloud-amd64"
        );
        assert!(Kernel::V6_1Arm64.pick(packages).is_err());
    }
}
