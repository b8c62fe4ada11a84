//! Tells a runtime's or a library's own threads from the others, where they have no names.

use std::cell::OnceCell;

use super::{
    procfs::{self, Status},
    threads::Used,
};
use throttletrace_core::{event::Pool, units::MS};

const MATH_LIBRARIES: [&str; 7] = [
    "libopenblas",
    "libscipy_openblas",
    "libgomp",
    "libomp",
    "libiomp",
    "libmkl_",
    "libblis",
];
/// Threads that share an interpreter's lock sleep more often than once in this much CPU time. A
/// pool that burns quota does so by spinning.
const RESTLESS_NS: u64 = 10 * MS;
/// Node starts these in turn: the main thread, a timer, V8's four, and the inspector's.
const V8_PLACES: std::ops::Range<usize> = 2..6;
const NODES_OWN: usize = 7;

pub struct Process {
    pid: u32,
    pub name: String,
    pub is_go: bool,
    pub resident_bytes: u64,
    /// The oldest first, each with all the CPU time that it has had.
    threads: Vec<(u32, u64)>,
    has_math: OnceCell<bool>,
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
            has_math: OnceCell::new(),
        })
    }

    /// For a thread that has only its process's name.
    pub fn pool_of(&self, tid: u32) -> Option<Pool> {
        let place = self.threads.iter().position(|it| it.0 == tid)?;
        match self.name.as_str() {
            _ if tid == self.pid || self.is_go => None,
            "java" => None,
            "node" if V8_PLACES.contains(&place) => Some(Pool::V8),
            "node" => (place >= NODES_OWN).then_some(Pool::Libuv),
            _ => {
                let has_math = || procfs::has_loaded(self.pid, &MATH_LIBRARIES);
                let sleeps = Status::of(tid).number("voluntary_ctxt_switches")?;
                (self.threads[place].1 / sleeps.max(1) > RESTLESS_NS
                    && *self.has_math.get_or_init(has_math))
                .then_some(Pool::Math)
            }
        }
    }
}
