//! Time that can be compared between processes, and bounded waits.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// How long to wait for something that should be quick. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Nanoseconds in a millisecond.
pub const MS: u64 = 1_000_000;

pub fn monotonic_ns() -> u64 {
    read_ns(ClockId::Monotonic)
}

pub fn thread_cpu_ns() -> u64 {
    read_ns(ClockId::ThreadCPUTime)
}

fn read_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec.unsigned_abs() * 1_000_000_000 + time.tv_nsec.unsigned_abs()
}

pub fn sleep_ms(ms: u64) {
    thread::sleep(Duration::from_millis(ms));
}

/// Polls until `done`, for at most [`PATIENCE`].
pub fn wait_until(what: &str, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !done()? {
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep_ms(20);
    }
    Ok(())
}

/// An interval of `CLOCK_MONOTONIC`.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Span {
    pub fn length_ns(self) -> u64 {
        self.end_ns - self.start_ns
    }

    pub fn overlap_ns(self, other: Self) -> u64 {
        let end_ns = self.end_ns.min(other.end_ns);
        end_ns.saturating_sub(self.start_ns.max(other.start_ns))
    }
}
