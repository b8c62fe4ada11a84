//! The name of this node, for a capture's header.

use std::{env, fs};

/// The chart sets it from `spec.nodeName`.
const VARIABLE: &str = "NODE_NAME";

/// `None` in a pod that was not told, as its host name is its own.
pub fn find() -> Option<String> {
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/uts")).ok();
    let host_name = || {
        (namespace("self")? == namespace("1")?).then(|| {
            rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .to_lowercase()
        })
    };
    (env::var(VARIABLE).ok().filter(|it| !it.is_empty())).or_else(host_name)
}
