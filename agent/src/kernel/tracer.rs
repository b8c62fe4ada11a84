//! The loaded object. Dropping it, or dying, unloads everything: nothing is pinned.

use std::{
    fs::File,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf,
    maps::{Array, HashMap, MapData, RingBuf},
    util::{nr_cpus, online_cpus},
};
use aya_log::EbpfLogger;
use rustix::time::{ClockId, clock_gettime};

use super::{
    hook_groups::REFILLS,
    hooks::Hooked,
    link::os_error,
    load::{self, Choice, Loaded},
    memory,
    pods::{Gate, Gates},
    skips::Skips,
    tap::{self, Tap},
    tiers::{Tier, Tiers},
};
use crate::requirement::UnmetRequirement;
use throttletrace_core::{
    record::{
        Record,
        abi::{
            Followed, FollowedRecord, GoLayout, MAX_FOLLOWED, MAX_SCOPES, Server, command, pod,
            visit,
        },
    },
    units::{CgroupId, Cpu, SECOND, Time},
};

/// Each run takes 16 steps, two to a cgroup, so this covers 65,536 cgroups.
const MAX_WALK_RUNS: u64 = 8192;

/// A pod has a link to its node, and seldom more. The kernel gives out the lowest ids first.
const MAX_LINKS: u64 = 16;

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
    tiers: Tiers,
    scopes: HashMap<MapData, u64, u32>,
    gates: Gates,
    followed: HashMap<MapData, u64, [u8; size_of::<Followed>()]>,
    seeded: Array<MapData, u32>,
    lost: u64,
    /// The kernel's counts of what all pods have lost, and of what [`pod::ANY`] has.
    lost_by_pods: [u32; 2],
    /// Its count of the refills at which it could not look at every cgroup.
    cut_short: u32,
    pub skips: Skips,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    cpus: u32,
    pub hooked: Vec<Hooked>,
    /// Why the hooks could not be tried on a probe, if they could not.
    pub untried: Option<String>,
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
        let Loaded {
            mut ebpf,
            ring,
            hooked,
            tiers,
            untried,
        } = load::load(choice, follow_all, ports, cpus)?;
        memory::keep_little();
        memory::release_heap();
        let verbose = log::log_enabled!(log::Level::Debug);
        let logger = verbose.then(|| EbpfLogger::init(&mut ebpf)).transpose()?;
        let mut take = |name: &'static str| ebpf.take_map(name).context(name);
        Ok(Self {
            ring,
            scopes: take("SCOPES")?.try_into()?,
            followed: take("FOLLOWED")?.try_into()?,
            seeded: take("SEEDED")?.try_into()?,
            tiers,
            gates: Gates::default(),
            lost: 0,
            lost_by_pods: [0; 2],
            cut_short: 0,
            skips: Skips::of(&ebpf),
            ebpf,
            logger,
            cpus,
            hooked,
            untried,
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
        ensure!(
            scopes.len() <= MAX_SCOPES as usize,
            "cannot trace over {MAX_SCOPES} targets; name the cgroup above them instead"
        );
        for scope in scopes {
            self.scopes.insert(scope.0, pod::ANY | pod::IS_SCOPE, 0)?;
        }
        // Each armed hook has been attached once, on trial.
        self.tiers.change(&mut self.ebpf, Tier::Resting)?;
        // A CPU that is left out gets its starting point from the first hook to fire there.
        for cpu in self.walk(visit::SEED)? {
            self.seeded.set(cpu, 1, 0)?;
        }
        // Only now, as the walk may meet a cgroup that has just been freed.
        self.control(command::SCOPES_NAMED, 0, 0).map(drop)
    }

    /// Traces one more, which must have been made since tracing began: its past counts as traced.
    pub fn trace_too(&mut self, scope: CgroupId) -> Result<()> {
        self.scopes.insert(scope.0, pod::ANY | pod::IS_SCOPE, 0)?;
        self.control(command::SCOPES_NAMED, 0, 0).map(drop)
    }

    /// Gives a pod a gate and a budget of its own, unless it has them.
    pub fn name_pod(&mut self, home: CgroupId) -> Result<()> {
        if !self.gates.of.contains_key(&home)
            && let Some(number) = self.gates.free_number()
        {
            let lost = self.control(command::COUNT_POD_LOSSES, number.into(), 0)?;
            self.control(command::MUTE, number.into(), 0)?;
            self.control(command::NAME_POD, home.0, number.into())?;
            self.gates.of.insert(home, Gate { number, lost });
        }
        Ok(())
    }

    /// Has probes that go to `destination` open only that pod's gate.
    pub fn teach(&self, destination: Server, home: u64) -> Result<()> {
        let [first, second, third]: [u64; 3] = bytemuck::cast(destination);
        let arguments = [command::TEACH, home, first, second, third];
        load::run(&self.ebpf, "control", arguments, None).map(drop)
    }

    /// Has connections to this port followed with `--probe-path`, however many others there are.
    pub fn add_port(&self, netns: u32, port: u16) -> Result<()> {
        self.control(command::ADD_PORT, netns.into(), port.into())
            .map(drop)
    }

    /// The network namespaces in which the devices of this one have their other ends.
    pub fn links(&self, netns: &File) -> Result<Vec<u32>> {
        let find = |id| self.control(command::FIND_LINK, netns.as_raw_fd() as u64, id);
        let found = (0..MAX_LINKS).map(find);
        found.filter(|link| !matches!(link, Ok(0))).collect()
    }

    pub fn mute(&self, home: CgroupId, is_muted: bool) -> Result<()> {
        let number = self
            .gates
            .of
            .get(&home)
            .map_or(pod::ANY, |gate| gate.number);
        self.control(command::MUTE, number.into(), is_muted.into())
            .map(drop)
    }

    pub fn tier(&self) -> Tier {
        self.tiers.now
    }

    pub fn change_tier(&mut self, to: Tier) -> Result<()> {
        // Armed, there is nothing more to attach. Idle, no probe is late before the next round.
        self.control(command::WANT_ALARMS, (to == Tier::Resting).into(), 0)?;
        self.control(command::ARMED, 0, 0)?;
        if to == Tier::Idle && self.has_refills() {
            self.compare_clocks()?;
            self.control(command::WANT_REFILLS, 1, 0)?;
        }
        (self.tiers.change(&mut self.ebpf, to))
            .with_context(|| format!("cannot attach the hooks of the {} tier", to.name()))?;
        if to != Tier::Idle {
            self.control(command::WANT_REFILLS, 0, 0)?;
        }
        self.control(command::ARMED, (to == Tier::Armed).into(), 0)
            .map(drop)
    }

    /// Whether the idle tier sees windows at the refills of quotas.
    fn has_refills(&self) -> bool {
        (self.hooked.iter()).any(|it| it.fact == REFILLS && matches!(it.using, Ok(Some(_))))
    }

    /// Keeps the windows of the idle tier in their places, as the two clocks drift apart. Returns
    /// whether a limit over too many cgroups was hit since the last call.
    pub fn compare_clocks(&mut self) -> Result<bool> {
        if !self.has_refills() {
            return Ok(false);
        }
        // To answer this, the scheduler brings its clock up to date.
        clock_ns(ClockId::ThreadCPUTime);
        let count = self.control(command::COMPARE_CLOCKS, 0, 0)?;
        Ok(std::mem::replace(&mut self.cut_short, count) != count)
    }

    /// Once, before [`Self::tap`].
    pub fn load_taps(&mut self) -> Result<()> {
        tap::load(&mut self.ebpf)
    }

    /// Has the packets reported of the probes that come from a cgroup below `top`.
    pub fn tap(&mut self, top: &Path, cgroup: &Path) -> Result<Tap> {
        tap::attach(&mut self.ebpf, top, cgroup)
    }

    /// How many records each pod has lost since the last call. `None` stands for those with no gate.
    pub fn lost_by_pods(&mut self) -> Result<Vec<(Option<CgroupId>, u64)>> {
        let Self {
            ebpf,
            gates,
            lost_by_pods: [all, shared],
            ..
        } = self;
        let rise = |number: u32, known: &mut u32| {
            let arguments = [command::COUNT_POD_LOSSES, number.into()];
            let count = load::run(ebpf, "control", arguments, None)?;
            anyhow::Ok(u64::from(
                count.wrapping_sub(std::mem::replace(known, count)),
            ))
        };
        let mut losses = Vec::new();
        if rise(pod::NOT_TRACED, all)? > 0 {
            losses.push((None, rise(pod::ANY, shared)?));
            for (home, gate) in &mut gates.of {
                losses.push((Some(*home), rise(gate.number, &mut gate.lost)?));
            }
        }
        losses.retain(|(_, count)| *count > 0);
        Ok(losses)
    }

    /// Starts to sample requests, or changes the odds, which are a power of two.
    pub fn sample_requests(&self, one_in: u32) -> Result<()> {
        self.control(command::SAMPLE, one_in.into(), 0).map(drop)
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
            let mut runs = (0..MAX_WALK_RUNS)
                .map(|run| load::run(&self.ebpf, "walk", [run, visit], Some(cpu)));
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

    fn control(&self, command: u64, first: u64, second: u64) -> Result<u32> {
        load::run(&self.ebpf, "control", [command, first, second], None)
    }

    /// Asks after each window that is thought to be open, then marks the time in the stream.
    pub fn sync(&self, open: impl Iterator<Item = (CgroupId, Cpu)>) -> Result<()> {
        for (cgroup, cpu) in open {
            self.control(command::POLL, cgroup.0, cpu.0.into())?;
        }
        self.control(command::SYNC, 0, 0).map(drop)
    }

    /// Reads at most one ring's worth, so that a flood cannot keep the caller here.
    pub fn drain(&mut self, mut each: impl FnMut(Record, &[u8])) {
        let mut budget = load::ring_bytes(self.cpus) as usize;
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

    /// Becomes readable when a probe has begun, or the ring buffer is filling fast.
    pub fn alarm(&self) -> std::io::Result<OwnedFd> {
        self.ring.as_fd().try_clone_to_owned()
    }

    pub fn lost(&mut self) -> Result<u64> {
        let low_half = self.control(command::COUNT_LOSSES, 0, 0)?;
        self.lost += u64::from(low_half.wrapping_sub(self.lost as u32));
        Ok(self.lost)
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
            self.control(command::DESCRIBE, key, 0)?;
        }
        Ok(())
    }

    /// With the last one forgotten, the gate shuts.
    pub fn forget(&self, followed: &FollowedRecord) -> Result<()> {
        self.control(command::FORGET, followed.key, followed.id)
            .map(drop)
    }

    /// Has the goroutines followed that read probes in this process, until it ends.
    pub fn set_go_layout(&self, pid: u32, layout: GoLayout) -> Result<()> {
        let [first, second, third]: [u64; 3] = bytemuck::cast(layout);
        let arguments = [pid.into(), first, second, third];
        load::run(&self.ebpf, "go_layout", arguments, None).map(drop)
    }

    pub fn forget_cgroup(&mut self, cgroup: CgroupId) {
        self.gates.of.remove(&cgroup);
        for cpu in 0..self.cpus {
            // If this fails, so does the next tick, which reports it.
            let _ = self.control(command::FORGET_QUEUE, cgroup.0, cpu.into());
        }
    }
}
