//! Splits a capture into lines, whatever its compression, encoding and line ends.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

pub const MAX_LINE_BYTES: usize = 1 << 20;

/// What may pass with no record, so that endless input ends. Each line counts as at least the second.
const PATIENCE_BYTES: usize = 32 << 20;
const LINE_COST: usize = 256;

const GZIP: [u8; 2] = [0x1f, 0x8b];

/// The text of a capture, unpacked and in UTF-8.
pub fn decoded<'a>(mut input: impl Read + 'a) -> io::Result<impl BufRead + 'a> {
    let mut start = Vec::new();
    (&mut input).take(2).read_to_end(&mut start)?;
    let is_zipped = start == GZIP;
    let whole = Cursor::new(start).chain(input);
    let bytes: Box<dyn Read + 'a> = match is_zipped {
        true => Box::new(MultiGzDecoder::new(whole)),
        false => Box::new(whole),
    };
    let text = DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes);
    Ok(BufReader::with_capacity(1 << 16, text))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    Whole,
    /// The file ends in it.
    Last,
    TooLong,
}

/// Reads up to the next CR or LF. An over-long line is passed over without being held.
fn next_line(
    input: &mut impl BufRead,
    line: &mut Vec<u8>,
    patience: &mut usize,
) -> io::Result<(Line, bool)> {
    line.clear();
    let mut too_long = false;
    loop {
        if *patience == 0 {
            let why = "it goes on and on with no new record";
            return Err(io::Error::new(ErrorKind::FileTooLarge, why));
        }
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
        *patience = patience.saturating_sub(used.max(end.map_or(0, |_| LINE_COST)));
        match (too_long, end.is_some(), at_end) {
            (_, false, false) => {}
            (true, ..) => return Ok((Line::TooLong, newline)),
            (false, true, _) => return Ok((Line::Whole, newline)),
            (false, false, true) => return Ok((Line::Last, false)),
        }
    }
}

pub struct Lines<'a> {
    input: Box<dyn BufRead + 'a>,
    line: Vec<u8>,
    next_number: u64,
    patience: usize,
    /// What ended the last line, if not the end of the file.
    pub error: Option<io::Error>,
}

impl<'a> Lines<'a> {
    pub fn new(input: impl Read + 'a) -> io::Result<Self> {
        Ok(Self {
            input: Box::new(decoded(input)?),
            line: Vec::new(),
            next_number: 1,
            patience: PATIENCE_BYTES,
            error: None,
        })
    }

    pub fn found_a_record(&mut self) {
        self.patience = PATIENCE_BYTES;
    }

    /// With its number.
    pub fn read(&mut self) -> (u64, Line, &[u8]) {
        let (kind, newline) = next_line(&mut self.input, &mut self.line, &mut self.patience)
            .unwrap_or_else(|error| {
                self.error = Some(error);
                (Line::Last, false)
            });
        let number = self.next_number;
        self.next_number += u64::from(newline);
        (number, kind, &self.line)
    }
}
