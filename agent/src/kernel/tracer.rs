//! The loaded object. Dropping it, or dying, unloads everything: nothing is pinned.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, HashMap, MapData, RingBuf},
    util::{nr_cpus, online_cpus},
};
use aya_log::EbpfLogger;
use rustix::time::{ClockId, clock_gettime};

use super::{
    hooks::{Hooked, os_error},
    load::{self, Choice},
    memory,
    skips::Skips,
};
use crate::requirement::UnmetRequirement;
use throttletrace_core::{
    record::{
        Record,
        abi::{
            Followed, FollowedRecord, GoLayout, MAX_FOLLOWED, MAX_SCOPES, RING_BYTES, command,
            visit,
        },
    },
    units::{CgroupId, Cpu, SECOND, Time},
};

/// Each run takes 16 steps, two to a cgroup, so this covers 65,536 cgroups.
const MAX_WALK_RUNS: u64 = 8192;

pub fn clock_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

pub fn now() -> Time {
    Time(clock_ns(ClockId::Monotonic))
}

pub struct Tracer {
    ebpf: Ebpf,
    ring: RingBuf<MapData>,
    scopes: HashMap<MapData, u64, u8>,
    followed: HashMap<MapData, u64, [u8; size_of::<Followed>()]>,
    seeded: Array<MapData, u32>,
    lost: u64,
    skips: Skips,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    cpus: u32,
    pub hooked: Vec<Hooked>,
}

impl Tracer {
    /// Loads the object and attaches what it can; `hooked` tells how each hook fared. With
    /// `follow_all`, every connection that comes in is reported, not only a prober's.
    pub fn load(choice: &Choice, follow_all: bool) -> Result<Self> {
        Self::load_for_requests(choice, follow_all, &[])
    }

    /// The same, with the hooks that time requests on these ports, if there are any.
    pub fn load_for_requests(choice: &Choice, follow_all: bool, ports: &[u16]) -> Result<Self> {
        let cpus = nr_cpus()
            .map_err(|(_, error)| error)
            .context("cannot count the CPUs")? as u32;
        let (mut ebpf, hooked) = load::load(choice, follow_all, ports, cpus)?;
        memory::keep_little();
        memory::release_heap();
        let verbose = log::log_enabled!(log::Level::Debug);
        let logger = verbose.then(|| EbpfLogger::init(&mut ebpf)).transpose()?;
        let mut take = |name: &'static str| ebpf.take_map(name).context(name);
        Ok(Self {
            ring: take("RECORDS")?.try_into()?,
            scopes: take("SCOPES")?.try_into()?,
            followed: take("FOLLOWED")?.try_into()?,
            seeded: take("SEEDED")?.try_into()?,
            lost: 0,
            skips: Skips::of(&ebpf),
            ebpf,
            logger,
            cpus,
            hooked,
        })
    }

    /// The first hook that tracing cannot do without and does not have.
    pub fn unmet(&self) -> Option<UnmetRequirement> {
        self.hooked
            .iter()
            .find_map(|hooked| hooked.using.clone().err())
    }

    /// Starts to trace these cgroups and all below them, from the state that they are in now.
    /// It can be called only once.
    pub fn trace(&mut self, scopes: &[CgroupId]) -> Result<()> {
        for scope in scopes {
            self.scopes.insert(scope.0, 1, 0).with_context(|| {
                format!(
                    "cannot trace over {MAX_SCOPES} targets; name the cgroup above them instead"
                )
            })?;
        }
        // A CPU that is left out gets its starting point from the first hook to fire there.
        for cpu in self.walk(visit::SEED)? {
            self.seeded.set(cpu, 1, 0)?;
        }
        // Only now, as the walk may meet a cgroup that has just been freed.
        self.run("control", [command::SCOPES_NAMED, 0, 0], None)
            .map(drop)
    }

    /// Starts to sample requests, or changes the odds, which are a power of two.
    pub fn sample_requests(&self, one_in: u32) -> Result<()> {
        self.run("control", [command::SAMPLE, one_in.into(), 0], None)
            .map(drop)
    }

    /// Has the kernel report the windows that no hook saw.
    pub fn recheck(&self) -> Result<()> {
        self.walk(visit::RECHECK).map(drop)
    }

    /// Returns the CPUs on which it came to the end.
    fn walk(&self, visit: u64) -> Result<Vec<u32>> {
        let went_offline = |error: &anyhow::Error| {
            os_error(error.as_ref()).is_some_and(|os| os.raw_os_error() == Some(libc::ENXIO))
        };
        let online = online_cpus().map_err(|(_, error)| error);
        let mut done = Vec::new();
        for cpu in online.context("cannot list the CPUs")? {
            let mut runs =
                (0..MAX_WALK_RUNS).map(|run| self.run("walk", [run, visit, 0], Some(cpu)));
            match runs.find(|more| !matches!(more, Ok(1))) {
                Some(Ok(_)) => done.push(cpu),
                Some(Err(error)) if !went_offline(&error) => {
                    return Err(error.context(format!("cannot read the run queues of CPU {cpu}")));
                }
                _ => {}
            }
        }
        Ok(done)
    }

    fn run(&self, name: &'static str, arguments: [u64; 3], cpu: Option<u32>) -> Result<u32> {
        load::run(&self.ebpf, name, arguments, cpu)
    }

    /// Asks after each window that is thought to be open, then marks the time in the stream.
    pub fn sync(&self, open: impl Iterator<Item = (CgroupId, Cpu)>) -> Result<()> {
        for (cgroup, cpu) in open {
            self.run("control", [command::POLL, cgroup.0, cpu.0.into()], None)?;
        }
        self.run("control", [command::SYNC, 0, 0], None).map(drop)
    }

    /// Reads at most one ring's worth, so that a flood cannot keep the caller here.
    pub fn drain(&mut self, mut each: impl FnMut(Record, &[u8])) {
        let mut budget = RING_BYTES as usize;
        while budget > 0
            && let Some(bytes) = self.ring.next()
        {
            budget = budget.saturating_sub(bytes.len());
            if let Some(record) = Record::decode(&bytes) {
                each(record, &bytes);
            }
        }
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }

    /// Becomes readable when the ring buffer is filling fast.
    pub fn alarm(&self) -> std::io::Result<OwnedFd> {
        self.ring.as_fd().try_clone_to_owned()
    }

    pub fn lost(&mut self) -> Result<u64> {
        let low_half = self.run("control", [command::COUNT_LOSSES, 0, 0], None)?;
        self.lost += u64::from(low_half.wrapping_sub(self.lost as u32));
        Ok(self.lost + self.skips.total())
    }

    /// The time in all programs, if the kernel has been counting it.
    pub fn hook_ns(&self) -> Option<u64> {
        let loaded = self
            .ebpf
            .programs()
            .filter_map(|(_, program)| program.info().ok());
        let total: std::time::Duration = loaded.map(|info| info.run_time()).sum();
        (!total.is_zero()).then_some(total.as_nanos() as u64)
    }

    /// Has the kernel write a record of each socket and process that it follows.
    pub fn list_followed(&self) -> Result<()> {
        // The listing starts again when its last key is removed, hence the bound.
        for key in self.followed.keys().take(MAX_FOLLOWED as usize).flatten() {
            self.run("control", [command::DESCRIBE, key, 0], None)?;
        }
        Ok(())
    }

    /// With the last one forgotten, the gate shuts.
    pub fn forget(&self, followed: &FollowedRecord) -> Result<()> {
        let arguments = [command::FORGET, followed.key, followed.id];
        self.run("control", arguments, None).map(drop)
    }

    /// Has the goroutines followed that read probes in this process, until it ends.
    pub fn set_go_layout(&self, pid: u32, layout: GoLayout) -> Result<()> {
        let [first, second, third]: [u64; 3] = bytemuck::cast(layout);
        let arguments = [pid.into(), first, second, third];
        load::run(&self.ebpf, "go_layout", arguments, None).map(drop)
    }

    pub fn forget_cgroup(&self, cgroup: CgroupId) {
        for cpu in 0..self.cpus {
            // If this fails, so does the next tick, which reports it.
            let _ = self.run(
                "control",
                [command::FORGET_QUEUE, cgroup.0, cpu.into()],
                None,
            );
        }
    }
}
