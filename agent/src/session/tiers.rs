//! Keeps what the kernel sends to what is needed: the tier of hooks, and each pod's gate.

use anyhow::Result;

use super::{
    Due, Session,
    idle::{Idler, Obstacle},
};
use crate::kernel::{self, Tier};
use throttletrace_core::{reduce::LATE_NS, units::Time};

impl Session {
    /// Reads what has come between two rounds, and arms if a probe is late.
    pub fn attend(&mut self, due: Due) -> Result<()> {
        self.drain();
        if due == Due::Alarm && self.tracer.tier() == Tier::Resting {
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
        let wanted = if need.is_armed || self.stays_armed {
            Tier::Armed
        } else if need.is_calm && self.idler.as_ref().is_some_and(|it| it.allows(now)) {
            Tier::Idle
        } else {
            Tier::Resting
        };
        // Hooks count only from when they have all come, and until the first may have gone.
        let was = self.tracer.tier();
        if wanted > was {
            self.tracer.change_tier(wanted)?;
            self.note_change(kernel::now(), was, wanted);
        } else if wanted < was && may_rest {
            self.note_change(now, was, wanted);
            self.tracer.change_tier(wanted)?;
        }
        if was != Tier::Resting && self.tracer.tier() == Tier::Resting {
            // Probes that began just now raised no alarm.
            self.reminder.ring_by(now.plus(1), now)?;
        }
        if let Some(at) = need.next.filter(|_| self.tracer.tier() != Tier::Armed) {
            self.reminder.ring_by(at, now)?;
        }
        let muted = self.reducer.over_budget(&self.node);
        for home in muted.symmetric_difference(&self.muted) {
            self.tracer.mute(*home, muted.contains(home))?;
        }
        self.muted = muted;
        Ok(())
    }

    fn note_change(&mut self, at: Time, from: Tier, to: Tier) {
        let (spent_ns, since) = &mut self.tiers_ns;
        spent_ns[from as usize] += at.since(std::mem::replace(since, at));
        self.note_tier(at, to == Tier::Armed);
        if from.min(to) == Tier::Idle {
            (self.tape.iter_mut()).for_each(|tape| tape.idle(at, to == Tier::Idle));
            self.reducer.note_idle(at, to == Tier::Idle);
        }
    }

    /// Each tier's name, and the time in it so far.
    pub fn time_in_tiers(&self) -> [(&'static str, u64); 3] {
        let (mut spent_ns, since) = self.tiers_ns;
        spent_ns[self.tracer.tier() as usize] += kernel::now().since(since);
        Tier::ALL.map(|tier| (tier.name(), spent_ns[tier as usize]))
    }

    /// What keeps a recorder from being idle, however calm its node is.
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.idler.as_ref().and_then(Idler::obstacle)
    }

    pub(super) fn note_tier(&mut self, at: Time, is_armed: bool) {
        self.tape
            .iter_mut()
            .for_each(|tape| tape.tier(at, is_armed));
        self.reducer.note_tier(at, is_armed);
    }
}
