//! Finds the recorder's captures in a folder, by their headers.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use throttletrace_core::{
    analysis::pods::select::is_of,
    capture,
    event::{Event, Incident},
};

/// The entries of a folder that are looked at.
const MAX_ENTRIES: usize = 100_000;
/// An incident's header has about 1 KiB.
const HEADER_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saved {
    /// Its `file` is the name that it has now.
    #[serde(flatten)]
    pub incident: Incident,
    pub bytes: u64,
    /// Filled in by the plugin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// It still has the name that the recorder gave it.
    #[serde(skip)]
    pub is_original: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    /// The oldest first.
    pub incidents: Vec<Saved>,
    /// What could not be read, each with the reason.
    pub unreadable: Vec<String>,
}

impl Saved {
    /// `None` for anything but an incident. A link is never one, as it may lead out of the folder.
    pub fn read(path: &Path) -> io::Result<Option<Self>> {
        let metadata = fs::symlink_metadata(path)?;
        let name = path.file_name().and_then(|name| name.to_str());
        let Some(name) = name.filter(|name| metadata.is_file() && !name.starts_with('.')) else {
            return Ok(None);
        };
        let mut start = Vec::new();
        File::open(path)?
            .take(HEADER_BYTES)
            .read_to_end(&mut start)?;
        let Ok(Event::Header(header)) = capture::read_header(&start[..]) else {
            return Ok(None);
        };
        Ok(header.incident.map(|incident| Self {
            is_original: incident.file == name,
            incident: Incident {
                file: name.into(),
                ..incident
            },
            bytes: metadata.len(),
            node: None,
        }))
    }

    pub fn time(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(&self.incident.time).ok()
    }
}

impl Listing {
    pub fn of(dir: &Path) -> io::Result<Self> {
        let mut listing = Self::default();
        for entry in fs::read_dir(dir)?.take(MAX_ENTRIES) {
            let path = entry?.path();
            match Saved::read(&path) {
                Ok(saved) => listing.incidents.extend(saved),
                // The recorder has just deleted it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => (listing.unreadable).push(format!("{}: {error}", path.display())),
            }
        }
        listing.sort();
        Ok(listing)
    }

    pub fn sort(&mut self) {
        let key = |saved: &Saved| (saved.incident.time.clone(), saved.incident.file.clone());
        self.incidents.sort_by_cached_key(key);
    }

    /// `pod` is as [`is_of`] takes it, or a cgroup's path.
    pub fn keep(&mut self, since: Option<SystemTime>, pod: Option<&str>) {
        let fits = |incident: &Incident, wanted: &str| {
            let names = incident.namespace.as_ref().zip(incident.pod.as_ref());
            names.is_some_and(|(place, pod)| is_of(wanted, place, pod, incident.owner.as_ref()))
        };
        self.incidents.retain(|saved| {
            since.is_none_or(|since| saved.time().is_none_or(|time| time >= since))
                && pod.is_none_or(|pod| saved.incident.cgroup == pod || fits(&saved.incident, pod))
        });
    }
}
