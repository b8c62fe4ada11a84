//! Reads a capture in whatever state it arrives: cut, compressed, or re-encoded on the way.

use std::io::{self, ErrorKind, Read};

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;

use super::lines::{Line, Lines};
use crate::event::{Event, FORMAT};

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

fn stopped(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => {
            anyhow!("it is cut off before its first record\nCopy it again, whole.")
        }
        _ => anyhow!("{error}\n{NOT_A_CAPTURE}"),
    }
}

/// Also says whether the file ends in its line.
fn find_header(lines: &mut Lines, foreign: &mut Skipped) -> Result<(Event, bool)> {
    let (mut is_report, mut is_last) = (false, false);
    while !is_last && foreign.count <= MAX_PREAMBLE {
        let (number, kind, text) = lines.read();
        let text = text.trim_ascii().to_owned();
        if let Some(error) = lines.error.take() {
            return Err(stopped(error));
        }
        ensure!(
            kind != Line::TooLong,
            "line {number} is too long (over 1 MiB), so this is not a throttletrace capture\n{NOT_A_CAPTURE}"
        );
        is_last = kind == Line::Last;
        if let Some(event) = header(text.as_bytes(), is_last)? {
            return Ok((event, is_last));
        }
        if !text.is_empty() {
            is_report |= text.starts_with(r#""lost_events""#);
            foreign.add(number);
        }
    }
    if foreign.count == 0 {
        bail!("it is empty: tracing never started, or the copy was cut off\n{NOT_A_CAPTURE}");
    }
    ensure!(
        !is_report,
        "it is a report from --json, not a capture\n{NOT_A_CAPTURE}"
    );
    bail!(
        "it is not a throttletrace capture: it has no header record\n{NOT_A_CAPTURE} If it was saved as UTF-16 with no byte order mark, convert it to UTF-8."
    )
}

/// Hands each whole record to `each`, the header first.
pub fn read(input: impl Read, mut each: impl FnMut(Event)) -> Result<Flaws> {
    let (mut lines, mut flaws) = (Lines::new(input).map_err(stopped)?, Flaws::default());
    let (header, mut is_last) = find_header(&mut lines, &mut flaws.foreign)?;
    each(header);
    while !is_last && flaws.second_header.is_none() {
        let (number, kind, text) = lines.read();
        let text = text.trim_ascii();
        is_last = kind == Line::Last;
        match serde_json::from_str(text) {
            _ if kind == Line::TooLong => flaws.too_long.add(number),
            Ok(Event::Header(_)) => flaws.second_header = Some(number),
            Ok(event) => each(event),
            // Half a record at the very end is the cut, which the missing end record tells.
            Err(_) if text.is_empty() || (is_last && text.starts_with('{')) => {}
            Err(_) if text.starts_with('{') || text.ends_with('}') => flaws.damaged.add(number),
            Err(_) => flaws.foreign.add(number),
        }
    }
    let error = lines
        .error
        .filter(|error| error.kind() != ErrorKind::UnexpectedEof && flaws.second_header.is_none());
    flaws.unreadable = error.map(|error| error.to_string());
    Ok(flaws)
}

#[cfg(test)]
mod tests;
