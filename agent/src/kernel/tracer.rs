//! The loaded object. Dropping it, or dying, unloads everything: nothing is pinned.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf, EbpfLoader, Endianness, TestRun,
    maps::{HashMap, MapData, PerCpuArray, RingBuf},
    programs::{RawTracePoint, RawTracePointRunOptions},
    util::{nr_cpus, online_cpus},
};
use aya_log::EbpfLogger;
use bytemuck::{bytes_of, cast};
use rustix::time::{ClockId, clock_gettime};
use tokio::io::{Interest, unix::AsyncFd};

use super::{
    abi::{Followed, MAX_SCOPES, QueueKey, QueueState, RING_BYTES, command},
    btf::Types,
    hooks::{Attacher, Choice, Hooked, explain, os_error},
    layout, preflight,
    record::Record,
};
use crate::{
    lack::Lack,
    units::{CgroupId, Cpu, SECOND, Time},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!("throttletrace.bpf.o");

/// Each run takes 16 steps, two to a cgroup, so this covers 65,536 cgroups.
const MAX_SEED_RUNS: u64 = 8192;

/// A map's key or value, as bytes.
type Raw<const N: usize> = [u8; N];

pub fn now() -> Time {
    let now = clock_gettime(ClockId::Monotonic);
    Time(now.tv_sec as u64 * SECOND + now.tv_nsec as u64)
}

pub struct Tracer {
    ebpf: Ebpf,
    ring: RingBuf<MapData>,
    scopes: HashMap<MapData, u64, u8>,
    queues: HashMap<MapData, Raw<{ size_of::<QueueKey>() }>, Raw<{ size_of::<QueueState>() }>>,
    followed: HashMap<MapData, u64, Raw<{ size_of::<Followed>() }>>,
    lost: PerCpuArray<MapData, u64>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    cpus: u32,
    pub hooked: Vec<Hooked>,
}

fn cannot_load(error: &(dyn std::error::Error + 'static)) -> Lack {
    log::debug!("{error:#?}");
    match os_error(error) {
        Some(os) if os.raw_os_error() == Some(libc::EPERM) => Lack::new(
            "the kernel refuses BPF to this process: a user namespace, seccomp or a security module",
            preflight::GET_PRIVILEGES,
        ),
        other => Lack::new(
            format!(
                "cannot set up BPF: {}",
                other.map_or(error.to_string(), ToString::to_string)
            ),
            "`check -v` shows the kernel's reason. Tracing needs Linux 5.10 or later.",
        ),
    }
}

impl Tracer {
    /// Loads the object and attaches what it can; `hooked` tells how each hook fared. With
    /// `follow_all`, every connection that comes in is reported, not only a prober's.
    pub fn load(btf_bytes: &[u8], choice: Choice, follow_all: bool) -> Result<Self> {
        let unreadable = |why: String| {
            Lack::new(
                format!("cannot parse the kernel's BTF: {why}"),
                "Try a newer throttletrace.",
            )
        };
        let mut layout = layout::of_kernel(&Types::parse(btf_bytes).map_err(unreadable)?)?;
        layout.follow_all = follow_all.into();
        let btf = Btf::parse(btf_bytes, Endianness::default())
            .map_err(|error| unreadable(error.to_string()))?;
        let cpus = nr_cpus()
            .map_err(|(_, error)| error)
            .context("cannot count the CPUs")? as u32;
        let verbose = log::log_enabled!(log::Level::Debug);
        let log_level: u8 = if verbose { u8::MAX } else { 0 };

        let mut ebpf = EbpfLoader::new()
            .btf(Some(&btf))
            .override_global("LAYOUT", bytes_of(&layout), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("QUEUES", cpus.saturating_mul(1024).clamp(4096, 131_072))
            .load(OBJECT)
            .map_err(|error| cannot_load(&error))?;
        for name in ["control", "seed"] {
            let program: &mut RawTracePoint = ebpf.program_mut(name).context(name)?.try_into()?;
            program.load().map_err(|error| {
                log::debug!("{name}: {error:#?}");
                Lack::new(
                    format!("cannot load the BPF program `{name}`: {}", explain(&error)),
                    "Lockdown in confidentiality mode does this. `check -v` shows the kernel's reason.",
                )
            })?;
        }
        let hooked = Attacher::attach_all(&mut ebpf, &btf, &layout, choice);
        let logger = verbose.then(|| EbpfLogger::init(&mut ebpf)).transpose()?;
        let mut take = |name: &'static str| ebpf.take_map(name).context(name);
        Ok(Self {
            ring: take("RECORDS")?.try_into()?,
            scopes: take("SCOPES")?.try_into()?,
            queues: take("QUEUES")?.try_into()?,
            followed: take("FOLLOWED")?.try_into()?,
            lost: take("LOST")?.try_into()?,
            ebpf,
            logger,
            cpus,
            hooked,
        })
    }

    /// The first hook that tracing cannot do without and does not have.
    pub fn lack(&self) -> Option<Lack> {
        self.hooked
            .iter()
            .find_map(|hooked| hooked.using.clone().err())
    }

    /// Starts to trace these cgroups and all below them, from the state that they are in now.
    pub fn trace(&mut self, scopes: &[CgroupId]) -> Result<()> {
        for scope in scopes {
            self.scopes.insert(scope.0, 1, 0).with_context(|| {
                format!(
                    "cannot trace over {MAX_SCOPES} targets; name the cgroup above them instead"
                )
            })?;
        }
        for cpu in online_cpus()
            .map_err(|(_, error)| error)
            .context("cannot list the CPUs")?
        {
            for run in 0..MAX_SEED_RUNS {
                let more = self.run("seed", [run, 0, 0], Some(cpu));
                if more.with_context(|| format!("cannot read the run queues of CPU {cpu}"))? == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    fn run(&self, name: &'static str, arguments: [u64; 3], cpu: Option<u32>) -> Result<u32> {
        let program: &RawTracePoint = self.ebpf.program(name).context(name)?.try_into()?;
        let mut options = RawTracePointRunOptions {
            cpu,
            ..Default::default()
        };
        options.args[..3].copy_from_slice(&arguments);
        Ok(program.test_run(options)?.return_value)
    }

    /// Asks after each window that is thought to be open, then marks the time in the stream.
    pub fn sync(&self, open: impl Iterator<Item = (CgroupId, Cpu)>) -> Result<()> {
        for (cgroup, cpu) in open {
            self.run("control", [command::POLL, cgroup.0, cpu.0.into()], None)?;
        }
        self.run("control", [command::SYNC, 0, 0], None).map(drop)
    }

    /// Reads at most one ring's worth, so that a flood cannot keep the caller here.
    pub fn drain(&mut self, mut each: impl FnMut(Record)) {
        let mut budget = RING_BYTES as usize;
        while budget > 0
            && let Some(bytes) = self.ring.next()
        {
            budget = budget.saturating_sub(bytes.len());
            if let Some(record) = Record::decode(&bytes) {
                each(record);
            }
        }
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }

    /// Becomes readable when the ring buffer is filling fast.
    #[allow(unsafe_code, reason = "tokio cannot tell that the descriptor is owned")]
    pub fn alarm(&self) -> std::io::Result<AsyncFd<OwnedFd>> {
        let ring = self.ring.as_fd().try_clone_to_owned()?;
        // SAFETY: an `OwnedFd` stays open and the same for as long as the `AsyncFd` holds it.
        Ok(unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }?)
    }

    pub fn lost(&self) -> u64 {
        self.lost
            .get(&0, 0)
            .map_or(0, |per_cpu| per_cpu.iter().sum())
    }

    /// Stops following each (id, start) that `is_over`, which shuts the gate.
    pub fn forget(&self, is_over: impl Fn(u64, Time) -> bool) -> Result<()> {
        let followed: Vec<_> = self.followed.iter().flatten().collect();
        for (key, state) in followed {
            let state: Followed = cast(state);
            if is_over(state.id, Time(state.since)) {
                self.run("control", [command::FORGET, key, 0], None)?;
            }
        }
        Ok(())
    }

    pub fn forget_cgroup(&mut self, cgroup: CgroupId) {
        // Most of these keys were never there.
        let _ = self.scopes.remove(&cgroup.0);
        for cpu in 0..self.cpus {
            let _ = self.queues.remove(&cast(QueueKey {
                cgroup: cgroup.0,
                cpu: cpu.into(),
            }));
        }
    }
}
