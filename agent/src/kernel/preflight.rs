//! What tracing needs before anything is loaded. Each check returns what it found.

use std::{fs, path::Path};

use rustix::thread::{CapabilitySet, capabilities};

use crate::lack::Lack;

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const LOCKDOWN_PATH: &str = "sys/kernel/security/lockdown";

pub const GET_PRIVILEGES: &str =
    "Run it with sudo, or from `kubectl debug node/NODE --profile=sysadmin`.";

pub fn privileges() -> Result<String, Lack> {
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
        Err(Lack::new(problem, GET_PRIVILEGES))
    }
}

pub fn lockdown(host_root: &Path) -> Result<String, Lack> {
    let read = |root: &Path| fs::read_to_string(root.join(LOCKDOWN_PATH));
    judge_lockdown(
        &read(host_root)
            .or_else(|_| read(Path::new("/")))
            .unwrap_or_default(),
    )
}

fn judge_lockdown(modes: &str) -> Result<String, Lack> {
    match modes
        .split_once('[')
        .and_then(|(_, rest)| rest.split_once(']'))
    {
        Some(("confidentiality", _)) => Err(Lack::new(
            "the kernel is locked down in confidentiality mode, which forbids BPF to read it",
            "Boot the node with lockdown=integrity, which allows tracing.",
        )),
        Some((mode, _)) => Ok(mode.into()),
        None => Ok("none reported".into()),
    }
}

pub fn read_btf() -> Result<Vec<u8>, Lack> {
    fs::read(BTF_PATH).map_err(|error| {
        Lack::new(
            format!("cannot read the kernel's BTF at {BTF_PATH}: {error}"),
            "Use a kernel built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount the node's /sys.",
        )
    })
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
        let lack = judge_lockdown("none integrity [confidentiality]\n").unwrap_err();
        assert!(lack.remedy.contains("lockdown=integrity"));
    }
}
