//! Takes off what a container log wraps around each line of a capture.

use std::borrow::Cow;

use serde::Deserialize;

use super::lines::{Line, Lines, MAX_LINE_BYTES};

/// A runtime cuts a long line into pieces of 16 KiB, between which the other stream may come.
struct Piece<'a> {
    text: Cow<'a, [u8]>,
    is_stdout: bool,
    ends_line: bool,
}

/// `TIME stdout F TEXT`, as containerd and CRI-O write it.
fn cri(line: &[u8]) -> Option<Piece<'_>> {
    line.first().filter(|first| first.is_ascii_digit())?;
    let mut fields = line.splitn(4, |byte| *byte == b' ').skip(1);
    let (stream @ (b"stdout" | b"stderr"), tag @ (b"F" | b"P")) = (fields.next()?, fields.next()?)
    else {
        return None;
    };
    Some(Piece {
        text: fields.next().unwrap_or_default().into(),
        is_stdout: stream == b"stdout",
        ends_line: tag == b"F",
    })
}

fn docker(line: &[u8]) -> Option<Piece<'_>> {
    #[derive(Deserialize)]
    struct Entry {
        log: String,
        stream: String,
    }
    let line = Some(line).filter(|line| line.starts_with(br#"{"log":"#))?;
    let Entry { log, stream } = serde_json::from_slice(line).ok()?;
    Some(Piece {
        is_stdout: stream == "stdout",
        ends_line: log.ends_with('\n'),
        text: log.into_bytes().into(),
    })
}

/// Puts the next line into `text` as the tracer wrote it. Returns its number in the file.
pub fn next_line(lines: &mut Lines, pending: &mut Vec<u8>, text: &mut Vec<u8>) -> (u64, Line) {
    text.clear();
    loop {
        let (number, kind, line) = lines.read();
        match cri(line).or_else(|| docker(line)) {
            Some(piece) if piece.is_stdout && kind != Line::TooLong => {
                if pending.len() <= MAX_LINE_BYTES {
                    pending.extend_from_slice(&piece.text);
                }
                if !piece.ends_line && kind == Line::Whole {
                    continue;
                }
                std::mem::swap(pending, text);
            }
            Some(piece) => text.extend_from_slice(&piece.text),
            None => text.extend_from_slice(line),
        }
        let is_long = kind == Line::Whole && text.len() > MAX_LINE_BYTES;
        return (number, if is_long { Line::TooLong } else { kind });
    }
}

/// Parts a line at its first brace, and counts the words before that: a time, or a pod's name.
pub fn split_prefix(text: &str) -> (usize, &str) {
    let (prefix, record) = text.split_at(text.find('{').unwrap_or(0));
    (prefix.split_whitespace().count(), record)
}
