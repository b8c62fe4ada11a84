//! CPUs that this machine lacks. The recorder is told that they exist, so it sizes its tables for
//! them, and their throttle windows are written into its ring buffer.

#![allow(unsafe_code, reason = "aya loads programs only from object files")]

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result};
use aya::maps::{MapInfo, MapType};
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_type};
use throttletrace_core::record::abi::{WindowRecord, kind};
use throttletrace_tests::clock::{MS, monotonic_ns};
use throttletrace_tests::product::{self, Running};

/// Of each 100 ms.
const WINDOW_NS: u64 = 95 * MS;
const WORDS: usize = size_of::<WindowRecord>() / 8;

/// The product, in a mount namespace in which the kernel's list has so many CPUs.
pub fn command(cpus: u32, dir: &Path) -> Result<Command> {
    let list = dir.join("possible");
    fs::write(&list, format!("0-{}\n", cpus - 1))?;
    let script = "mount --bind \"$0\" /sys/devices/system/cpu/possible && exec \"$@\"";
    let mut command = product::piped("unshare");
    command.args(["--mount", "sh", "-c", script]);
    command.arg(list).arg(product::binary()?);
    Ok(command)
}

fn attributes() -> bpf_attr {
    // SAFETY: zeroes are valid for every field.
    unsafe { std::mem::zeroed() }
}

fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<i32> {
    let len = size_of::<bpf_attr>();
    // SAFETY: the kernel checks every address, and only reads what those here point to.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw mut *attributes, len) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// A program that sends its arguments to `ring` as one record, and wakes nobody.
fn instructions(ring: i32) -> Vec<u64> {
    const RINGBUF_OUTPUT: i32 = 130;
    const NO_WAKEUP: i32 = 1;
    const STACK: u64 = 10;
    let [load, store, wide, copy, set, add, call, exit] =
        [0x79, 0x7b, 0x18, 0xbf, 0xb7, 0x07, 0x85, 0x95];
    let one = |code: u64, to: u64, from: u64, offset: i16, value: i32| {
        code | to << 8 | from << 12 | u64::from(offset as u16) << 16 | u64::from(value as u32) << 32
    };
    let len = size_of::<WindowRecord>() as i16;
    let to_stack = |at| [one(load, 2, 1, at, 0), one(store, STACK, 2, at - len, 0)];
    let send = [
        one(wide, 1, 1, 0, ring),
        0,
        one(copy, 2, STACK, 0, 0),
        one(add, 2, 0, 0, (-len).into()),
        one(set, 3, 0, 0, len.into()),
        one(set, 4, 0, 0, NO_WAKEUP),
        one(call, 0, 0, 0, RINGBUF_OUTPUT),
        one(exit, 0, 0, 0, 0),
    ];
    Vec::from_iter((0..len).step_by(8).flat_map(to_stack).chain(send))
}

pub struct Phantom {
    program: OwnedFd,
    cpus: std::ops::Range<u32>,
    /// By cgroup: when its open windows began, and the total of its closed ones on each CPU.
    queues: HashMap<u64, (u64, u64)>,
    /// Records for which the ring had no room.
    pub lost: u64,
}

impl Phantom {
    pub fn new(recorder: &Running, cpus: u32) -> Result<Self> {
        let maps = recorder.fdinfo("map_id")?.into_iter();
        let rings = (maps.filter_map(|id| MapInfo::from_id(id as u32).ok()))
            .filter(|map| matches!(map.map_type(), Ok(MapType::RingBuf)));
        let ring = rings.max_by_key(MapInfo::max_entries);
        let ring = ring.context("the recorder has no ring buffer")?.fd()?;
        let code = instructions(ring.as_fd().as_raw_fd());
        let mut load = attributes();
        load.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT as u32;
        load.__bindgen_anon_3.insn_cnt = code.len() as u32;
        load.__bindgen_anon_3.insns = code.as_ptr() as u64;
        load.__bindgen_anon_3.license = c"Dual MIT/GPL".as_ptr() as u64;
        let program = bpf(bpf_cmd::BPF_PROG_LOAD, &mut load)?;
        let real = aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
        Ok(Self {
            // SAFETY: the kernel has just made it.
            program: unsafe { OwnedFd::from_raw_fd(program) },
            cpus: real..cpus,
            queues: HashMap::new(),
            lost: 0,
        })
    }

    fn send(&mut self, record: WindowRecord) -> Result<()> {
        let words: [u64; WORDS] = bytemuck::cast(record);
        let mut run = attributes();
        run.test.prog_fd = self.program.as_raw_fd() as u32;
        run.test.ctx_in = words.as_ptr() as u64;
        run.test.ctx_size_in = size_of_val(&words) as u32;
        bpf(bpf_cmd::BPF_PROG_TEST_RUN, &mut run)?;
        // SAFETY: that is the variant in use.
        self.lost += u64::from(unsafe { run.test.retval } != 0);
        Ok(())
    }

    /// A period of that cgroup ends. On each CPU one window closes, and the next opens.
    pub fn end_period(&mut self, cgroup: u64) -> Result<()> {
        let now = monotonic_ns();
        let (start, before) = self.queues.get(&cgroup).copied().unwrap_or((now, 0));
        let len = WINDOW_NS.min(now - start);
        let total = before + len;
        self.queues.insert(cgroup, (now, total));
        for cpu in self.cpus.clone() {
            for (kind, start, len) in [
                (kind::WINDOW_CLOSED, start, len),
                (kind::WINDOW_OPENED, now, 0),
            ] {
                self.send(WindowRecord {
                    kind,
                    cpu,
                    cgroup,
                    start,
                    len,
                    total,
                })?;
            }
        }
        Ok(())
    }
}
