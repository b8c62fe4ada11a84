//! How often the kernel skipped a hook that finds a probe or its reads and writes.
//!
//! It skips a program that is already running on that CPU, because an interrupt or another task
//! cut in. No BPF code runs then, so only the kernel can count it, which 5.10 does not.

use std::{
    fs::File,
    os::fd::{AsFd, AsRawFd},
};

use aya::Ebpf;

use crate::small_file::content;

/// The socket hooks, which run with interrupts on.
const PROGRAMS: [&str; 5] = [
    "socket_state",
    "socket_read",
    "socket_accept",
    "send_function",
    "send_tracepoint",
];

/// The fdinfo of each of those that is loaded, with its last count. aya has no accessor for that.
pub struct Skips(Vec<(File, u64)>);

impl Skips {
    pub fn of(ebpf: &Ebpf) -> Self {
        let open = |name| {
            let descriptor = ebpf.program(name)?.fd().ok()?.as_fd().as_raw_fd();
            let file = File::open(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
            read(&file).map(|_| (file, 0))
        };
        Self(PROGRAMS.into_iter().filter_map(open).collect())
    }

    /// Since the programs were loaded. It never falls.
    pub fn total(&mut self) -> u64 {
        for (file, count) in &mut self.0 {
            *count = read(file).unwrap_or(*count);
        }
        self.0.iter().map(|(_, count)| count).sum()
    }
}

fn read(file: &File) -> Option<u64> {
    let text = content(file)?;
    let mut lines = text.lines();
    let count = lines.find_map(|line| line.strip_prefix("recursion_misses:"))?;
    count.trim().parse().ok()
}
