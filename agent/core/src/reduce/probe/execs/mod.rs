//! Processes that came into a container from outside, from their entry to their exit or kill.

mod command;
mod run;
mod shell;

use std::collections::HashMap;

use bytes::Bytes;

use self::{command::Commands, run::Run};
use super::connection::Connection;
use crate::{
    event::Probe,
    record::abi::{MAX_FOLLOWED, ProcessRecord, SocketRecord, flag, kind},
    reduce::{Horizon, NodeFacts, arming::InFlight, exits::SIGKILL, path::History},
    units::{CgroupId, SECOND, Tid, Time},
};

/// A process that is older when it enters has had a life elsewhere, which its CPU time includes.
const NEWBORN_NS: u64 = SECOND;

/// Whether a record was about an exec.
pub enum Taken {
    Yes,
    No,
    NoRoom,
}

#[derive(Default)]
pub struct Execs {
    entries: HashMap<u64, Run>,
    /// What they connected to in their own pods, each with its exec's id. An exec's own records
    /// are taken in later, so that may not be among `entries` yet.
    connections: HashMap<u64, (u64, Connection)>,
    commands: Commands,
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
            self.entries
                .insert(record.entry, Run::new(at, cgroup, process));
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
                entry.executed = Some(self.commands.read(at, file, arguments));
                entry.has_terminal = record.detail != 0;
            }
            kind::SIGNAL if record.detail == SIGKILL && entry.exited.is_none() => {
                entry.killed = entry.killed.or(Some(at))
            }
            kind::OOM => entry.killed = None,
            kind::EXIT => {
                entry.exited = Some((at, record.detail));
                if entry.start.since(Time(record.started)) < NEWBORN_NS {
                    entry.cpu_ns = u64::from(record.copied) * 1000;
                }
            }
            _ => {}
        }
        Taken::Yes
    }

    /// What is written on these connections may be a password, so none of it is looked at.
    pub fn push_socket(&mut self, record: &SocketRecord) -> Taken {
        if record.kind == kind::CONNECT && record.flags & flag::OF_AN_EXEC != 0 {
            if self.connections.len() >= MAX_FOLLOWED as usize {
                return Taken::NoRoom;
            }
            (self.connections).insert(record.probe, (record.since, Connection::new(record)));
        } else if let Some((_, connection)) = self.connections.get_mut(&record.probe) {
            connection.take_in(record, Bytes::new());
        } else {
            return Taken::No;
        }
        Taken::Yes
    }

    pub fn follows(&self, id: u64) -> bool {
        self.entries.contains_key(&id) || self.connections.contains_key(&id)
    }

    /// Each that runs, or whose server is still watched, with its id.
    pub fn running(&self) -> impl Iterator<Item = (u64, InFlight)> {
        let running = (self.entries.iter()).filter(|(_, it)| it.end().is_none() || it.is_watched);
        running.map(|(id, run)| {
            let exec = InFlight {
                command: run.executed.as_ref().map(|it| it.number),
                has_terminal: run.has_terminal,
                ..InFlight::exec(run.start, run.cgroup)
            };
            (*id, exec)
        })
    }

    /// When each undecided one began, and in which cgroup.
    pub fn undecided(&self) -> impl Iterator<Item = (Time, CgroupId)> {
        self.entries.values().map(|it| (it.start, it.cgroup))
    }

    pub fn settle(
        &mut self,
        horizon: Horizon,
        history: &History,
        node: &mut dyn NodeFacts,
    ) -> Vec<Probe> {
        let mut asked: HashMap<u64, Vec<&Connection>> = HashMap::new();
        for (exec, connection) in self.connections.values() {
            let home = (self.entries.get(exec)).and_then(|it| node.home(it.cgroup));
            if home.is_some() && connection.owner(node).and_then(|it| node.home(it)) == home {
                asked.entry(*exec).or_default().push(connection);
            }
        }
        let asked = |id: &u64| asked.get(id).map_or(&[][..], Vec::as_slice);
        let is_due = |id: &u64, run: &mut Run| {
            run.is_due(horizon.now, asked(id), history.threads) || run.start < horizon.overdue
        };
        let mut due = Vec::from_iter(self.entries.extract_if(is_due));
        due.retain(|(_, run)| run.start < horizon.now);
        due.sort_by_key(|(_, run)| run.start);
        let conclude = |(id, run): (u64, Run)| run.conclude(horizon.now, asked(&id), history, node);
        let probes = due.into_iter().map(conclude).collect();
        (self.connections).retain(|_, (exec, _)| self.entries.contains_key(exec));
        probes
    }
}
