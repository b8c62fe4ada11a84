//! Numbers the records of a capture, and tells from that whether lines are missing or repeated.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    io::{self, Write},
};

use serde::Deserialize;

use super::Flaws;
use crate::{
    escape::printable_json,
    event::Event,
    units::{SECOND, Time},
};

const FIELD: &str = r#","seq":"#;
/// A line is known again among at least this many before it. A later repeat is only out of turn.
const REMEMBERED: usize = 100_000;
/// A trace ticks every 100 ms.
const SILENCE_NS: u64 = 2 * SECOND;

/// Writes each record as a line, and all but the header with its number.
#[derive(Default)]
pub struct Numbering(u64);

impl Numbering {
    pub fn append(&mut self, event: &Event, lines: &mut Vec<u8>) -> io::Result<()> {
        // A capture may go to a terminal.
        lines.extend(printable_json(&serde_json::to_string(event)?).bytes());
        if !matches!(event, Event::Header(_)) {
            self.0 += 1;
            lines.pop();
            write!(lines, "{FIELD}{}}}", self.0)?;
        }
        lines.write_all(b"\n")
    }
}

/// A record's number, wherever a tool such as `jq -S` has put it.
fn number_in(text: &str) -> Option<u64> {
    #[derive(Deserialize)]
    struct Numbered {
        seq: Option<u64>,
    }
    number_of(text).or_else(|| serde_json::from_str::<Numbered>(text).ok()?.seq)
}

/// The number at the end of a line, where [`Numbering`] put it. The line's start may be missing.
pub fn number_of(text: &str) -> Option<u64> {
    let fields = text.strip_suffix('}')?;
    let before = fields.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = fields.get(before.len()..)?;
    before.ends_with(FIELD).then(|| digits.parse().ok())?
}

/// With no number to tell them apart, these can be sent twice in the same words.
fn may_recur(event: &Event) -> bool {
    match event {
        Event::Cgroup(_) | Event::Spec(_) | Event::PodEvent(_) | Event::Unknown => true,
        Event::Window(window) => window.open,
        _ => false,
    }
}

#[derive(Default)]
pub struct Sequence {
    hasher: RandomState,
    /// The hashes of the latest lines, and of those before them.
    seen: [HashSet<u64>; 2],
    last_number: u64,
    /// The damaged lines up to the last number. Each explains one that is missing.
    explained: u64,
    last_tick: Option<Time>,
    /// The recorder's ticks are far apart.
    is_incident: bool,
}

impl Sequence {
    pub fn after(header: &Event) -> Self {
        Self {
            is_incident: matches!(header, Event::Header(header) if header.incident.is_some()),
            ..Self::default()
        }
    }

    /// False for a repeat, which is to be left out. `text` is the record, and `line` its place.
    pub fn admit(&mut self, event: &Event, text: &str, line: u64, flaws: &mut Flaws) -> bool {
        let number = number_in(text);
        if self.was_seen(text) && (number.is_some() || !may_recur(event)) {
            flaws.repeated.add(line);
            return false;
        }
        match (number, event) {
            (Some(number), _) => {
                let skipped = flaws.damaged.count + flaws.too_long.count;
                let excused = skipped - std::mem::replace(&mut self.explained, skipped);
                let step = number.saturating_sub(std::mem::replace(&mut self.last_number, number));
                if !(1..=1 + excused).contains(&step) {
                    flaws.out_of_turn.add(line);
                }
            }
            (None, Event::Tick(tick)) => match self.last_tick.replace(tick.at) {
                Some(last) if tick.at < last => flaws.out_of_turn.add(line),
                Some(last) if tick.at.since(last) > SILENCE_NS && !self.is_incident => {
                    flaws.silences.add(line)
                }
                _ => {}
            },
            (None, _) => {}
        }
        true
    }

    pub fn was_seen(&mut self, text: &str) -> bool {
        let (hash, [latest, earlier]) = (self.hasher.hash_one(text), &mut self.seen);
        if latest.len() == REMEMBERED {
            std::mem::swap(latest, earlier);
            latest.clear();
        }
        earlier.contains(&hash) || !latest.insert(hash)
    }
}
