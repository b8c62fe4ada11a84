//! The folder of incidents: names them, writes each whole or not at all, and keeps it in bounds.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, BufWriter, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::captures::{Listing, Saved};
use throttletrace_core::event::{Incident, Trigger};

pub const MAX_FILES: usize = 4096;
const PART: &str = ".throttletrace.part";
/// An incident this soon after another of its workload is a repeat. It exceeds the longest hold-off.
const REPEAT_WITHIN: Duration = Duration::from_secs(2 * 3600);
const MAX_NAME_CHARS: usize = 160;

#[derive(Clone, Copy)]
pub struct Bounds {
    pub bytes: u64,
    pub age: Duration,
}

/// What gives way first comes first. Nothing pushes out what ranks above it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Repeat,
    Snapshot,
    First,
}

fn rank(incident: &Incident) -> Rank {
    match incident.trigger {
        Trigger::Signal => Rank::Snapshot,
        _ if incident.repeat => Rank::Repeat,
        _ => Rank::First,
    }
}

/// What a pod has in common with those that replace it.
fn workload(incident: &Incident) -> (Option<&str>, &str) {
    // Kubernetes draws suffixes from these, so that they spell no words.
    let is_generated = |suffix: &str| {
        suffix.len() == 5
            && suffix
                .chars()
                .all(|c| "bcdfghjklmnpqrstvwxz2456789".contains(c))
    };
    let name = incident.pod.as_deref().unwrap_or(&incident.cgroup);
    let stem = name
        .rsplit_once('-')
        .filter(|(_, suffix)| is_generated(suffix));
    (
        incident.namespace.as_deref(),
        stem.map_or(name, |(stem, _)| stem),
    )
}

struct Entry {
    incident: Incident,
    bytes: u64,
    /// Its age when it was first seen, and when that was. From then on the wall clock has no say.
    seen: (Duration, Instant),
}

impl Entry {
    fn age(&self) -> Duration {
        self.seen.0.saturating_add(self.seen.1.elapsed())
    }
}

pub struct Store {
    dir: PathBuf,
    /// Locked for as long as it is open.
    folder: File,
    bounds: Bounds,
    entries: BTreeMap<String, Entry>,
}

impl Store {
    pub fn open(dir: &Path, bounds: Bounds) -> Result<Self> {
        let unusable = |error: io::Error| {
            let dir = dir.display();
            anyhow!("cannot use {dir}: {error}\nGive --dir a folder that can be written.")
        };
        let mut builder = DirBuilder::new();
        builder
            .recursive(true)
            .mode(0o700)
            .create(dir)
            .map_err(unusable)?;
        let folder = File::open(dir).map_err(unusable)?;
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another recorder is using {}\nStop it, or give --dir another folder.",
                dir.display()
            ),
            // Some network file systems cannot lock a folder.
            Ok(()) | Err(TryLockError::Error(_)) => {}
        }
        let entry = |saved: Saved| {
            let age = saved
                .time()
                .and_then(|time| SystemTime::now().duration_since(time).ok());
            let entry = Entry {
                seen: (age.unwrap_or_default(), Instant::now()),
                bytes: saved.bytes,
                incident: saved.incident,
            };
            (entry.incident.file.clone(), entry)
        };
        let found = Listing::of(dir).map_err(unusable)?.incidents.into_iter();
        let mut store = Self {
            dir: dir.into(),
            folder,
            bounds,
            entries: found.filter(|saved| saved.is_original).map(entry).collect(),
        };
        match store
            .create_part()
            .and_then(|_| fs::remove_file(dir.join(PART)))
        {
            // Space may come free later, and the metrics are of use meanwhile.
            Err(error) if error.kind() != ErrorKind::StorageFull => return Err(unusable(error)),
            _ => store.tidy(),
        }
        Ok(store)
    }

    pub fn max_bytes(&self) -> u64 {
        self.bounds.bytes
    }

    /// Gives a new incident its file's name, and finds whether it is a repeat.
    pub fn admit(&self, incident: &mut Incident) {
        let is_earlier = |entry: &&Entry| {
            entry.age() < REPEAT_WITHIN
                && entry.incident.trigger >= incident.trigger
                && workload(&entry.incident) == workload(incident)
        };
        incident.repeat = incident.trigger != Trigger::Signal
            && (self.entries.values().filter(is_earlier))
                .any(|entry| entry.incident.file != incident.file);
        if !incident.file.is_empty() {
            return;
        }
        let time = incident
            .time
            .get(..19)
            .unwrap_or_default()
            .replace([':', '-'], "");
        let whose = match (&incident.namespace, &incident.pod) {
            (Some(namespace), Some(pod)) => format!("{namespace}_{pod}"),
            _ => incident
                .cgroup
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .into(),
        };
        let safe = |c: char| {
            if c.is_ascii_alphanumeric() || "-._".contains(c) {
                c
            } else {
                '-'
            }
        };
        let whose = String::from_iter(whose.chars().map(safe).take(MAX_NAME_CHARS));
        let mut names = (1..=MAX_FILES).map(|number| match number {
            1 => format!("{time}Z_{whose}.jsonl"),
            _ => format!("{time}Z_{whose}_{number}.jsonl"),
        });
        let is_free = |name: &String| fs::symlink_metadata(self.dir.join(name)).is_err();
        incident.file = names.find(is_free).unwrap_or_default();
    }

    /// Writes `incident`, or writes it again. `content` must give `bytes` bytes.
    pub fn write(
        &mut self,
        incident: &Incident,
        bytes: u64,
        content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<PathBuf> {
        let path = self.dir.join(&incident.file);
        ensure!(
            fs::symlink_metadata(&path).is_err() || self.is_own(&incident.file),
            "{} has been replaced by another file, which is left alone",
            path.display()
        );
        self.forget_missing();
        let victims = self
            .victims(&incident.file, bytes, rank(incident))
            .context(
                "--max-size is used up by incidents that matter more\nRaise it, or move some away.",
            )?;
        let written = self.create_part().and_then(|file| {
            let mut out = BufWriter::new(file);
            content(&mut out)?;
            out.into_inner()?.sync_all()?;
            // Only now, so that a write that fails costs no other incident.
            victims.iter().for_each(|name| self.delete(name));
            fs::rename(self.dir.join(PART), &path)
        });
        if let Err(error) = written {
            let _ = fs::remove_file(self.dir.join(PART));
            return Err(error).with_context(|| format!("cannot write {}", path.display()));
        }
        // The rename has been made, whether or not this file system can flush a folder.
        let _ = self.folder.sync_all();
        let earlier = self.entries.get(&incident.file).map(|entry| entry.seen);
        let entry = Entry {
            incident: incident.clone(),
            bytes,
            seen: earlier.unwrap_or((Duration::ZERO, Instant::now())),
        };
        self.entries.insert(incident.file.clone(), entry);
        Ok(path)
    }

    /// Deletes what is too old, and what a lowered bound no longer has room for.
    pub fn tidy(&mut self) {
        self.forget_missing();
        let old = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.age() > self.bounds.age);
        for name in Vec::from_iter(old.map(|(name, _)| name.clone())) {
            self.delete(&name);
        }
        for name in self.victims("", 0, Rank::First).unwrap_or_default() {
            self.delete(&name);
        }
    }

    fn forget_missing(&mut self) {
        self.entries.retain(|name, _| self.dir.join(name).exists());
    }

    /// What must go to make room, if that can be done.
    fn victims(&self, name: &str, bytes: u64, up_to: Rank) -> Option<Vec<String>> {
        let mut others =
            Vec::from_iter(self.entries.values().filter(|it| it.incident.file != name));
        let mut total = others
            .iter()
            .fold(bytes, |sum, it| sum.saturating_add(it.bytes));
        others.sort_by_cached_key(|it| (std::cmp::Reverse(rank(&it.incident)), it.age()));
        let mut victims = Vec::new();
        while total > self.bounds.bytes || others.len() + usize::from(bytes > 0) > MAX_FILES {
            let victim = others.pop().filter(|it| rank(&it.incident) <= up_to)?;
            total = total.saturating_sub(victim.bytes);
            victims.push(victim.incident.file.clone());
        }
        Some(victims)
    }

    fn is_own(&self, name: &str) -> bool {
        matches!(Saved::read(&self.dir.join(name)), Ok(Some(saved)) if saved.is_original)
    }

    fn delete(&mut self, name: &str) {
        self.entries.remove(name);
        if self.is_own(name)
            && let Err(error) = fs::remove_file(self.dir.join(name))
        {
            log::warn!("cannot delete {name}: {error}");
        }
    }

    fn create_part(&self) -> io::Result<File> {
        let path = self.dir.join(PART);
        // One that a kill left behind.
        let _ = fs::remove_file(&path);
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)
    }
}

#[cfg(test)]
mod tests;
