//! How often the kernel skipped our hooks.
//!
//! It skips a program that is already running on that CPU, because an interrupt or another task
//! cut in. No BPF code runs then, so only the kernel can count it, which 5.10 does not.

use std::{
    fs::File,
    os::fd::{AsFd, AsRawFd},
};

use aya::Ebpf;

use crate::small_file::content;
use throttletrace_core::reduce::Skipped;

/// Each does the other's job.
const TWINS: [&str; 2] = ["socket_state", "socket_again"];
/// The rest of those that run with interrupts on.
const OTHERS: [&str; 8] = [
    "socket_read",
    "socket_accept",
    "send_function",
    "send_tracepoint",
    "syscall_turns",
    "syscall_sends",
    "softirq_entry",
    "softirq_exit",
];

/// A program's fdinfo, with its last count. aya has no accessor for that.
struct Count(File, u64);

impl Count {
    fn of(ebpf: &Ebpf, name: &str) -> Option<Self> {
        let descriptor = ebpf.program(name)?.fd().ok()?.as_fd().as_raw_fd();
        let file = File::open(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
        read(&file).map(|count| Self(file, count))
    }

    fn rise(&mut self) -> u64 {
        let now = read(&self.0).unwrap_or(self.1);
        now.saturating_sub(std::mem::replace(&mut self.1, now))
    }
}

pub struct Skips {
    twins: Vec<Count>,
    others: Vec<Count>,
}

impl Skips {
    pub fn of(ebpf: &Ebpf) -> Self {
        let counts = |names: &[&str]| {
            names
                .iter()
                .filter_map(|name| Count::of(ebpf, name))
                .collect()
        };
        Self {
            twins: counts(&TWINS),
            others: counts(&OTHERS),
        }
    }

    /// Since the last call.
    pub fn take(&mut self) -> Skipped {
        let twins = Vec::from_iter(self.twins.iter_mut().map(Count::rise));
        Skipped {
            all: self
                .others
                .iter_mut()
                .map(Count::rise)
                .chain(twins.iter().copied())
                .sum(),
            changes: twins.into_iter().min().unwrap_or(0),
        }
    }
}

fn read(file: &File) -> Option<u64> {
    let text = content(file)?;
    let mut lines = text.lines();
    let count = lines.find_map(|line| line.strip_prefix("recursion_misses:"))?;
    count.trim().parse().ok()
}
