//! Reads a capture in whatever state it arrives: cut, compressed, or re-encoded on the way.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use anyhow::{Result, anyhow, bail};
use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde_json::Value;

use crate::event::{Event, FORMAT};

pub const MAX_LINE_BYTES: usize = 1 << 20;
/// Lines of other text, such as a terminal's, that may come before the header.
const MAX_PREAMBLE: u64 = 100;
const HEADER_START: &[u8] = br#"{"type":"header""#;
const NOT_A_CAPTURE: &str = "Give `report` a file that `throttletrace --capture FILE` wrote.";

/// How many lines were skipped for one reason, and the first of them.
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
    /// Where another capture starts, at which reading stopped.
    pub second_header: Option<u64>,
    /// Why reading stopped early, if not simply because the file ends.
    pub unreadable: Option<String>,
}

/// The first bytes of `input`, and all of it again.
fn peek<'a>(mut input: impl Read + 'a) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    (&mut input).take(2).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

fn decoded<'a>(input: impl Read + 'a) -> io::Result<impl BufRead + 'a> {
    let (mut start, mut input) = peek(input)?;
    if start == [0x1f, 0x8b] {
        (start, input) = peek(MultiGzDecoder::new(input))?;
    }
    let without_mark = match start[..] {
        [1..=0x7f, 0] => Some(UTF_16LE),
        [0, 1..=0x7f] => Some(UTF_16BE),
        _ => None,
    };
    let mut builder = DecodeReaderBytesBuilder::new();
    builder
        .encoding(without_mark)
        .utf8_passthru(true)
        .strip_bom(true);
    Ok(BufReader::with_capacity(1 << 16, builder.build(input)))
}

enum Line {
    Whole,
    /// The file ends in it.
    Last,
    TooLong,
}

/// Reads up to the next CR or LF. An over-long line is passed over without being held.
fn next_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<(Line, bool)> {
    line.clear();
    let mut too_long = false;
    loop {
        let available = input.fill_buf()?;
        let end = available
            .iter()
            .position(|byte| matches!(byte, b'\n' | b'\r'));
        let (part, rest) = available.split_at(end.unwrap_or(available.len()));
        too_long |= line.len() + part.len() > MAX_LINE_BYTES;
        if !too_long {
            line.extend_from_slice(part);
        }
        let (at_end, newline) = (available.is_empty(), rest.first() == Some(&b'\n'));
        let used = part.len() + usize::from(end.is_some());
        input.consume(used);
        match (too_long, end.is_some(), at_end) {
            (_, false, false) => {}
            (true, ..) => return Ok((Line::TooLong, newline)),
            (false, true, _) => return Ok((Line::Whole, newline)),
            (false, false, true) => return Ok((Line::Last, false)),
        }
    }
}

/// `None` for a line that is not a header and may be passed over.
fn header(text: &[u8], is_last: bool) -> Result<Option<Event>> {
    let Ok(value) = serde_json::from_slice::<Value>(text) else {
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
    let event = serde_json::from_value(value);
    event
        .map(Some)
        .map_err(|error| anyhow!("its header is damaged: {error}\nCopy it again, unchanged."))
}

/// serde buffers all of a tagged record before it looks at the tag, so the common ones skip that.
fn record(text: &[u8]) -> serde_json::Result<Event> {
    if text.starts_with(br#"{"type":"window","#) {
        serde_json::from_slice(text).map(Event::Window)
    } else if text.starts_with(br#"{"type":"tick","#) {
        serde_json::from_slice(text).map(Event::Tick)
    } else if text.starts_with(br#"{"type":"probe","#) {
        serde_json::from_slice(text).map(Event::Probe)
    } else {
        serde_json::from_slice(text)
    }
}

/// Hands each whole record to `each`, the header first.
pub fn read(input: impl Read, mut each: impl FnMut(Event)) -> Result<Flaws> {
    let stopped = |error: io::Error| match error.kind() {
        ErrorKind::UnexpectedEof => {
            anyhow!("it is cut off before its first record\nCopy it again, whole.")
        }
        _ => anyhow!("{error}\n{NOT_A_CAPTURE}"),
    };
    let mut input = decoded(input).map_err(stopped)?;
    let (mut flaws, mut line) = (Flaws::default(), Vec::new());
    let (mut next_number, mut started, mut is_report) = (1, false, false);
    loop {
        let (kind, newline) = match next_line(&mut input, &mut line) {
            Ok(read) => read,
            Err(error) if !started => return Err(stopped(error)),
            Err(error) => {
                flaws.unreadable =
                    (error.kind() != ErrorKind::UnexpectedEof).then(|| error.to_string());
                (Line::Last, false)
            }
        };
        let number = next_number;
        next_number += u64::from(newline);
        // A stray byte in a name should not cost the record.
        if str::from_utf8(&line).is_err() {
            line = String::from_utf8_lossy(&line).into_owned().into_bytes();
        }
        let (text, is_last) = (line.trim_ascii(), matches!(kind, Line::Last));
        match kind {
            Line::TooLong if !started => {
                bail!(
                    "line {number} is too long (over 1 MiB), so this is not a throttletrace capture\n{NOT_A_CAPTURE}"
                )
            }
            Line::TooLong => flaws.too_long.add(number),
            _ if text.is_empty() => {}
            _ if !started => match header(text, is_last)? {
                Some(event) => {
                    started = true;
                    each(event);
                }
                None => {
                    is_report |= text.starts_with(br#""lost_events""#);
                    flaws.foreign.add(number);
                }
            },
            _ => match record(text) {
                Ok(Event::Header(_)) => {
                    flaws.second_header = Some(number);
                    return Ok(flaws);
                }
                Ok(event) => each(event),
                // Half a record at the very end is the cut, which the missing end record tells.
                Err(_) if is_last && text.starts_with(b"{") => {}
                Err(_) if text.starts_with(b"{") || text.ends_with(b"}") => {
                    flaws.damaged.add(number)
                }
                Err(_) => flaws.foreign.add(number),
            },
        }
        if is_last || (!started && flaws.foreign.count > MAX_PREAMBLE) {
            break;
        }
    }
    match (started, flaws.foreign.count) {
        (true, _) => Ok(flaws),
        (false, 0) => {
            bail!("it is empty: tracing never started, or the copy was cut off\n{NOT_A_CAPTURE}")
        }
        _ if is_report => bail!("it is a report from --json, not a capture\n{NOT_A_CAPTURE}"),
        _ => bail!("it is not a throttletrace capture: it has no header record\n{NOT_A_CAPTURE}"),
    }
}

#[cfg(test)]
mod tests;
