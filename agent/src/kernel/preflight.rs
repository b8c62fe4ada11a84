//! What tracing needs before anything is loaded. Each check returns what it found.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use rustix::thread::{CapabilitySet, capabilities};

use crate::requirement::UnmetRequirement;

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
/// A kernel's BTF has 3 to 8 MiB.
const MAX_BTF_BYTES: u64 = 64 << 20;
const GET_BTF: &str = "Make the file from this very kernel's debug image: `pahole --btf_encode_detached FILE vmlinux`.";
const LOCKDOWN_PATH: &str = "sys/kernel/security/lockdown";

pub const GET_PRIVILEGES: &str =
    "Run it with sudo, or from `kubectl debug node/NODE --profile=sysadmin`.";

pub fn privileges() -> Result<String, UnmetRequirement> {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let needed = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ];
    let lacking = needed
        .iter()
        .filter(|(capability, _)| !held.contains(*capability));
    let lacking: Vec<&str> = lacking.map(|(_, name)| *name).collect();
    if lacking.is_empty() {
        Ok("CAP_BPF and CAP_PERFMON".into())
    } else if held.contains(CapabilitySet::SYS_ADMIN) {
        Ok("CAP_SYS_ADMIN".into())
    } else {
        let problem = format!(
            "tracing needs root: this process lacks {}",
            lacking.join(" and ")
        );
        Err(UnmetRequirement::new(problem, GET_PRIVILEGES))
    }
}

pub fn lockdown(host_root: &Path) -> Result<String, UnmetRequirement> {
    let read = |root: &Path| fs::read_to_string(root.join(LOCKDOWN_PATH));
    judge_lockdown(
        &read(host_root)
            .or_else(|_| read(Path::new("/")))
            .unwrap_or_default(),
    )
}

fn judge_lockdown(modes: &str) -> Result<String, UnmetRequirement> {
    match modes
        .split_once('[')
        .and_then(|(_, rest)| rest.split_once(']'))
    {
        Some(("confidentiality", _)) => Err(UnmetRequirement::new(
            "the kernel is locked down in confidentiality mode, which forbids BPF to read it",
            "Boot the node with lockdown=integrity, which allows tracing.",
        )),
        Some((mode, _)) => Ok(mode.into()),
        None => Ok("none reported".into()),
    }
}

/// BPF programs read the node's clock, so this process must too.
pub fn clock() -> Result<String, UnmetRequirement> {
    judge_offsets(&fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default())
}

fn judge_offsets(offsets: &str) -> Result<String, UnmetRequirement> {
    let monotonic = offsets
        .lines()
        .find_map(|line| line.strip_prefix("monotonic"));
    if monotonic.is_some_and(|offset| offset.split_whitespace().any(|part| part != "0")) {
        return Err(UnmetRequirement::new(
            "this process is in a time namespace whose clock differs from the kernel's",
            "Run it on the node, or in a container without a time offset.",
        ));
    }
    Ok("the kernel's own".into())
}

/// The kernel's types, not yet parsed.
pub struct BtfSource {
    pub bytes: Vec<u8>,
    /// `None` for the kernel's own.
    pub file: Option<PathBuf>,
}

impl BtfSource {
    pub fn unreadable(&self, why: &str) -> UnmetRequirement {
        let problem = format!("cannot parse the BTF: {why}");
        self.blame(UnmetRequirement::new(problem, "Try a newer throttletrace."))
    }

    /// What is wrong with the types is most likely the file's fault, if they came from one.
    pub fn blame(&self, unmet: UnmetRequirement) -> UnmetRequirement {
        match &self.file {
            Some(file) => UnmetRequirement::new(
                format!(
                    "{} is not this kernel's BTF: {}",
                    file.display(),
                    unmet.problem
                ),
                GET_BTF,
            ),
            None => unmet,
        }
    }
}

/// The kernel's own BTF cannot be wrong, so `stand_in` is read only where that is missing.
pub fn read_btf(stand_in: Option<&Path>) -> Result<BtfSource, UnmetRequirement> {
    let file = match (fs::read(BTF_PATH), stand_in) {
        (Ok(bytes), _) => return Ok(BtfSource { bytes, file: None }),
        (Err(_), Some(file)) => file,
        (Err(error), None) => {
            return Err(UnmetRequirement::new(
                format!("cannot read the kernel's BTF at {BTF_PATH}: {error}"),
                "In a container, mount the node's /sys. For a kernel built without CONFIG_DEBUG_INFO_BTF, give --btf FILE.",
            ));
        }
    };
    let bytes = read_btf_file(file).map_err(|error| {
        UnmetRequirement::new(format!("cannot use {}: {error}", file.display()), GET_BTF)
    })?;
    Ok(BtfSource {
        bytes,
        file: Some(file.into()),
    })
}

fn read_btf_file(file: &Path) -> io::Result<Vec<u8>> {
    const MAGIC: u16 = 0xeb9f;
    let mut bytes = Vec::new();
    File::open(file)?
        .take(MAX_BTF_BYTES)
        .read_to_end(&mut bytes)?;
    if !bytes.starts_with(&MAGIC.to_ne_bytes()) {
        return Err(io::Error::other(
            "it is not raw BTF; an archive or an ELF image must be unpacked first",
        ));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_confidentiality_mode_stops_tracing() {
        assert_eq!(
            judge_lockdown("none [integrity] confidentiality\n").unwrap(),
            "integrity"
        );
        assert_eq!(judge_lockdown("").unwrap(), "none reported");
        let unmet = judge_lockdown("none integrity [confidentiality]\n").unwrap_err();
        assert!(unmet.remedy.contains("lockdown=integrity"));
    }

    #[test]
    fn only_an_offset_of_the_monotonic_clock_stops_tracing() {
        assert!(judge_offsets("").is_ok());
        assert!(judge_offsets("monotonic    0    0\nboottime   60    0\n").is_ok());
        assert!(judge_offsets("monotonic  -60    0\nboottime    0    0\n").is_err());
    }
}
