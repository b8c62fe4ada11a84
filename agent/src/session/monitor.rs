//! Follows many pods for as long as it runs: what `top` and `record` have in common.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;

use super::{Due, Pace, Rounds};
use crate::{
    analysis::{
        fleet::{Fleet, Round, Share},
        watch::{Findings, Watch},
    },
    cluster::{Inquirer, StaticPods},
    event::{Event, Tick},
    units::{CgroupId, Span, Time},
};

/// What one round brought for one pod.
pub struct Update {
    pub home: CgroupId,
    pub share: Share,
    pub findings: Findings,
}

/// Where probe specs come from.
pub struct Informants {
    /// Until the header has passed.
    pub given: Vec<Event>,
    pub static_pods: StaticPods,
    pub inquirer: Option<Inquirer>,
}

pub struct Monitor {
    pub rounds: Rounds,
    informants: Informants,
    fleet: Fleet,
    watches: BTreeMap<CgroupId, Watch>,
    pace: Pace,
}

impl Monitor {
    pub fn new(rounds: Rounds, informants: Informants, pace: Duration) -> Result<Self> {
        Ok(Self {
            pace: rounds.pace(pace)?,
            rounds,
            informants,
            fleet: Fleet::default(),
            watches: BTreeMap::new(),
        })
    }

    pub fn now(&self) -> &Tick {
        self.fleet.now()
    }

    pub fn wall(&self, time: Time) -> String {
        self.fleet.wall(time)
    }

    /// Asks for a tick at which this pod's capture can end. For a pod that has gone, it is at hand.
    pub fn checkpoint(&mut self, home: CgroupId) -> Option<Update> {
        self.rounds.want_reading(home);
        Some(Update {
            home,
            share: self.fleet.last_checkpoint(home)?,
            findings: Findings::new(),
        })
    }

    /// The times within which a capture of this pod should not start.
    pub fn stories(&self, home: CgroupId) -> Vec<Span> {
        let watch = self.watches.get(&home);
        watch.map_or(Vec::new(), |watch| watch.stories(self.now().at))
    }

    /// Waits for the next round. Dropping this early loses nothing.
    pub async fn next(&mut self) -> Result<Vec<Update>> {
        while self.pace.next().await? == Due::Drain {
            self.rounds.drain();
        }
        let round = self.rounds.next()?;
        Ok(self.take(vec![round]))
    }

    pub fn take(&mut self, rounds: Vec<Round>) -> Vec<Update> {
        let mut updates = Vec::new();
        for mut round in rounds {
            self.inform(&mut round.events);
            let mut shares = self.fleet.split(round);
            for home in shares.keys() {
                self.watches.entry(*home).or_default();
            }
            let now = self.fleet.now().at;
            self.watches.retain(|home, watch| {
                let share = shares.remove(home).unwrap_or_default();
                let stays = !share.is_last;
                updates.extend(update(*home, watch, share, now, !stays));
                stays
            });
        }
        updates
    }

    /// The findings that were still waiting for more to be known.
    pub fn flush(&mut self) -> Vec<Update> {
        let now = self.fleet.now().at;
        let last =
            |(home, watch): (&CgroupId, _)| update(*home, watch, Share::default(), now, true);
        self.watches.iter_mut().filter_map(last).collect()
    }

    /// Adds the specs and the API server's word, after the cgroups that they are about.
    fn inform(&mut self, events: &mut Vec<Event>) {
        let informants = &mut self.informants;
        let mut news = informants.static_pods.specs(events);
        if let Some(inquirer) = &mut informants.inquirer {
            news.extend(inquirer.exchange(events));
        }
        let tick = events.pop();
        events.extend(news.into_iter().chain(tick));
        let after_header = events.len().min(1);
        events.splice(after_header..after_header, informants.given.drain(..));
    }
}

fn update(
    home: CgroupId,
    watch: &mut Watch,
    share: Share,
    now: Time,
    is_last: bool,
) -> Option<Update> {
    let mut findings = Findings::new();
    for event in &share.events {
        watch.push(event.clone(), &mut findings);
    }
    watch.poll(now, is_last, &mut findings);
    (!share.events.is_empty() || !findings.is_empty()).then_some(Update {
        home,
        share,
        findings,
    })
}
