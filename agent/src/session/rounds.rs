//! A session for a whole node. Each round reads only the files that can have changed.

use std::{thread, time::Duration};

use anyhow::Result;

use super::{Plan, Session};
use crate::{
    kernel,
    node::{Readings, Updater},
};
use throttletrace_core::{
    event::{Event, Round},
    units::CgroupId,
};

/// A reading fails only if a window closes during it, so a few tries are enough.
const MAX_TRIES: usize = 8;
const RETRY: Duration = Duration::from_millis(7);

pub struct Rounds {
    pub session: Session,
    updater: Updater,
    readings: Readings,
}

impl Rounds {
    /// Tracing is live when this returns, with the first rounds.
    pub fn start(plan: Plan) -> Result<(Self, Vec<Round>)> {
        let (mut session, events) = Session::start(plan)?;
        session.reducer.serve_rounds();
        let mut rounds = Self {
            updater: Updater::new(&mut session.node, kernel::now()),
            readings: Readings::new(kernel::now()),
            session,
        };
        let readings = rounds
            .readings
            .confirm(Vec::new(), &events, &rounds.session.node);
        let mut first = vec![Round { events, readings }];
        first.extend(rounds.until_read()?);
        Ok((rounds, first))
    }

    /// Why changes to cgroups have to be polled for, if they do.
    pub fn handicap(&self) -> Option<&std::io::Error> {
        self.updater.handicap()
    }

    /// Has a pod's counters read in the next round.
    pub fn want_reading(&mut self, home: CgroupId) {
        self.readings.want(home);
    }

    /// Rounds in quick succession, until the wanted readings have been taken.
    pub fn until_read(&mut self) -> Result<Vec<Round>> {
        let mut rounds = vec![self.next()?];
        while self.readings.is_any_wanted() && rounds.len() < MAX_TRIES {
            thread::sleep(RETRY);
            rounds.push(self.next()?);
        }
        Ok(rounds)
    }

    pub fn next(&mut self) -> Result<Round> {
        let (session, at) = (&mut self.session, kernel::now());
        let readings = self.readings.read(&mut session.node, at);
        let is_read = |home| readings.iter().any(|(_, it)| it.home == home);
        session.catch_up(|home| !is_read(home) && !self.readings.is_troubled(home))?;
        // After the records, so that the notice of each cgroup that they name has come.
        self.updater.refresh(&mut session.node, kernel::now());
        if session.meet_strangers() {
            self.updater
                .look_for_strangers(&mut session.node, kernel::now());
        }
        let mut events: Vec<Event> = session.settle(None, |home| self.readings.is_troubled(home));
        self.updater.observe(&events);
        let readings = self.readings.confirm(readings, &events, &session.node);
        events.push(session.tick_event(at, Vec::new()));
        session.sweep()?;
        Ok(Round { events, readings })
    }
}
