//! The name of this node, for a capture's header.

use std::{env, fs, os::unix::fs::MetadataExt};

/// The chart sets it from `spec.nodeName`.
const VARIABLE: &str = "NODE_NAME";
/// The kernel's fixed number for the namespace of host names that it starts with.
const FIRST_NAMESPACE: u64 = 0xEFFF_FFFE;

/// `None` in a pod that was not told, as its host name is its own.
pub fn find() -> Option<String> {
    let namespace = |process| Some(fs::metadata(format!("/proc/{process}/ns/uts")).ok()?.ino());
    let host_name = || {
        // A node may itself be a container, as kind's are.
        let is_the_nodes =
            [Some(FIRST_NAMESPACE), namespace("1")].contains(&Some(namespace("self")?));
        is_the_nodes.then(|| {
            rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .to_lowercase()
        })
    };
    (env::var(VARIABLE).ok().filter(|it| !it.is_empty())).or_else(host_name)
}
