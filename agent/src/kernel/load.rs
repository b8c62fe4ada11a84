//! Fits the BPF object to the running kernel, loads it, and makes sure that it reads aright.

use std::{
    collections::BTreeMap, error::Error, os::fd::AsRawFd, path::PathBuf, thread, time::Duration,
};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf, EbpfLoader, Endianness, TestRun,
    maps::{MapData, RingBuf},
    programs::{RawTracePoint, RawTracePointRunOptions},
};
use bytemuck::bytes_of;
use rustix::{
    net::{AddressFamily, SocketType, socket, sockopt::set_socket_linger},
    process::{Resource, getrlimit},
};

use super::{
    btf::Types,
    hook_groups::hook_groups,
    hooks::{Attacher, Hooked, Wanted},
    layout,
    link::{explain, os_error},
    preflight::{self, BtfSource},
    rehearsal,
    tiers::Tiers,
};
use crate::requirement::UnmetRequirement;
use throttletrace_core::record::abi::{ABSENT, MAX_REQUEST_CONNECTIONS, RING_BYTES, misread};

static OBJECT: &[u8] = aya::include_bytes_aligned!("throttletrace.bpf.o");
/// The same programs for a kernel without BTF, which loads neither tp_btf nor fentry.
static UNTYPED_OBJECT: &[u8] = aya::include_bytes_aligned!("throttletrace-untyped.bpf.o");

/// A cgroup has a queue on each CPU. This is for 250 pods, each with a limit and three containers.
const QUEUES_PER_CPU: u32 = 1024;
/// A pod can be throttled on every CPU in each period, so records grow with their number.
const RING_BYTES_PER_CPU: u32 = 128 << 10;
const MAX_RING_BYTES: u32 = 32 << 20;
/// Addresses on the ports of `--requests` whose owners the kernel remembers.
const MAX_SERVERS: u32 = 4096;

/// What the user has asked of the loader.
#[derive(Clone, Debug)]
pub struct Choice {
    pub hooks: Wanted,
    /// Stands in for the kernel's own BTF, if it has none.
    pub btf: Option<PathBuf>,
    /// Without this, the idle tier has all the hooks of the resting one.
    pub may_idle: bool,
}

pub struct Loaded {
    pub ebpf: Ebpf,
    pub ring: RingBuf<MapData>,
    /// How each hook fared.
    pub hooked: Vec<Hooked>,
    pub tiers: Tiers,
    /// Why the hooks could not be tried on a probe, if they could not.
    pub untried: Option<String>,
}

/// The kernel takes only a power of two.
pub fn ring_bytes(cpus: u32) -> u32 {
    let wanted = cpus.saturating_mul(RING_BYTES_PER_CPU);
    wanted.clamp(RING_BYTES, MAX_RING_BYTES).next_power_of_two()
}

/// The object with all that could be attached. A hook that sees nothing of a probe is replaced.
pub fn load(choice: &Choice, follow_all: bool, request_ports: &[u16], cpus: u32) -> Result<Loaded> {
    let mut silent = Vec::new();
    loop {
        let mut loaded = load_without(&silent, choice, follow_all, request_ports, cpus)?;
        let using = |hooked: &Hooked| Some((hooked.fact, hooked.using.clone().ok()??));
        let mut ways = BTreeMap::from_iter(loaded.hooked.iter().filter_map(using));
        if loaded.hooked.iter().any(|hooked| hooked.using.is_err()) {
            return Ok(loaded);
        }
        let unseen = rehearsal::unseen(&mut loaded.ring, &Vec::from_iter(ways.keys().copied()));
        loaded.untried = unseen.as_ref().err().map(ToString::to_string);
        match unseen.ok().flatten().and_then(|fact| ways.remove(fact)) {
            Some(way) => silent.push(way),
            None => return Ok(loaded),
        }
    }
}

fn load_without(
    silent: &[String],
    choice: &Choice,
    follow_all: bool,
    request_ports: &[u16],
    cpus: u32,
) -> Result<Loaded> {
    preflight::clock()?;
    let source = preflight::read_btf(choice.btf.as_deref())?;
    let kernel_has_btf = source.file.is_none();
    let types = Types::parse(&source.bytes).map_err(|why| source.unreadable(&why))?;
    let mut layout =
        layout::of_kernel(&types, kernel_has_btf).map_err(|unmet| source.blame(unmet))?;
    (layout.follow_all, layout.ring_bytes) = (follow_all.into(), ring_bytes(cpus));
    for (slot, port) in layout.request_ports.iter_mut().zip(request_ports) {
        *slot = (*port).into();
    }
    let if_timing = |entries| if request_ports.is_empty() { 1 } else { entries };
    // From 5.11 BPF memory is charged to the cgroup instead.
    let locks_memory = types.offset("bpf_map.memory").is_some();
    let hook_groups = hook_groups(&types, &layout, kernel_has_btf);
    // A new loader parses the kernel's BTF for itself, and will not share it.
    let (mut loader, btf) = thread::scope(|scope| {
        let loader = thread::Builder::new().spawn_scoped(scope, EbpfLoader::new);
        let btf = Btf::parse(&source.bytes, Endianness::default());
        let loader = loader.ok().and_then(|thread| thread.join().ok());
        (loader.unwrap_or_default(), btf)
    });
    let btf = btf.map_err(|error| source.unreadable(&error.to_string()))?;
    let log_level: u8 = if log::log_enabled!(log::Level::Debug) {
        u8::MAX
    } else {
        0
    };
    let mut ebpf = loader
        .btf(Some(&btf))
        .override_global("LAYOUT", bytes_of(&layout), true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .map_max_entries("QUEUES", cpus.saturating_mul(QUEUES_PER_CPU).max(4096))
        .map_max_entries("RECORDS", layout.ring_bytes)
        .map_max_entries("SEEDED", cpus)
        .map_max_entries("ROOTS", cpus)
        .map_max_entries("CONNECTIONS", if_timing(MAX_REQUEST_CONNECTIONS))
        .map_max_entries("SERVERS", if_timing(MAX_SERVERS))
        .load(if kernel_has_btf {
            OBJECT
        } else {
            UNTYPED_OBJECT
        })
        .map_err(|error| cannot_load(&error, locks_memory))?;
    for name in ["verify", "control", "walk", "go_layout"] {
        let program: &mut RawTracePoint = ebpf.program_mut(name).context(name)?.try_into()?;
        program.load().map_err(|error| {
            log::debug!("{name}: {error:#?}");
            UnmetRequirement::new(
                format!("cannot load the BPF program `{name}`: {}", explain(&error)),
                "Lockdown in confidentiality mode does this. `check -v` shows the kernel's reason.",
            )
        })?;
    }
    verify(&ebpf, &source)?;
    run(&ebpf, "go_layout", [0; 4], None)?;
    let wanted = (choice.hooks, choice.may_idle);
    let (hooked, tiers) = Attacher::attach_all(&mut ebpf, &btf, &hook_groups, wanted, silent);
    let ring = ebpf.take_map("RECORDS").context("RECORDS")?.try_into()?;
    Ok(Loaded {
        ebpf,
        ring,
        hooked,
        tiers,
        untried: None,
    })
}

/// Runs one of the programs that are never attached, here or on `cpu`.
pub fn run<const N: usize>(
    ebpf: &Ebpf,
    name: &'static str,
    arguments: [u64; N],
    cpu: Option<u32>,
) -> Result<u32> {
    let program: &RawTracePoint = ebpf.program(name).context(name)?.try_into()?;
    let mut options = RawTracePointRunOptions {
        cpu,
        ..Default::default()
    };
    options.args[..N].copy_from_slice(&arguments);
    Ok(program.test_run(options)?.return_value)
}

/// Another kernel's BTF, or a field that has changed its meaning, would give wrong numbers.
fn verify(ebpf: &Ebpf, source: &BtfSource) -> Result<()> {
    // It is never bound or connected.
    let like_kubelets = socket(AddressFamily::INET, SocketType::STREAM, None)
        .ok()
        .filter(|socket| set_socket_linger(socket, Some(Duration::from_secs(1))).is_ok());
    let descriptor = like_kubelets
        .as_ref()
        .map_or(ABSENT, |socket| socket.as_raw_fd() as u32);
    let attempt = || run(ebpf, "verify", [descriptor.into(), 0, 0], None);
    // This process may have been moved to another cgroup just then.
    let found = match attempt().context("cannot run a BPF program; that needs Linux 5.10")? {
        misread::NOTHING => return Ok(()),
        _ => attempt()?,
    };
    let what = match found {
        misread::NOTHING => return Ok(()),
        misread::TASK => "thread",
        misread::QUEUE => "run queue",
        misread::CGROUP => "root cgroup",
        _ => "socket",
    };
    let unmet = UnmetRequirement::new(
        format!("a trial read of this process's own {what} in the kernel gave wrong values"),
        layout::REPORT_IT,
    );
    Err(source.blame(unmet).into())
}

fn cannot_load(error: &(dyn Error + 'static), locks_memory: bool) -> UnmetRequirement {
    log::debug!("{error:#?}");
    let os = os_error(error);
    if os.is_none_or(|os| os.raw_os_error() != Some(libc::EPERM)) {
        let why = os.map_or(error.to_string(), ToString::to_string);
        return UnmetRequirement::new(
            format!("cannot set up BPF: {why}"),
            "`check -v` shows the kernel's reason. Tracing needs Linux 5.10 or later.",
        );
    }
    // aya has already tried to lift the limit.
    match getrlimit(Resource::Memlock).current {
        Some(bytes) if locks_memory => UnmetRequirement::new(
            format!(
                "this kernel counts BPF maps as locked memory, of which this process may have {} KiB",
                bytes / 1024
            ),
            "Add CAP_SYS_RESOURCE, or run `ulimit -l unlimited` first; for the kubectl plugin, give --privileged.",
        ),
        _ => UnmetRequirement::new(
            "the kernel refuses BPF to this process: a user namespace, seccomp or a security module",
            preflight::GET_PRIVILEGES,
        ),
    }
}
