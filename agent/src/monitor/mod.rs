//! Follows many pods for as long as it runs: what `top` and `record` have in common.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;

use crate::{
    cluster::{NodePoller, StaticPods},
    session::{Due, Pace, Rounds},
};
use throttletrace_core::{
    analysis::pods::{
        follow::{Findings, PodAnalysis},
        split::{PodSplitter, Share},
    },
    event::{Event, Round, Tick},
    units::{CgroupId, Span, Time},
};

/// What one round brought for one pod.
pub struct Update {
    pub home: CgroupId,
    pub share: Share,
    pub findings: Findings,
}

/// Where probe specs come from.
pub struct ClusterSources {
    /// Until the header has passed.
    pub given: Vec<Event>,
    pub static_pods: StaticPods,
    pub poller: Option<NodePoller>,
}

pub struct Monitor {
    pub rounds: Rounds,
    sources: ClusterSources,
    splitter: PodSplitter,
    analyses: BTreeMap<CgroupId, PodAnalysis>,
    pace: Pace,
}

impl Monitor {
    pub fn new(rounds: Rounds, sources: ClusterSources, pace: Duration) -> Result<Self> {
        Ok(Self {
            pace: rounds.pace(pace)?,
            rounds,
            sources,
            splitter: PodSplitter::default(),
            analyses: BTreeMap::new(),
        })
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

    /// Waits for the next round. Dropping this early loses nothing.
    pub async fn next(&mut self) -> Result<Vec<Update>> {
        while let due @ (Due::Alarm | Due::Reminder) = self.pace.next().await? {
            self.rounds.attend(due)?;
        }
        let round = self.rounds.next()?;
        Ok(self.take(vec![round]))
    }

    pub fn take(&mut self, rounds: Vec<Round>) -> Vec<Update> {
        let mut updates = Vec::new();
        for mut round in rounds {
            self.inform(&mut round.events);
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

    /// Adds the specs and the API server's word, after the cgroups that they are about.
    fn inform(&mut self, events: &mut Vec<Event>) {
        let sources = &mut self.sources;
        let mut news = sources.static_pods.specs(events);
        if let Some(poller) = &mut sources.poller {
            news.extend(poller.exchange(events));
        }
        let tick = events.pop();
        events.extend(news.into_iter().chain(tick));
        let after_header = events.len().min(1);
        events.splice(after_header..after_header, sources.given.drain(..));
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
