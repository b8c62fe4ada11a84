//! Who spent a container's quota, and how early in the period.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    event::{Pool, Samples, Spender, Spending},
    report::{CgroupReport, Chore, Runtime, SpenderReport},
};

/// Names kept for one container; later ones count as unseen.
const MAX_NAMES: usize = 64;
const MAX_REPORTED: usize = 8;
/// Fewer samples of Go's threads say too little of its collector.
const ENOUGH_SAMPLES: u64 = 20;

/// The starts of thread names, which the kernel cuts to 15 bytes.
const KNOWN: [(&str, Runtime, Option<Chore>); 22] = [
    ("C1 Compiler", Runtime::Jvm, Some(Chore::Jit)),
    ("C2 Compiler", Runtime::Jvm, Some(Chore::Jit)),
    ("JIT Compil", Runtime::Jvm, Some(Chore::Jit)),
    ("GC Thread", Runtime::Jvm, Some(Chore::Gc)),
    ("G1 ", Runtime::Jvm, Some(Chore::Gc)),
    ("ZWorker", Runtime::Jvm, Some(Chore::Gc)),
    ("Shenandoah", Runtime::Jvm, Some(Chore::Gc)),
    ("ZDriver", Runtime::Jvm, Some(Chore::Gc)),
    ("XWorker", Runtime::Jvm, Some(Chore::Gc)),
    ("GC task", Runtime::Jvm, Some(Chore::Gc)),
    ("GC Worker", Runtime::Jvm, Some(Chore::Gc)),
    ("Concurrent Mark", Runtime::Jvm, Some(Chore::Gc)),
    // The serial collector runs on it, and a small container gets that one by default.
    ("VM Thread", Runtime::Jvm, Some(Chore::Gc)),
    ("VM Periodic", Runtime::Jvm, None),
    (".NET Server GC", Runtime::Dotnet, Some(Chore::Gc)),
    (".NET BGC", Runtime::Dotnet, Some(Chore::Gc)),
    (".NET Tiered", Runtime::Dotnet, Some(Chore::Jit)),
    (".NET ", Runtime::Dotnet, None),
    ("V8Worker", Runtime::Node, Some(Chore::Gc)),
    ("libuv-worker", Runtime::Node, Some(Chore::WorkerPool)),
    ("tokio-r", Runtime::Tokio, None),
    ("actix-rt", Runtime::Tokio, None),
];

#[derive(Default)]
pub struct Totals {
    usage_ns: u64,
    /// By process, thread and pool. The counts are the highest of any sample.
    spenders: BTreeMap<(String, String, Option<Pool>), Spender>,
    /// Go collects garbage on the same threads as it does all else.
    collecting: Samples,
}

fn known(thread: &str) -> Option<(Runtime, Option<Chore>)> {
    let mut all = KNOWN.into_iter();
    let (_, runtime, work) = all.find(|(start, ..)| thread.starts_with(start))?;
    Some((runtime, work))
}

/// runc names a process so until it executes the container's program, or an exec's.
fn is_being_started(spender: &Spender) -> bool {
    spender.process.starts_with("runc:[")
}

impl Totals {
    pub fn add(&mut self, sample: &Spending) {
        let own = || sample.spenders.iter().filter(|it| !is_being_started(it));
        // The container's program had not begun, so the sample says nothing of its threads.
        if self.spenders.is_empty() && !sample.spenders.is_empty() && own().next().is_none() {
            return;
        }
        self.usage_ns = self.usage_ns.saturating_add(sample.usage_ns);
        for new in own() {
            let key = (new.process.clone(), new.thread.clone(), new.pool);
            let has_room = self.spenders.len() < MAX_NAMES;
            match self.spenders.get_mut(&key) {
                Some(old) => {
                    old.threads = old.threads.max(new.threads);
                    old.processes = old.processes.max(new.processes);
                    old.resident_bytes = old.resident_bytes.max(new.resident_bytes);
                    old.cpu_ns = old.cpu_ns.saturating_add(new.cpu_ns);
                }
                None if has_room => drop(self.spenders.insert(key, new.clone())),
                None => {}
            }
        }
    }

    pub fn add_samples(&mut self, more: Samples) {
        self.collecting.some = self.collecting.some.saturating_add(more.some.min(more.all));
        self.collecting.all = self.collecting.all.saturating_add(more.all);
    }

    /// For Go, its collector's part comes apart.
    fn describe(&self, spender: &Spender) -> impl Iterator<Item = SpenderReport> {
        let Samples { some, all } = self.collecting;
        let is_known = spender.go && all >= ENOUGH_SAMPLES;
        let gc_ns = if is_known {
            spender.cpu_ns / all * some
        } else {
            0
        };
        let work = match spender.pool {
            Some(Pool::V8) => Some(Chore::Gc),
            Some(Pool::Libuv) => Some(Chore::WorkerPool),
            Some(Pool::Math) => Some(Chore::MathPool),
            None => known(&spender.thread).and_then(|(_, work)| work),
        };
        let parts = [(work, spender.cpu_ns - gc_ns), (Some(Chore::Gc), gc_ns)].into_iter();
        parts
            .filter(|(_, ns)| *ns > 0)
            .map(|(work, cpu_ns)| SpenderReport {
                process: Some(spender.process.clone()),
                thread: Some(spender.thread.clone()),
                threads: spender.threads,
                processes: spender.processes,
                cpu_ns,
                work,
                runtime: self.runtime(spender),
                resident_bytes: spender.resident_bytes,
            })
    }

    /// Any thread of a process may give its runtime away.
    fn runtime(&self, spender: &Spender) -> Option<Runtime> {
        match spender.process.as_str() {
            _ if spender.go => Some(Runtime::Go),
            "java" => Some(Runtime::Jvm),
            "node" => Some(Runtime::Node),
            _ if spender.thread == "node" => Some(Runtime::Node),
            process => (self.spenders.values())
                .filter(|other| other.process == process)
                .find_map(|other| Some(known(&other.thread)?.0)),
        }
    }

    pub fn report(&self) -> Vec<SpenderReport> {
        let mut spenders = Vec::from_iter(self.spenders.values().flat_map(|it| self.describe(it)));
        spenders.sort_by_key(|spender| Reverse(spender.cpu_ns));
        spenders.truncate(MAX_REPORTED);
        let seen = spenders.iter().map(|spender| spender.cpu_ns);
        let unseen_ns = seen.fold(self.usage_ns, u64::saturating_sub);
        // The two readings are not made at one instant, so a little is always left over.
        if unseen_ns > self.usage_ns / 20 {
            spenders.push(SpenderReport {
                process: None,
                thread: None,
                threads: 0,
                processes: 0,
                cpu_ns: unseen_ns,
                work: None,
                runtime: None,
                resident_bytes: 0,
            });
            spenders.sort_by_key(|spender| Reverse(spender.cpu_ns));
        }
        spenders
    }
}

/// `None` where stalls fill whole periods, as when several limits or a debt are at work.
pub fn spent_after_ns(cgroup: &CgroupReport, stalled_ns: u64) -> Option<u64> {
    let period_ns = cgroup.period_us?.saturating_mul(1000);
    let stall_ns = stalled_ns.checked_div(cgroup.throttled_periods)?;
    period_ns
        .checked_sub(stall_ns)
        .filter(|ns| *ns > 0 && stall_ns > 0)
}
