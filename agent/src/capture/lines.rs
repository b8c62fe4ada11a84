//! Splits a capture into lines, whatever its compression, encoding and line ends.

use std::{
    borrow::Cow,
    io::{self, BufRead, BufReader, Cursor, Read},
};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

pub const MAX_LINE_BYTES: usize = 1 << 20;

/// The first bytes of `input`, and all of it again.
fn peek<'a>(mut input: impl Read + Send + 'a) -> io::Result<(Vec<u8>, Box<dyn Read + Send + 'a>)> {
    let mut start = Vec::new();
    (&mut input).take(2).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

fn decoded<'a>(input: impl Read + Send + 'a) -> io::Result<impl BufRead + Send + 'a> {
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

#[derive(Clone, Copy, PartialEq)]
pub enum Line {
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
        let end = memchr::memchr2(b'\n', b'\r', available);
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

pub struct Lines<'a> {
    input: Box<dyn BufRead + Send + 'a>,
    line: Vec<u8>,
    next_number: u64,
    /// What ended the last line, if not the end of the file.
    pub error: Option<io::Error>,
}

impl<'a> Lines<'a> {
    pub fn new(input: impl Read + Send + 'a) -> io::Result<Self> {
        Ok(Self {
            input: Box::new(decoded(input)?),
            line: Vec::new(),
            next_number: 1,
            error: None,
        })
    }

    /// With its number.
    pub fn read(&mut self) -> (u64, Line, Cow<'_, str>) {
        let (kind, newline) = next_line(&mut self.input, &mut self.line).unwrap_or_else(|error| {
            self.error = Some(error);
            (Line::Last, false)
        });
        let number = self.next_number;
        self.next_number += u64::from(newline);
        // A stray byte in a name should not cost the record. The strict check is the faster.
        let text = str::from_utf8(&self.line);
        let text = text.map_or_else(|_| String::from_utf8_lossy(&self.line), Cow::from);
        (number, kind, text)
    }
}
