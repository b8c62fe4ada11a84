//! Reads a capture in whatever state it arrives: cut, compressed, or re-encoded on the way.

use std::io::{self, ErrorKind, Read};

use anyhow::{Result, anyhow, bail};

use super::{
    Flaws,
    lines::{Line, Lines},
    logs,
    parser::{BadHeader, Parsed, Parser},
    wrong_file::{self, GIVE_A_CAPTURE},
};
use crate::event::{Event, FORMAT};

/// Lines of other text, such as a terminal's, that may come before the header.
const MAX_PREAMBLE: u64 = 1000;

fn explain(bad: BadHeader) -> anyhow::Error {
    match bad {
        BadHeader::Cut => anyhow!(
            "it is cut off inside its first record, so it holds nothing to report\nCopy it again, whole."
        ),
        BadHeader::Damaged(error) => {
            anyhow!("its header is damaged: {error}\nCopy it again, unchanged.")
        }
        BadHeader::Newer(format) => anyhow!(
            "it is in capture format {format}, which is newer than this throttletrace reads (up to {FORMAT})\n\
             Upgrade throttletrace to open it."
        ),
        BadHeader::NotUtc => anyhow!(
            "its times have been rewritten, and are no longer RFC 3339 in UTC\nCopy it again, unchanged."
        ),
    }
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
    parser: Parser,
}

impl<'a> Reader<'a> {
    fn new(input: impl Read + 'a) -> Result<Self> {
        Ok(Self {
            lines: Lines::new(input).map_err(stopped)?,
            pending: Vec::new(),
            line: Vec::new(),
            is_at_end: false,
            parser: Parser::default(),
        })
    }

    fn advance(&mut self) -> (u64, Line) {
        let (number, kind) = logs::next_line(&mut self.lines, &mut self.pending, &mut self.line);
        self.is_at_end = kind == Line::Last;
        (number, kind)
    }

    /// The lines so far that are not blank.
    fn passed(&self) -> u64 {
        self.parser.flaws.foreign.count + self.parser.flaws.before_header.count
    }

    fn find_header(&mut self) -> Result<Event> {
        let (mut sign, mut damaged_header) = (None, None);
        let mut lack = "it has no header record".to_owned();
        while !self.is_at_end && self.passed() <= MAX_PREAMBLE {
            let (number, kind) = self.advance();
            if let Some(archive) = wrong_file::archive(&self.line).filter(|_| self.passed() == 0) {
                return Err(archive);
            }
            match self.lines.error.take() {
                Some(error) if error.kind() == ErrorKind::FileTooLarge => {
                    bail!("it is not a throttletrace capture: {error}\n{GIVE_A_CAPTURE}")
                }
                Some(error) => return Err(stopped(error)),
                None => {}
            }
            if kind == Line::TooLong {
                lack = format!("line {number} is too long (over 1 MiB)");
            }
            match self.parser.parse(number, kind, &self.line) {
                Parsed::Event(header) => return Ok(header),
                // A sound one may still follow.
                Parsed::BadHeader(bad @ BadHeader::Damaged(_)) => {
                    damaged_header = damaged_header.or(Some(bad))
                }
                Parsed::BadHeader(bad) => return Err(explain(bad)),
                Parsed::Text => {
                    sign =
                        sign.or_else(|| wrong_file::by_line(&String::from_utf8_lossy(&self.line)))
                }
                Parsed::Skipped => {}
            }
        }
        Err(match (damaged_header, sign) {
            (Some(bad), _) => explain(bad),
            _ if self.parser.flaws.before_header.count > 0 => wrong_file::tail(),
            (_, Some(sign)) => sign,
            _ if self.passed() == 0 => anyhow!(
                "it is empty: tracing never started, or the copy was cut off\n{GIVE_A_CAPTURE}"
            ),
            _ => anyhow!("it is not a throttletrace capture: {lack}\n{GIVE_A_CAPTURE}"),
        })
    }
}

pub fn read_header(input: impl Read) -> Result<Event> {
    Reader::new(input)?.find_header()
}

/// Hands each whole record to `each` once, the header first.
pub fn read(input: impl Read, mut each: impl FnMut(Event)) -> Result<Flaws> {
    let mut reader = Reader::new(input)?;
    each(reader.find_header()?);
    reader.lines.found_a_record();
    while !reader.is_at_end && reader.parser.flaws.second_header.is_none() {
        let (number, kind) = reader.advance();
        if let Parsed::Event(event) = reader.parser.parse(number, kind, &reader.line) {
            reader.lines.found_a_record();
            each(event);
        }
    }
    let mut flaws = reader.parser.flaws;
    let error = (reader.lines.error)
        .filter(|error| error.kind() != ErrorKind::UnexpectedEof && flaws.second_header.is_none());
    flaws.unreadable = error.map(|error| error.to_string());
    Ok(flaws)
}

#[cfg(test)]
mod tests;
