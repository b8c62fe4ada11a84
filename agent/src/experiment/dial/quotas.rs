//! Raises a limit by writing the quota of each cgroup that would bind.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Dial, Journal};
use crate::experiment::subject::{Limited, Subject};
use crate::node::hierarchy::{Hierarchy, Mode};
use throttletrace_core::{
    escape::shell_word,
    event::{Halt, Left, Limit},
    units::CgroupId,
};

#[derive(Clone, Serialize, Deserialize)]
struct Level {
    id: CgroupId,
    path: PathBuf,
    /// The file of its quota.
    file: PathBuf,
    was: Limit,
    /// What it had when it was last read or written, and what it is to have.
    held: Limit,
    wanted: Limit,
}

/// The burst is not ours to set, or to put back.
fn has_quota_of(limit: Limit, other: Limit) -> bool {
    (limit.quota_us, limit.period_us) == (other.quota_us, other.period_us)
}

impl Level {
    fn new(hierarchy: &Hierarchy, Limited { id, path, limit }: Limited) -> Self {
        let name = match hierarchy.mode {
            Mode::V2 => "cpu.max",
            Mode::V1 | Mode::Hybrid => "cpu.cfs_quota_us",
        };
        Self {
            id,
            file: hierarchy.folder(&path).join(name),
            path,
            was: limit,
            held: limit,
            wanted: limit,
        }
    }

    /// Its old limit, with the quota for `millicores` if that is more.
    fn raised_to(&self, millicores: f64) -> Limit {
        let quota_us = (millicores * self.was.period_us as f64 / 1000.0).round() as u64;
        Limit {
            quota_us: quota_us.max(self.was.quota_us),
            ..self.was
        }
    }

    /// `None` once the cgroup is gone, and `Some(None)` for no limit.
    fn read(&self, hierarchy: &Hierarchy) -> Option<Option<Limit>> {
        hierarchy.limit(self.id, &self.path)
    }

    fn is_ours(&self, limit: Limit) -> bool {
        [self.held, self.wanted]
            .iter()
            .any(|ours| has_quota_of(limit, *ours))
    }

    /// The kernel refuses a quota below the burst, which somebody may have set meanwhile.
    fn trim_burst(&self, hierarchy: &Hierarchy, burst_us: u64) -> Result<()> {
        let file = self.file.with_file_name(match hierarchy.mode {
            Mode::V2 => "cpu.max.burst",
            Mode::V1 | Mode::Hybrid => "cpu.cfs_burst_us",
        });
        if burst_us > self.wanted.quota_us {
            fs::write(&file, self.wanted.quota_us.to_string())
                .with_context(|| format!("cannot write to {}", file.display()))?;
        }
        Ok(())
    }

    /// Both versions keep the period if only a quota is written.
    fn write(&mut self, hierarchy: &Hierarchy) -> Result<()> {
        let written = fs::write(&self.file, self.wanted.quota_us.to_string());
        if self.read(hierarchy).is_some() {
            written.with_context(|| format!("cannot write to {}", self.file.display()))?;
        }
        self.held = self.wanted;
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    subject: Subject,
    /// The tightest of the limits at the start.
    millicores: u64,
    /// Parents first.
    levels: Vec<Level>,
}

impl State {
    pub fn new(
        hierarchy: &Hierarchy,
        subject: Subject,
        millicores: u64,
        levels: Vec<Limited>,
    ) -> Self {
        let levels = levels.into_iter().map(|level| Level::new(hierarchy, level));
        Self {
            subject,
            millicores,
            levels: levels.collect(),
        }
    }

    pub fn disown(&mut self) {
        (self.levels.iter_mut()).for_each(|it| (it.held, it.wanted) = (it.was, it.was));
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.levels.iter().map(|level| level.file.as_path())
    }

    /// Children first, as cgroup v1 allows no child more than its parent.
    pub fn by_hand(&self) -> Vec<String> {
        let command = |level: &Level| {
            let file = shell_word(&level.file.to_string_lossy());
            format!("echo {} > {file}", level.was.quota_us)
        };
        self.levels.iter().rev().map(command).collect()
    }
}

pub struct Quotas {
    state: State,
    hierarchy: Hierarchy,
}

impl Quotas {
    pub fn open(state: State) -> Result<Self> {
        let hierarchy = Hierarchy::find(&state.subject.host_root)?;
        Ok(Self { state, hierarchy })
    }
}

impl Dial for Quotas {
    fn aim(&mut self, millicores: u64) -> Result<Option<Halt>> {
        let Self { state, hierarchy } = self;
        let mut is_overruled = false;
        state.levels.retain_mut(|level| {
            let now = level.read(hierarchy);
            match now {
                Some(Some(limit))
                    if level.is_ours(limit) && limit.burst_us == level.was.burst_us =>
                {
                    level.held = limit
                }
                Some(_) => is_overruled = true,
                None => {}
            }
            now.is_some()
        });
        if is_overruled {
            return Ok(Some(Halt::Overruled));
        }
        // A restarted container has a new cgroup, with the limit of its spec.
        if state.subject.container.is_some() {
            for found in state.subject.inner(hierarchy) {
                if !state.levels.iter().any(|level| level.id == found.id) {
                    state.levels.push(Level::new(hierarchy, found));
                }
            }
        }
        let more = millicores.saturating_sub(state.millicores) as f64;
        for level in &mut state.levels {
            level.wanted = match state.subject.pod() {
                _ if millicores <= state.millicores => level.was,
                // A pod's limit is the sum of its containers'.
                Some(pod) if pod == level.path => level.raised_to(level.was.millicores() + more),
                _ => level.raised_to(millicores as f64),
            };
        }
        Ok(None)
    }

    /// Up from the outside, and down from the inside, as cgroup v1 demands.
    fn turn(&mut self) -> Result<()> {
        let Self { state, hierarchy } = self;
        (state.levels.iter_mut())
            .filter(|level| level.wanted.quota_us > level.held.quota_us)
            .try_for_each(|level| level.write(hierarchy))?;
        (state.levels.iter_mut().rev())
            .filter(|level| level.wanted.quota_us < level.held.quota_us)
            .try_for_each(|level| level.write(hierarchy))
    }

    fn undo(&mut self) -> Result<Left> {
        let Self { state, hierarchy } = self;
        let mut left = match hierarchy.id(&state.subject.path) {
            Some(_) => Left::AsItWas,
            None => Left::Gone,
        };
        // What another writer has added further in, which our outer levels must leave room for.
        let mut theirs: f64 = 0.0;
        for level in state.levels.iter_mut().rev() {
            match level.read(hierarchy) {
                None => {}
                Some(Some(limit)) if has_quota_of(limit, level.was) => {}
                Some(Some(limit)) if level.is_ours(limit) => {
                    let room = (level.was.millicores() + theirs).min(limit.millicores());
                    level.wanted = level.raised_to(room);
                    level.trim_burst(hierarchy, limit.burst_us)?;
                    level.write(hierarchy)?;
                }
                Some(limit) => {
                    left = Left::Theirs;
                    let added = limit.map(|limit| limit.millicores() - level.was.millicores());
                    theirs = theirs.max(added.unwrap_or(0.0));
                }
            }
        }
        Ok(left)
    }

    fn journal(&self) -> Journal {
        Journal::Quotas(self.state.clone())
    }

    fn period(&self) -> Duration {
        Duration::from_millis(200)
    }
}
