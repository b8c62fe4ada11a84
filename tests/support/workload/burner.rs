//! Threads that spend a cgroup's quota.

use std::fs::File;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::{Process, Role, pin, receive, send, spawn_thread, spend_cpu};
use crate::cgroup::Cgroup;
use crate::clock::{MS, Span, monotonic_ns};

/// Anything shorter is an interrupt or a page fault.
const SHORTEST_GAP_NS: u64 = MS / 4;

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Load {
    /// Threads that never sleep.
    Busy { threads: usize },
    /// Threads that work and sleep in turn.
    Sleepy {
        threads: usize,
        work_us: u64,
        sleep_us: u64,
    },
    /// Threads that are busy together for so long, and then rest for as long.
    Periodic { threads: usize, each_ms: u64 },
    /// One thread on one CPU, in long system calls. From Linux 6.18 a limit cannot interrupt those.
    InKernel { cpu: usize },
    /// One busy thread on one CPU, which notes each gap in its own clock.
    Stopwatch { cpu: usize },
    /// Two threads that yield one CPU to each other, which is the fastest way to switch.
    Yielding { cpu: usize },
}

pub struct Burner(Process);

impl Burner {
    pub fn start(cgroup: &Cgroup, load: Load) -> Result<Self> {
        let process = Process::spawn(cgroup, &Role::Burner(load))?;
        process.receive::<()>()?;
        Ok(Self(process))
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    pub fn move_to(&self, cgroup: &Cgroup) -> Result<()> {
        cgroup.add(self.pid())
    }

    /// Ends a [`Load::Stopwatch`], and returns the times when it did not run.
    pub fn gaps(mut self) -> Result<Vec<Span>> {
        self.0.send(&())?;
        self.0.receive()
    }
}

pub(super) fn run(load: Load) -> Result<()> {
    let (threads, work_ns, sleep) = match load {
        Load::Busy { threads } => (threads, 100 * MS, Duration::ZERO),
        Load::Sleepy {
            threads,
            work_us,
            sleep_us,
        } => (threads, work_us * 1000, Duration::from_micros(sleep_us)),
        Load::Periodic { threads, each_ms } => return periodic(threads, each_ms * MS),
        Load::InKernel { cpu } => return in_kernel(cpu),
        Load::Stopwatch { cpu } => return stopwatch(cpu),
        Load::Yielding { cpu } => return yielding(cpu),
    };
    for _ in 0..threads {
        spawn_thread(move || {
            loop {
                spend_cpu(work_ns);
                thread::sleep(sleep);
            }
        });
    }
    send(&())?;
    receive::<()>().map(drop)
}

fn periodic(threads: usize, each_ns: u64) -> Result<()> {
    for _ in 0..threads {
        spawn_thread(move || {
            loop {
                match monotonic_ns() % (2 * each_ns) {
                    ns if ns < each_ns => spend_cpu(MS),
                    ns => thread::sleep(Duration::from_nanos(2 * each_ns - ns)),
                }
            }
        });
    }
    send(&())?;
    receive::<()>().map(drop)
}

fn in_kernel(cpu: usize) -> Result<()> {
    pin(Some(cpu))?;
    let (mut random, mut buffer) = (File::open("/dev/urandom")?, vec![0; 2 << 20]);
    spawn_thread(move || {
        loop {
            random.read_exact(&mut buffer)?;
        }
    });
    send(&())?;
    receive::<()>().map(drop)
}

fn yielding(cpu: usize) -> Result<()> {
    pin(Some(cpu))?;
    for _ in 0..2 {
        spawn_thread(|| {
            loop {
                thread::yield_now();
            }
        });
    }
    send(&())?;
    receive::<()>().map(drop)
}

fn stopwatch(cpu: usize) -> Result<()> {
    pin(Some(cpu))?;
    let stop = AtomicBool::new(false);
    let gaps = thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut gaps = Vec::new();
            let mut start_ns = monotonic_ns();
            send(&())?;
            let mut last_round = false;
            // One more round after the stop, for a gap that it arrived in.
            while !last_round {
                last_round = stop.load(Ordering::Relaxed);
                let end_ns = monotonic_ns();
                if end_ns - start_ns >= SHORTEST_GAP_NS {
                    gaps.push(Span { start_ns, end_ns });
                }
                start_ns = end_ns;
            }
            anyhow::Ok(gaps)
        });
        let asked = receive::<()>();
        stop.store(true, Ordering::Relaxed);
        asked?;
        watcher.join().map_err(|_| anyhow!("a thread panicked"))?
    })?;
    send(&gaps)
}
