//! Tells a runtime's or a library's own threads from the others, where they have no names.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use super::procfs::{self, Status, Used};
use crate::kernel::now;
use throttletrace_core::{
    event::Pool,
    units::{MS, SECOND, Time},
};

const MATH_LIBRARIES: [&str; 7] = [
    "libopenblas",
    "libscipy_openblas",
    "libgomp",
    "libomp",
    "libiomp",
    "libmkl_",
    "libblis",
];
/// A process's libraries are listed no more often than this.
const LISTED_NS: u64 = 10 * SECOND;
/// Threads that share an interpreter's lock sleep more often than once in this much CPU time.
const RESTLESS_NS: u64 = 10 * MS;
/// Node starts these in turn: the main thread, a timer, V8's four, and the inspector's.
const V8_PLACES: Range<usize> = 2..6;
const NODES_OWN: usize = 7;

pub struct Process {
    pid: u32,
    pub name: String,
    pub is_go: bool,
    pub resident_bytes: u64,
    /// The oldest first, each with all the CPU time that it has had.
    threads: Vec<(u32, u64)>,
}

impl Process {
    pub fn read(pid: u32, in_all: &Used) -> Option<Self> {
        let status = Status::of(pid);
        let threads = in_all.range((pid, 0)..=(pid, u32::MAX));
        let mut threads = Vec::from_iter(threads.map(|(&(_, tid), &ns)| (tid, ns)));
        // Ids are given out in turn, and start again at the top.
        threads.sort_by_key(|(tid, _)| tid.wrapping_sub(pid));
        Some(Self {
            pid,
            name: procfs::name(pid)?,
            is_go: status.is_go(),
            resident_bytes: status.number("RssAnon").unwrap_or(0) << 10,
            threads,
        })
    }
}

/// What is remembered of one container's processes, from one sample to the next.
#[derive(Default)]
pub struct Pools {
    /// By process: when its libraries were listed, and where those for mathematics lie.
    libraries: HashMap<u32, (Time, Vec<Range<u64>>)>,
    /// By process and thread.
    math: HashSet<(u32, u32)>,
}

impl Pools {
    pub fn keep(&mut self, present: &Used) {
        let now = now();
        (self.libraries).retain(|_, (at, _)| now.since(*at) < LISTED_NS);
        self.math.retain(|thread| present.contains_key(thread));
    }

    /// A program that gives itself a title leaves its earlier threads with the runtime's `name`.
    pub fn of(&mut self, process: &Process, tid: u32, name: &str) -> Option<Pool> {
        let place = process.threads.iter().position(|it| it.0 == tid)?;
        match name {
            _ if tid == process.pid || process.is_go => None,
            "java" => None,
            "node" if V8_PLACES.contains(&place) => Some(Pool::V8),
            "node" => (place >= NODES_OWN).then_some(Pool::Libuv),
            _ if name != process.name => None,
            _ => (self.is_math(process.pid, process.threads[place])).then_some(Pool::Math),
        }
    }

    /// Such a thread waits for work in the library's own code, or by spinning.
    fn is_math(&mut self, pid: u32, (tid, cpu_ns): (u32, u64)) -> bool {
        let list = || (now(), procfs::mappings(pid, &MATH_LIBRARIES));
        let (_, libraries) = self.libraries.entry(pid).or_insert_with(list);
        let waits_there = || {
            let call = procfs::sleeps_in(tid).ok().flatten();
            call.is_some_and(|call| libraries.iter().any(|it| it.contains(&call.from)))
        };
        let spins = || {
            let sleeps = Status::of(tid).number("voluntary_ctxt_switches");
            sleeps.is_some_and(|sleeps| cpu_ns / sleeps.max(1) > RESTLESS_NS)
        };
        let is_known = self.math.contains(&(pid, tid));
        let is_math = is_known || (!libraries.is_empty() && (waits_there() || spins()));
        self.math.extend(is_math.then_some((pid, tid)));
        is_math
    }
}
