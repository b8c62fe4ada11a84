//! Processes that came into a container from outside, from their entry to their exit or kill.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use super::{
    Horizon, Surroundings,
    connection::{Origin, Touch},
    path::{History, Leg},
};
use crate::{
    event::{Anchor, Ending, Exec, Kind, Probe},
    kernel::abi::{MAX_FOLLOWED, ProcessRecord, kind},
    units::{CgroupId, SECOND, Tid, Time},
};

/// One that lasts longer is no probe, and must not hold the gate open.
const MAX_AGE_NS: u64 = 31 * SECOND;
/// Further command lines are all given the number 0.
const MAX_COMMANDS: usize = 4096;

struct Entry {
    start: Time,
    cgroup: CgroupId,
    first_process: Tid,
    process: Tid,
    checked: bool,
    /// (time, command, program) of its first execve.
    executed: Option<(Time, u32, String)>,
    killed: Option<Time>,
    /// With the wait status.
    exited: Option<(Time, u32)>,
}

#[derive(Default)]
pub struct Execs {
    entries: HashMap<u64, Entry>,
    commands: HashMap<u64, u32>,
}

impl Execs {
    /// False if there is no room.
    pub fn push(&mut self, record: &ProcessRecord) -> bool {
        let (at, process) = (Time(record.at), Tid(record.process));
        if record.kind == kind::ENTER {
            let has_room = self.entries.len() < MAX_FOLLOWED as usize;
            if has_room {
                let cgroup = CgroupId(record.cgroup);
                let entry = Entry {
                    start: at,
                    cgroup,
                    first_process: process,
                    process,
                    checked: false,
                    executed: None,
                    killed: None,
                    exited: None,
                };
                self.entries.insert(record.entry, entry);
            }
            return has_room;
        }
        if let Some(entry) = self.entries.get_mut(&record.entry) {
            match record.kind {
                // What ran so far was the runtime.
                kind::HAND_OVER => (entry.process, entry.executed) = (process, None),
                kind::KILL if record.detail != 0 && entry.exited.is_none() => {
                    entry.killed = entry.killed.or(Some(at))
                }
                kind::EXIT => entry.exited = Some((at, record.detail)),
                _ => {}
            }
        }
        true
    }

    pub fn executed(&mut self, record: &ProcessRecord, file: &[u8], arguments: &[u8]) {
        let Some(entry) = self
            .entries
            .get_mut(&record.entry)
            .filter(|entry| entry.executed.is_none())
        else {
            return;
        };
        let mut hasher = DefaultHasher::new();
        (file, arguments).hash(&mut hasher);
        let next = self.commands.len() + 1;
        let command = match self.commands.get(&hasher.finish()) {
            Some(known) => *known,
            None if next > MAX_COMMANDS => 0,
            None => *self.commands.entry(hasher.finish()).or_insert(next as u32),
        };
        entry.executed = Some((
            Time(record.at),
            command,
            String::from_utf8_lossy(file).into(),
        ));
    }

    pub fn follows(&self, id: u64) -> bool {
        self.entries.contains_key(&id)
    }

    pub fn oldest(&self) -> Option<Time> {
        self.entries.values().map(|entry| entry.start).min()
    }

    pub fn cgroups(&self) -> impl Iterator<Item = CgroupId> {
        self.entries.values().map(|entry| entry.cgroup)
    }

    /// A container's own first process comes in the same way.
    pub fn leave_out_starts(&mut self, node: &mut dyn Surroundings) {
        let mut new: Vec<(Time, u64, CgroupId)> = Vec::new();
        for (id, entry) in self.entries.iter_mut().filter(|(_, entry)| !entry.checked) {
            entry.checked = true;
            new.push((entry.start, *id, entry.cgroup));
        }
        new.sort_unstable();
        for (at, id, cgroup) in new {
            if node.claim_start(cgroup, at) {
                self.entries.remove(&id);
            }
        }
    }

    pub fn settle(
        &mut self,
        horizon: Horizon,
        history: &History,
        node: &mut dyn Surroundings,
    ) -> Vec<Probe> {
        let is_due = |_: &u64, entry: &mut Entry| {
            let end = entry
                .killed
                .or(entry.exited.map(|(at, _)| at))
                .unwrap_or(entry.start.plus(MAX_AGE_NS));
            end <= horizon.now || entry.start < horizon.overdue
        };
        let mut due: Vec<Entry> = self
            .entries
            .extract_if(is_due)
            .map(|(_, entry)| entry)
            .collect();
        due.retain(|entry| entry.start < horizon.now);
        due.sort_by_key(|entry| entry.start);
        due.into_iter()
            .map(|entry| entry.conclude(horizon.now, history, node))
            .collect()
    }
}

impl Entry {
    fn conclude(self, now: Time, history: &History, node: &mut dyn Surroundings) -> Probe {
        let (ending, anchor, end) = match (self.killed, self.exited) {
            (Some(at), _) => (Ending::GaveUp, Anchor::Close, at),
            (None, Some((at, _))) => (Ending::Answered, Anchor::Reply, at),
            (None, None) => (Ending::Open, Anchor::Reader, now),
        };
        let exit_code = self.exited.map(|(_, status)| match status & 0x7f {
            0 => status >> 8 & 0xff,
            signal => 128 + signal,
        });
        let (executed, command, program) = self
            .executed
            .map_or((None, 0, None), |(at, command, file)| {
                (Some(at), command, Some(file))
            });
        let cpu_ns = history
            .threads
            .cpu_of_family(self.first_process, self.start.to(end));
        let mut probe = Probe {
            start: self.start,
            cgroup: self.cgroup,
            kind: Some(Kind::Exec),
            path: program,
            read_ns: executed.map(|at| at.since(self.start)),
            ending,
            end_ns: end.since(self.start),
            exec: Some(Exec {
                command,
                exit_code: exit_code.filter(|_| ending == Ending::Answered),
                cpu_ns,
            }),
            ..Probe::default()
        };
        let (tid, cgroup) = (self.process, self.cgroup);
        let reader = Touch {
            at: executed.unwrap_or(self.start),
            tid,
            process: tid,
            cgroup,
            traced: true,
            schedules_itself: false,
        };
        let origin = Origin {
            anchor,
            thread: Some(tid),
            at: end,
            least_work: None,
        };
        history.trace(
            &mut probe,
            &[Leg {
                from: self.start,
                origin,
                reader: Some(reader),
                given_up: None,
            }],
            node,
        );
        probe
    }
}
