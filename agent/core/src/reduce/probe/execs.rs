//! Processes that came into a container from outside, from their entry to their exit or kill.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use crate::{
    event::{Anchor, Ending, Exec, Kind, Probe, Work, command_digest},
    record::abi::{MAX_FOLLOWED, ProcessRecord, kind},
    reduce::{
        Horizon, NodeFacts,
        exits::{SIGKILL, exit_code},
        path::{History, Leg, Origin, Scheduling, SocketCall},
    },
    units::{CgroupId, SECOND, Tid, Time},
};

/// One that lasts longer is no probe, and must not hold the gate open.
const MAX_AGE_NS: u64 = 31 * SECOND;
/// Further command lines are all given the number 0.
const MAX_COMMANDS: usize = 4096;

/// The first that a process ran.
struct Command {
    at: Time,
    number: u32,
    digest: u16,
    program: String,
}

/// Whether a record was about an exec.
pub enum Taken {
    Yes,
    No,
    NoRoom,
}

struct Entry {
    start: Time,
    cgroup: CgroupId,
    first_process: Tid,
    process: Tid,
    executed: Option<Command>,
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
    pub fn push(
        &mut self,
        record: &ProcessRecord,
        file: &[u8],
        arguments: &[u8],
        node: &mut dyn NodeFacts,
    ) -> Taken {
        let (at, process, cgroup) = (
            Time(record.at),
            Tid(record.process),
            CgroupId(record.cgroup),
        );
        if record.kind == kind::ENTER {
            // A container's own first process comes in the same way.
            if node.is_first_process(cgroup, Time(record.started)) {
                return Taken::No;
            }
            if self.entries.len() >= MAX_FOLLOWED as usize {
                return Taken::NoRoom;
            }
            let entry = Entry {
                start: at,
                cgroup,
                first_process: process,
                process,
                executed: None,
                killed: None,
                exited: None,
            };
            self.entries.insert(record.entry, entry);
        }
        let Some(entry) = self.entries.get_mut(&record.entry) else {
            return Taken::No;
        };
        match record.kind {
            kind::HAND_OVER => {
                // What ran so far was the runtime, whose exit is of no note either.
                (entry.process, entry.executed) = (process, None);
                return Taken::No;
            }
            kind::EXEC if entry.executed.is_none() => {
                let (number, digest) = (
                    number(&mut self.commands, file, arguments),
                    digest(file, arguments),
                );
                entry.executed = Some(Command {
                    at,
                    number,
                    digest,
                    program: String::from_utf8_lossy(file).into(),
                });
            }
            kind::SIGNAL if record.detail == SIGKILL && entry.exited.is_none() => {
                entry.killed = entry.killed.or(Some(at))
            }
            kind::OOM => entry.killed = None,
            kind::EXIT => entry.exited = Some((at, record.detail)),
            _ => {}
        }
        Taken::Yes
    }

    pub fn follows(&self, id: u64) -> bool {
        self.entries.contains_key(&id)
    }

    /// The id, start and cgroup of each that has neither ended nor been killed.
    pub fn running(&self) -> impl Iterator<Item = (u64, Time, CgroupId)> {
        let running =
            (self.entries.iter()).filter(|(_, it)| it.exited.is_none() && it.killed.is_none());
        running.map(|(id, entry)| (*id, entry.start, entry.cgroup))
    }

    pub fn oldest(&self) -> Option<Time> {
        self.entries.values().map(|entry| entry.start).min()
    }

    pub fn settle(
        &mut self,
        horizon: Horizon,
        history: &History,
        node: &mut dyn NodeFacts,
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

fn number(commands: &mut HashMap<u64, u32>, file: &[u8], arguments: &[u8]) -> u32 {
    let mut hasher = DefaultHasher::new();
    (file, arguments).hash(&mut hasher);
    let next = commands.len() + 1;
    match commands.get(&hasher.finish()) {
        Some(known) => *known,
        None if next > MAX_COMMANDS => 0,
        None => *commands.entry(hasher.finish()).or_insert(next as u32),
    }
}

/// For a script, the kernel has put its interpreter, and perhaps an option, in front.
fn digest(file: &[u8], arguments: &[u8]) -> u16 {
    let words: Vec<&[u8]> = arguments
        .strip_suffix(&[0])
        .unwrap_or(arguments)
        .split(|byte| *byte == 0)
        .collect();
    let own_name = words
        .iter()
        .take(3)
        .position(|word| *word == file)
        .unwrap_or(0);
    command_digest(file, words.into_iter().skip(own_name + 1))
}

impl Entry {
    fn conclude(self, now: Time, history: &History, node: &mut dyn NodeFacts) -> Probe {
        let (ending, anchor, end) = match (self.killed, self.exited) {
            (Some(at), _) => (Ending::GaveUp, Anchor::Close, at),
            // What ran no program was the runtime, and the command's own end was not seen.
            (None, Some((at, _))) if self.executed.is_none() => (Ending::Open, Anchor::Reader, at),
            (None, Some((at, _))) => (Ending::Answered, Anchor::Reply, at),
            (None, None) => (Ending::Open, Anchor::Reader, now),
        };
        let exit_code = self.exited.map(|(_, status)| exit_code(status));
        let (executed, digest) = self
            .executed
            .as_ref()
            .map(|command| (command.at, command.digest))
            .unzip();
        let (command, program) = self
            .executed
            .map_or((0, None), |command| (command.number, Some(command.program)));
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
                digest,
                exit_code: exit_code.filter(|_| ending == Ending::Answered),
                cpu_ns,
            }),
            ..Probe::default()
        };
        let (tid, cgroup) = (self.process, self.cgroup);
        let reader = SocketCall {
            at: executed.unwrap_or(self.start),
            tid,
            process: tid,
            cgroup,
            traced: true,
            runtime: Scheduling::Plain,
        };
        let origin = Origin::new(anchor, Some(tid), end);
        history.trace(
            &mut probe,
            &[Leg {
                from: self.start,
                origin,
                reader: Some(reader),
                last_read: Some(reader.at),
                early: Work::Start,
                given_up: self.killed,
                watched_until: end,
            }],
            node,
        );
        probe
    }
}
