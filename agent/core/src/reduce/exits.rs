//! Finds the end of each container: the exit of its oldest process that leaves it empty.

use std::collections::{BTreeMap, VecDeque};

use super::NodeFacts;
use crate::{
    event::{Event, Exit, Signal},
    record::abi::{ProcessRecord, kind},
    units::{CgroupId, SECOND, Tid, Time},
};

pub const SIGKILL: u32 = 9;
/// Of each of the three lists; the oldest give way.
const MAX_HELD: usize = 1024;
/// How long the rest of a container may take to die, throttled as it may be.
const EMPTYING_NS: u64 = 15 * SECOND;
/// A main process that ends this soon after an OOM kill of its child ended because of it.
const AFTER_OOM_NS: u64 = 5 * SECOND;

pub fn exit_code(wait_status: u32) -> u32 {
    match wait_status & 0x7f {
        0 => wait_status >> 8 & 0xff,
        signal => 128 + signal,
    }
}

fn hold<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == MAX_HELD {
        list.pop_front();
    }
    list.push_back(item);
}

#[derive(Default)]
pub struct Exits {
    exits: VecDeque<ProcessRecord>,
    victims: VecDeque<ProcessRecord>,
    /// Stages of the runtime that have made their successor and are about to exit.
    spent: VecDeque<u32>,
}

impl Exits {
    pub fn push(&mut self, record: &ProcessRecord) -> Option<Event> {
        match record.kind {
            kind::HAND_OVER => hold(&mut self.spent, record.detail),
            kind::OOM => hold(&mut self.victims, *record),
            kind::EXIT => match self
                .spent
                .iter()
                .position(|process| *process == record.process)
            {
                Some(index) => drop(self.spent.remove(index)),
                None => hold(&mut self.exits, *record),
            },
            kind::SIGNAL => {
                let (at, cgroup, process) = (
                    Time(record.at),
                    CgroupId(record.cgroup),
                    Tid(record.process),
                );
                return Some(Event::Signal(Signal {
                    at,
                    cgroup,
                    process,
                    number: record.detail,
                }));
            }
            _ => {}
        }
        None
    }

    pub fn settle(&mut self, now: Time, node: &dyn NodeFacts) -> Vec<Event> {
        let mut known = BTreeMap::new();
        let mut container = |record: &ProcessRecord| {
            *known
                .entry(record.cgroup)
                .or_insert_with(|| node.container(CgroupId(record.cgroup)))
        };
        let mut oldest: BTreeMap<CgroupId, ProcessRecord> = BTreeMap::new();
        self.exits.retain(|exit| match container(exit) {
            Some((unit, true)) => {
                let main = oldest.entry(unit).or_insert(*exit);
                if exit.started < main.started {
                    *main = *exit;
                }
                false
            }
            _ => now.since(Time(exit.at)) < EMPTYING_NS,
        });
        let ended = |(cgroup, main): (CgroupId, ProcessRecord)| {
            let victims = self.victims.iter().filter(|victim| {
                main.at.saturating_sub(victim.at) < AFTER_OOM_NS
                    && container(victim).is_some_and(|(unit, _)| unit == cgroup)
            });
            let oom_victim = victims
                .map(|victim| Tid(victim.process))
                .max_by_key(|victim| victim.0 == main.process);
            let (code, by_signal) = (exit_code(main.detail), main.detail & 0x7f != 0);
            Event::Exit(Exit {
                at: Time(main.at),
                cgroup,
                process: Tid(main.process),
                code,
                by_signal,
                oom_victim,
            })
        };
        oldest.into_iter().map(ended).collect()
    }
}
