//! Who spent a container's quota, and how early in the period.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    event::{Spender, Spending},
    report::{CgroupReport, Runtime, SpenderReport},
};

/// Names kept for one container; later ones count as unseen.
const MAX_NAMES: usize = 64;
const MAX_REPORTED: usize = 8;

/// The starts of thread names, which the kernel cuts to 15 bytes.
const KNOWN: [(&str, Runtime, Option<&str>); 17] = [
    ("C1 Compiler", Runtime::Jvm, Some("jit")),
    ("C2 Compiler", Runtime::Jvm, Some("jit")),
    ("JIT Compil", Runtime::Jvm, Some("jit")),
    ("GC Thread", Runtime::Jvm, Some("gc")),
    ("G1 ", Runtime::Jvm, Some("gc")),
    ("ZWorker", Runtime::Jvm, Some("gc")),
    ("Shenandoah", Runtime::Jvm, Some("gc")),
    ("VM Thread", Runtime::Jvm, None),
    ("VM Periodic", Runtime::Jvm, None),
    (".NET Server GC", Runtime::Dotnet, Some("gc")),
    (".NET BGC", Runtime::Dotnet, Some("gc")),
    (".NET Tiered", Runtime::Dotnet, Some("jit")),
    (".NET ", Runtime::Dotnet, None),
    ("V8Worker", Runtime::Node, None),
    ("libuv-worker", Runtime::Node, None),
    ("tokio-r", Runtime::Tokio, None),
    ("actix-rt", Runtime::Tokio, None),
];

#[derive(Default)]
pub struct Totals {
    usage_ns: u64,
    /// By process and thread. The counts are the highest of any sample.
    spenders: BTreeMap<(String, String), Spender>,
}

fn known(thread: &str) -> Option<(Runtime, Option<&'static str>)> {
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
            let key = (new.process.clone(), new.thread.clone());
            let has_room = self.spenders.len() < MAX_NAMES;
            match self.spenders.get_mut(&key) {
                Some(old) => {
                    old.threads = old.threads.max(new.threads);
                    old.processes = old.processes.max(new.processes);
                    old.cpu_ns = old.cpu_ns.saturating_add(new.cpu_ns);
                }
                None if has_room => drop(self.spenders.insert(key, new.clone())),
                None => {}
            }
        }
    }

    /// Any thread of a process may give its runtime away.
    fn runtime(&self, spender: &Spender) -> Option<Runtime> {
        match spender.process.as_str() {
            _ if spender.go => Some(Runtime::Go),
            "java" => Some(Runtime::Jvm),
            "node" => Some(Runtime::Node),
            process => (self.spenders.values())
                .filter(|other| other.process == process)
                .find_map(|other| Some(known(&other.thread)?.0)),
        }
    }

    pub fn report(&self) -> Vec<SpenderReport> {
        let mut spenders: Vec<SpenderReport> = (self.spenders.values())
            .map(|spender| SpenderReport {
                process: Some(spender.process.clone()),
                thread: Some(spender.thread.clone()),
                threads: spender.threads,
                processes: spender.processes,
                cpu_ns: spender.cpu_ns,
                work: known(&spender.thread).and_then(|(_, work)| work),
                runtime: self.runtime(spender),
            })
            .collect();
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
