//! Samples which threads of a throttled container use its CPU.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    path::Path,
};

use super::{
    lead,
    pools::{Pools, Process},
    procfs::{self, Used},
    tree::Tree,
};
use throttletrace_core::{
    event::{Event, LONGEST_START_NS, Spender, Spending},
    units::{CgroupId, SECOND, Time},
};

/// Threads read in one container, and in one round. The rest is reported as unseen.
const MAX_THREADS: usize = 512;
const MAX_PER_ROUND: usize = 2048;
const MAX_SPENDERS: usize = 8;

struct Sample {
    usage_ns: Option<u64>,
    cpu_ns: Used,
    pools: Pools,
}

#[derive(Default)]
pub struct Sampler {
    last_round: Time,
    throttled: BTreeSet<CgroupId>,
    samples: HashMap<CgroupId, Sample>,
}

impl Sampler {
    /// Once a second, says who used the CPU of each container that has been among the `throttled`.
    pub fn sample(
        &mut self,
        tree: &Tree,
        throttled: impl Iterator<Item = CgroupId>,
        now: Time,
    ) -> Vec<Event> {
        self.throttled.extend(throttled);
        if self.throttled.is_empty() && self.samples.is_empty()
            || now.since(self.last_round) < SECOND
        {
            return Vec::new();
        }
        self.last_round = now;
        let (mut earlier, mut room) = (std::mem::take(&mut self.samples), MAX_PER_ROUND);
        let mut found = Vec::new();
        for unit in std::mem::take(&mut self.throttled) {
            let Some(mut sample) = read(tree, unit, room.min(MAX_THREADS)) else {
                continue;
            };
            room -= sample.cpu_ns.len();
            found.extend(earlier.remove(&unit).map(|before| {
                let used = used_between(&before, &sample);
                sample.pools = before.pools;
                sample.pools.keep(&sample.cpu_ns);
                let spenders = spenders(&used, &mut sample);
                let started = tree.watched.get(&unit).and_then(|it| it.cgroup.started);
                let is_young = started.is_some_and(|at| now.since(at) < LONGEST_START_NS);
                let usage_ns = (sample.usage_ns.zip(before.usage_ns))
                    .map(|(now, then)| now.saturating_sub(then));
                Event::Spending(Spending {
                    at: now,
                    cgroup: unit,
                    usage_ns: usage_ns.unwrap_or(spenders.iter().map(|it| it.cpu_ns).sum()),
                    spenders,
                    lead: is_young.then(|| lead::of(&used)).flatten(),
                })
            }));
            self.samples.insert(unit, sample);
        }
        found
    }
}

fn read(tree: &Tree, unit: CgroupId, room: usize) -> Option<Sample> {
    let path = Path::new(&tree.watched.get(&unit).filter(|_| room > 0)?.cgroup.path);
    let members = tree.watched.values();
    let members = members.filter(|member| member.cgroup.unit == unit && member.gone.is_none());
    let threads = members
        .flat_map(|member| &member.processes)
        .flat_map(|&pid| threads(pid).map(move |tid| (pid, tid)));
    Some(Sample {
        usage_ns: tree.hierarchy.counters(unit, path)?.usage_ns,
        cpu_ns: threads
            .take(room)
            .filter_map(|(pid, tid)| Some(((pid, tid), cpu_ns(pid, tid)?)))
            .collect(),
        pools: Pools::default(),
    })
}

fn threads(pid: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter();
    entries
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn cpu_ns(pid: u32, tid: u32) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
    text.split(' ').next()?.parse().ok()
}

/// The threads of a pool differ only by a number at the end.
fn pool_name(name: &str) -> &str {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match stem.strip_suffix(['#', '-', '_', ' ', '/', ':']) {
        Some(pool) if !pool.is_empty() && stem != name => pool,
        _ => name,
    }
}

/// Of each thread that is there now, idle ones too.
fn used_between(before: &Sample, after: &Sample) -> Used {
    // A thread that is new to a full sample may only have been left out of the last.
    let was_whole = before.cpu_ns.len() < MAX_THREADS;
    let used = after.cpu_ns.iter().filter_map(|(key, ns)| {
        let earlier_ns = before.cpu_ns.get(key).or(was_whole.then_some(&0))?;
        Some((*key, ns.checked_sub(*earlier_ns)?))
    });
    used.collect()
}

fn spenders(used: &Used, sample: &mut Sample) -> Vec<Spender> {
    // Housekeeping threads wake too, and must not pass for workers.
    let busy_ns = used.values().max().map_or(0, |most_ns| most_ns / 8);
    let mut processes = HashMap::new();
    let mut pools: BTreeMap<_, (Spender, BTreeSet<u32>)> = BTreeMap::new();
    for (&(pid, tid), &ns) in used.iter().filter(|(_, ns)| **ns > 0) {
        let process = (processes.entry(pid)).or_insert_with(|| Process::read(pid, &sample.cpu_ns));
        let (Some(process), Some(name)) = (process, procfs::name(tid)) else {
            continue;
        };
        let is_busy = ns >= busy_ns;
        let pool = sample.pools.of(process, tid, &name);
        let key = (process.name.clone(), pool_name(&name).to_owned(), pool);
        let (spender, pids) = pools.entry(key.clone()).or_default();
        pids.extend(is_busy.then_some(pid));
        *spender = Spender {
            process: key.0,
            thread: key.1,
            threads: spender.threads + u32::from(is_busy),
            processes: pids.len() as u32,
            cpu_ns: spender.cpu_ns + ns,
            go: process.is_go,
            pool,
            resident_bytes: spender.resident_bytes.max(process.resident_bytes),
        };
    }
    let mut spenders: Vec<Spender> = pools.into_values().map(|(spender, _)| spender).collect();
    spenders.sort_by_key(|spender| Reverse(spender.cpu_ns));
    spenders.truncate(MAX_SPENDERS);
    spenders
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pools_threads_share_a_name() {
        let names = ["GC Thread#12", "pool-1-thread-3", "python3", "7", "-7"];
        assert_eq!(
            names.map(pool_name),
            ["GC Thread", "pool-1-thread", "python3", "7", "-7"]
        );
    }
}
