//! Reads a capture in whatever state it arrives: cut, compressed, or re-encoded on the way.

use std::io::{self, ErrorKind, Read};

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use super::{
    lines::{Line, Lines},
    logs,
    sequence::Sequence,
    wrong_file::{self, GIVE_A_CAPTURE},
};
use crate::event::{Event, FORMAT};

/// Lines of other text, such as a terminal's, that may come before the header.
const MAX_PREAMBLE: u64 = 1000;
const HEADER_START: &str = r#"{"type":"header""#;

/// How many lines have one flaw, and the first of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Skipped {
    pub count: u64,
    pub first_line: u64,
}

impl Skipped {
    pub fn add(&mut self, line: u64) {
        if self.count == 0 {
            self.first_line = line;
        }
        self.count += 1;
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flaws {
    pub damaged: Skipped,
    pub too_long: Skipped,
    /// Text that is no record, as a terminal mixes in. Nothing is lost with it.
    pub foreign: Skipped,
    /// Records that came before, and are left out.
    pub repeated: Skipped,
    /// Records that do not follow on from the one before.
    pub out_of_turn: Skipped,
    /// In a capture with no numbers: ticks that come long after the one before.
    pub silences: Skipped,
    /// Records before the header, which are left out.
    pub before_header: Skipped,
    /// Where another capture starts, at which reading stopped.
    pub second_header: Option<u64>,
    /// Why reading stopped early, if not simply because the file ends.
    pub unreadable: Option<String>,
}

/// `None` for a line that is not a header and may be passed over.
fn header(text: &str, is_last: bool) -> Result<Option<Event>> {
    let Ok(value) = serde_json::from_str::<Value>(text) else {
        if is_last
            && !text.is_empty()
            && (text.starts_with(HEADER_START) || HEADER_START.starts_with(text))
        {
            bail!(
                "it is cut off inside its first record, so it holds nothing to report\nCopy it again, whole."
            );
        }
        return Ok(None);
    };
    let text_of = |key| value.get(key).and_then(Value::as_str);
    if text_of("type") != Some("header") || text_of("tool") != Some("throttletrace") {
        return Ok(None);
    }
    if let Some(format) = value
        .get("format")
        .and_then(Value::as_u64)
        .filter(|format| *format > FORMAT.into())
    {
        bail!(
            "it is in capture format {format}, which is newer than this throttletrace reads (up to {FORMAT})\n\
             Upgrade throttletrace to open it."
        );
    }
    if text_of("wall").is_some_and(|wall| humantime::parse_rfc3339(wall).is_err()) {
        bail!(
            "its times have been rewritten, and are no longer RFC 3339 in UTC\nCopy it again, unchanged."
        );
    }
    serde_json::from_value(value).map(Some).map_err(damaged)
}

fn damaged(error: serde_json::Error) -> anyhow::Error {
    anyhow!("its header is damaged: {error}\nCopy it again, unchanged.")
}

fn stopped(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => {
            anyhow!("it is cut off before its first record\nCopy it again, whole.")
        }
        _ => anyhow!("{error}\n{GIVE_A_CAPTURE}"),
    }
}

struct Reader<'a> {
    lines: Lines<'a>,
    /// The pieces so far of a line that a container log has cut up.
    pending: Vec<u8>,
    line: Vec<u8>,
    is_at_end: bool,
    /// Before the header's brace. Only a line with as many has a record after them.
    prefix_words: usize,
    flaws: Flaws,
}

impl<'a> Reader<'a> {
    fn new(input: impl Read + 'a) -> Result<Self> {
        Ok(Self {
            lines: Lines::new(input).map_err(stopped)?,
            pending: Vec::new(),
            line: Vec::new(),
            is_at_end: false,
            prefix_words: 0,
            flaws: Flaws::default(),
        })
    }

    fn advance(&mut self) -> (u64, Line) {
        let (number, kind) = logs::next_line(&mut self.lines, &mut self.pending, &mut self.line);
        self.is_at_end = kind == Line::Last;
        (number, kind)
    }

    fn find_header(&mut self) -> Result<Event> {
        let (mut passed, mut sign, mut damaged_header) = (0, None, None);
        let mut lack = "it has no header record".to_owned();
        while !self.is_at_end && passed <= MAX_PREAMBLE {
            let (number, kind) = self.advance();
            if let Some(archive) = (passed == 0)
                .then(|| wrong_file::archive(&self.line))
                .flatten()
            {
                return Err(archive);
            }
            match self.lines.error.take() {
                Some(error) if error.kind() == ErrorKind::FileTooLarge => {
                    bail!("it is not a throttletrace capture: {error}\n{GIVE_A_CAPTURE}")
                }
                Some(error) => return Err(stopped(error)),
                None => {}
            }
            let text = String::from_utf8_lossy(self.line.trim_ascii());
            let (words, record) = logs::split_prefix(&text);
            if let Some(event) = header(record, self.is_at_end)? {
                self.prefix_words = words;
                return Ok(event);
            }
            match serde_json::from_str(record) {
                _ if kind == Line::TooLong => {
                    lack = format!("line {number} is too long (over 1 MiB)")
                }
                _ if text.is_empty() => continue,
                Err(error) if wrong_file::is_like_a_header(record) => {
                    damaged_header = damaged_header.or(Some(damaged(error)))
                }
                Ok(Event::Unknown | Event::Header(_)) | Err(_) => {}
                Ok(_) => {
                    self.flaws.before_header.add(number);
                    passed += 1;
                    continue;
                }
            }
            self.flaws.foreign.add(number);
            sign = sign.or_else(|| wrong_file::by_line(&text));
            passed += 1;
        }
        if let Some(error) = damaged_header {
            return Err(error);
        }
        Err(match sign {
            _ if self.flaws.before_header.count > 0 => wrong_file::tail(),
            Some(sign) => sign,
            None if passed == 0 => anyhow!(
                "it is empty: tracing never started, or the copy was cut off\n{GIVE_A_CAPTURE}"
            ),
            None => anyhow!("it is not a throttletrace capture: {lack}\n{GIVE_A_CAPTURE}"),
        })
    }

    fn read_records(&mut self, header: Event, mut each: impl FnMut(Event)) {
        let (mut sequence, mut has_begun, mut has_ended) = (Sequence::after(&header), false, false);
        each(header.clone());
        self.lines.found_a_record();
        while !self.is_at_end && self.flaws.second_header.is_none() {
            let (number, kind) = self.advance();
            let flaws = &mut self.flaws;
            // A stray byte in a name should not cost the record.
            let line = String::from_utf8_lossy(self.line.trim_ascii());
            let mut text = match logs::split_prefix(&line) {
                (words, record) if words == self.prefix_words => record,
                _ => &line,
            };
            let mut parsed = serde_json::from_str(text);
            // A capture that is added to a cut one starts in the middle of a line.
            if let Some(at) = parsed.is_err().then(|| text.find(HEADER_START)).flatten() {
                flaws.second_header = Some(number);
                text = &text[..at];
                parsed = serde_json::from_str(text);
            }
            let is_cut = self.is_at_end || flaws.second_header.is_some();
            match parsed {
                _ if kind == Line::TooLong => flaws.too_long.add(number),
                Ok(event) if !has_begun && event == header => flaws.repeated.add(number),
                Ok(Event::Header(_)) => flaws.second_header = Some(number),
                Ok(event) if has_ended => match sequence.was_seen(text) {
                    true => flaws.repeated.add(number),
                    false if event == Event::Unknown => {}
                    false => flaws.second_header = Some(number),
                },
                Ok(event) => {
                    if sequence.admit(&event, text, number, flaws) {
                        has_begun = true;
                        has_ended |= matches!(event, Event::End { .. });
                        self.lines.found_a_record();
                        each(event);
                    }
                }
                // Half a record at the very end is the cut, which the missing end record tells.
                Err(_) if text.is_empty() || (is_cut && text.starts_with('{')) => {}
                Err(_) if text.starts_with('{') || text.ends_with('}') => flaws.damaged.add(number),
                Err(_) => flaws.foreign.add(number),
            }
        }
    }
}

pub fn read_header(input: impl Read) -> Result<Event> {
    Reader::new(input)?.find_header()
}

/// Hands each whole record to `each` once, the header first.
pub fn read(input: impl Read, each: impl FnMut(Event)) -> Result<Flaws> {
    let mut reader = Reader::new(input)?;
    let header = reader.find_header()?;
    reader.read_records(header, each);
    let Reader {
        lines, mut flaws, ..
    } = reader;
    let error = lines
        .error
        .filter(|error| error.kind() != ErrorKind::UnexpectedEof && flaws.second_header.is_none());
    flaws.unreadable = error.map(|error| error.to_string());
    Ok(flaws)
}

#[cfg(test)]
mod tests;
