//! What kubelet's own files say of it.

use std::{fs, path::Path};

use serde_json::Value;

/// False under the static CPU manager. `None` if its file is elsewhere, or is not mounted.
pub fn resizes_guaranteed(host_root: &Path) -> Option<bool> {
    let state = fs::read(host_root.join("var/lib/kubelet/cpu_manager_state")).ok()?;
    let state: Value = serde_json::from_slice(&state).ok()?;
    Some(state["policyName"].as_str()? != "static")
}
