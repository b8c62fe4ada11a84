//! Turns the lines of a capture into events, one line at a time, be they a file's or a live log's.

use serde_json::Value;

use super::{
    Flaws,
    lines::Line,
    logs,
    record::{self, Record},
    sequence::Sequence,
    upgrade, wrong_file,
};
use crate::event::{Event, FORMAT};

const HEADER_START: &str = r#"{"type":"header""#;

/// What a line turned out to be. Whatever is wrong with it is in the flaws by then.
pub enum Parsed {
    /// The header comes first, and each record once.
    Event(Event),
    /// No record, but text such as a terminal mixes in.
    Text,
    Skipped,
    BadHeader(BadHeader),
}

pub enum BadHeader {
    Cut,
    Damaged(serde_json::Error),
    /// It is in this format.
    Newer(u64),
    NotUtc,
}

#[derive(Default)]
pub struct Parser {
    header: Option<Event>,
    /// Before the header's brace. Only a line with as many has a record after them.
    prefix_words: usize,
    sequence: Sequence,
    has_begun: bool,
    has_ended: bool,
    /// A cgroup or a spec was not understood, and any later probe may be judged by it.
    doubts_all_probes: bool,
    pub flaws: Flaws,
}

impl Parser {
    /// `number` is the line's place, for the flaws.
    pub fn parse(&mut self, number: u64, kind: Line, line: &[u8]) -> Parsed {
        // A stray byte in a name should not cost the record.
        let line = String::from_utf8_lossy(line.trim_ascii());
        let (words, record) = logs::split_prefix(&line);
        if self.header.is_none() {
            self.prefix_words = words;
            return self.before_header(number, kind, record);
        }
        match words == self.prefix_words {
            _ if self.flaws.second_header.is_some() => Parsed::Skipped,
            true => self.after_header(number, kind, record),
            false => self.after_header(number, kind, &line),
        }
    }

    fn before_header(&mut self, number: u64, kind: Line, text: &str) -> Parsed {
        if kind != Line::TooLong && text.is_empty() {
            return Parsed::Skipped;
        }
        match header(text, kind) {
            Ok(Some(header)) => {
                self.sequence = Sequence::after(&header.event);
                self.header = Some(header.event.clone());
                return self.accept(number, header, text);
            }
            Ok(None) => {}
            Err(bad) => {
                self.flaws.foreign.add(number);
                return Parsed::BadHeader(bad);
            }
        }
        match record::parse(text).map(|record| record.event) {
            Ok(Event::Unknown | Event::Header(_)) | Err(_) => {
                self.flaws.foreign.add(number);
                Parsed::Text
            }
            Ok(_) => {
                self.flaws.before_header.add(number);
                Parsed::Skipped
            }
        }
    }

    fn after_header(&mut self, number: u64, kind: Line, mut text: &str) -> Parsed {
        let flaws = &mut self.flaws;
        let mut parsed = record::parse(text);
        // A capture that is added to a cut one starts in the middle of a line.
        if let Some(at) = parsed.is_err().then(|| text.find(HEADER_START)).flatten() {
            flaws.second_header = Some(number);
            text = &text[..at];
            parsed = record::parse(text);
        }
        let is_cut = kind == Line::Last || flaws.second_header.is_some();
        match parsed {
            _ if kind == Line::TooLong => flaws.too_long.add(number),
            Ok(record) => match &record.event {
                event if !self.has_begun && Some(event) == self.header.as_ref() => {
                    flaws.repeated.add(number)
                }
                Event::Header(_) => flaws.second_header = Some(number),
                event if self.has_ended => match self.sequence.was_seen(text) {
                    true => flaws.repeated.add(number),
                    false if *event == Event::Unknown => {}
                    false => flaws.second_header = Some(number),
                },
                event if self.sequence.admit(event, text, number, flaws) => {
                    self.has_begun = true;
                    self.has_ended |= matches!(event, Event::End { .. });
                    return self.accept(number, record, text);
                }
                _ => {}
            },
            // Half a record at the very end is the cut, which the missing end record tells.
            Err(_) if text.is_empty() || (is_cut && text.starts_with('{')) => {}
            Err(_) if text.starts_with('{') || text.ends_with('}') => flaws.damaged.add(number),
            Err(_) => {
                flaws.foreign.add(number);
                return Parsed::Text;
            }
        }
        Parsed::Skipped
    }

    fn accept(&mut self, number: u64, mut record: Record, text: &str) -> Parsed {
        if !record.is_understood {
            self.flaws.not_understood.add(number);
            self.doubts_all_probes |= matches!(record.event, Event::Cgroup(_) | Event::Spec(_));
        }
        if let Event::Probe(probe) = &mut record.event {
            let is_old = matches!(&self.header, Some(Event::Header(it)) if it.format < FORMAT);
            if is_old && upgrade::from_format_1(probe, text).is_err() {
                self.flaws.damaged.add(number);
                return Parsed::Skipped;
            }
            // What is not understood is lost to the verdict, which then cannot be certain.
            probe.lossy |= !record.is_understood || self.doubts_all_probes;
        }
        Parsed::Event(record.event)
    }
}

/// `None` for a line that is not a header.
fn header(text: &str, kind: Line) -> Result<Option<Record>, BadHeader> {
    let starts_like_one = text.starts_with(HEADER_START) || HEADER_START.starts_with(text);
    let value: Value = match serde_json::from_str(text) {
        Ok(value) => value,
        Err(_) if kind == Line::TooLong => return Ok(None),
        Err(_) if kind == Line::Last && starts_like_one => return Err(BadHeader::Cut),
        Err(error) if wrong_file::is_like_a_header(text) => return Err(BadHeader::Damaged(error)),
        Err(_) => return Ok(None),
    };
    if value["type"] != "header" || value["tool"] != "throttletrace" {
        return Ok(None);
    }
    if let Some(format) = value["format"].as_u64().filter(|it| *it > FORMAT.into()) {
        return Err(BadHeader::Newer(format));
    }
    if (value["wall"].as_str()).is_some_and(|wall| humantime::parse_rfc3339(wall).is_err()) {
        return Err(BadHeader::NotUtc);
    }
    record::parse(text).map(Some).map_err(BadHeader::Damaged)
}
