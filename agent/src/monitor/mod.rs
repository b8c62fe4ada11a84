//! Follows many pods for as long as it runs: what `top` and `record` have in common.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::{cluster::Sources, session::Rounds};
use throttletrace_core::{
    analysis::pods::{
        follow::{Findings, PodAnalysis},
        split::{PodSplitter, Share},
    },
    event::{Round, Tick},
    units::{CgroupId, Span, Time},
};

/// What one round brought for one pod.
pub struct Update {
    pub home: CgroupId,
    pub share: Share,
    pub findings: Findings,
}

pub struct Monitor {
    pub rounds: Rounds,
    sources: Sources,
    splitter: PodSplitter,
    analyses: BTreeMap<CgroupId, PodAnalysis>,
}

impl Monitor {
    pub fn new(rounds: Rounds, sources: Sources) -> Self {
        Self {
            rounds,
            sources,
            splitter: PodSplitter::default(),
            analyses: BTreeMap::new(),
        }
    }

    pub fn now(&self) -> &Tick {
        self.splitter.now()
    }

    pub fn wall(&self, time: Time) -> String {
        self.splitter.wall(time)
    }

    /// Asks for a tick at which this pod's capture can end. For a pod that has gone, it is at hand.
    pub fn checkpoint(&mut self, home: CgroupId) -> Option<Update> {
        self.rounds.want_reading(home);
        Some(Update {
            home,
            share: self.splitter.last_checkpoint(home)?,
            findings: Findings::new(),
        })
    }

    /// The times within which a capture of this pod should not start.
    pub fn stories(&self, home: CgroupId) -> Vec<Span> {
        let analysis = self.analyses.get(&home);
        analysis.map_or(Vec::new(), |analysis| analysis.stories(self.now().at))
    }

    /// Waits for the next round. `None` if `end` comes first, or the target has gone. Dropping this
    /// early loses nothing.
    pub async fn next(
        &mut self,
        end: impl Future<Output = ()> + Unpin,
    ) -> Result<Option<Vec<Update>>> {
        if !self.rounds.session.until_round(end).await? {
            return Ok(None);
        }
        let round = self.rounds.next()?;
        Ok(Some(self.take(vec![round])))
    }

    pub fn take(&mut self, rounds: Vec<Round>) -> Vec<Update> {
        let mut updates = Vec::new();
        for mut round in rounds {
            round.events = self.sources.join(round.events);
            let mut shares = self.splitter.split(round);
            for home in shares.keys() {
                self.analyses.entry(*home).or_default();
            }
            let now = self.splitter.now().at;
            self.analyses.retain(|home, analysis| {
                let share = shares.remove(home).unwrap_or_default();
                let stays = !share.is_last;
                updates.extend(update(*home, analysis, share, now, !stays));
                stays
            });
        }
        updates
    }

    /// The findings that were still waiting for more to be known.
    pub fn flush(&mut self) -> Vec<Update> {
        let now = self.splitter.now().at;
        let last =
            |(home, analysis): (&CgroupId, _)| update(*home, analysis, Share::default(), now, true);
        self.analyses.iter_mut().filter_map(last).collect()
    }
}

fn update(
    home: CgroupId,
    analysis: &mut PodAnalysis,
    share: Share,
    now: Time,
    is_last: bool,
) -> Option<Update> {
    let mut findings = Findings::new();
    for event in &share.events {
        analysis.push(event.clone(), &mut findings);
    }
    analysis.poll(now, is_last, &mut findings);
    (!share.events.is_empty() || !findings.is_empty()).then_some(Update {
        home,
        share,
        findings,
    })
}
