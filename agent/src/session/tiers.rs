//! Keeps what the kernel sends to what is needed: the tier of hooks, and each pod's gate.

use anyhow::Result;

use super::{Due, Session};
use crate::kernel;
use throttletrace_core::{reduce::LATE_NS, units::Time};

impl Session {
    /// Reads what has come between two rounds, and arms if a probe is late.
    pub fn attend(&mut self, due: Due) -> Result<()> {
        self.drain();
        if due == Due::Alarm && !self.tracer.is_armed() {
            // Probes that begin just after this one raise no alarm of their own.
            let now = kernel::now();
            self.reminder.ring_by(now.plus(LATE_NS), now)?;
        }
        self.adjust(false)
    }

    /// Tells the kernel of new pods, and where their probes go.
    pub(super) fn name_pods(&mut self) -> Result<()> {
        (self.node.homes()).try_for_each(|home| self.tracer.name_pod(home))?;
        self.node.confer(&self.tracer)?;
        let mut lessons = self.reducer.take_lessons().into_iter();
        lessons.try_for_each(|(destination, home)| self.tracer.teach(destination, home))
    }

    /// `may_rest` is for just after a round, in which what had ended was learnt from.
    pub(super) fn adjust(&mut self, may_rest: bool) -> Result<()> {
        let now = kernel::now();
        let need = self.reducer.need(now, &self.node);
        match (need.is_armed || self.stays_armed, self.tracer.is_armed()) {
            (true, false) => {
                self.tracer.arm()?;
                self.note_tier(kernel::now(), true);
            }
            (false, true) if may_rest => {
                self.note_tier(now, false);
                self.tracer.rest()?;
            }
            _ => {}
        }
        if let Some(at) = need.next.filter(|_| !self.tracer.is_armed()) {
            self.reminder.ring_by(at, now)?;
        }
        let muted = self.reducer.over_budget(&self.node);
        for home in muted.symmetric_difference(&self.muted) {
            self.tracer.mute(*home, muted.contains(home))?;
        }
        self.muted = muted;
        Ok(())
    }

    pub(super) fn note_tier(&mut self, at: Time, is_armed: bool) {
        self.tape
            .iter_mut()
            .for_each(|tape| tape.tier(at, is_armed));
        self.reducer.note_tier(at, is_armed);
    }
}
