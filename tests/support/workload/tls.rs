//! TLS 1.3 as the kernel sees it: the same records in the same writes, with no cryptography.

use std::io::{self, Read, Write};

const CHANGE_CIPHER_SPEC: u8 = 0x14;
pub(super) const HANDSHAKE: u8 = 0x16;
const ENCRYPTED: u8 = 0x17;
/// What encryption adds to a record: its real type, and a tag.
const OVERHEAD: usize = 17;

fn record(kind: u8, body: &[u8]) -> Vec<u8> {
    let length = (body.len() as u16).to_be_bytes();
    [&[kind, 3, 3], &length[..], body].concat()
}

/// Inverted, so that nothing passes for plain text.
fn sealed(text: &[u8]) -> Vec<u8> {
    let padded = text.iter().chain(&[0; OVERHEAD]);
    record(ENCRYPTED, &Vec::from_iter(padded.map(|byte| !byte)))
}

fn read_record(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut header = [0; 5];
    input.read_exact(&mut header)?;
    let mut body = vec![0; u16::from_be_bytes([header[3], header[4]]).into()];
    input.read_exact(&mut body)?;
    Ok(body)
}

fn skip_records(input: &mut impl Read, count: usize) -> io::Result<()> {
    (0..count).try_for_each(|_| read_record(input).map(drop))
}

pub(super) fn read_text(input: &mut impl Read) -> io::Result<String> {
    let mut body = read_record(input)?;
    body.truncate(body.len().saturating_sub(OVERHEAD));
    Ok(body.iter().map(|byte| char::from(!byte)).collect())
}

pub(super) fn write_text(mut output: impl Write, text: &str) -> io::Result<()> {
    output.write_all(&sealed(text.as_bytes()))
}

pub(super) fn close_notify(mut output: impl Write) -> io::Result<()> {
    output.write_all(&sealed(&[1, 0]))
}

/// Does the client's part of the handshake, and sends `request`.
pub(super) fn ask(input: &mut impl Read, mut output: impl Write, request: &str) -> io::Result<()> {
    output.write_all(&record(HANDSHAKE, &[1; 1470]))?;
    skip_records(input, 6)?;
    output.write_all(&[record(CHANGE_CIPHER_SPEC, &[1]), sealed(&[0; 36])].concat())?;
    write_text(output, request)?;
    // The session ticket: bytes after the request that are no reply.
    skip_records(input, 1)
}

/// Does the server's part of the handshake, and returns the request.
pub(super) fn accept(input: &mut impl Read, mut output: impl Write) -> io::Result<String> {
    skip_records(input, 1)?;
    let flight = [
        record(HANDSHAKE, &[2; 122]),
        record(CHANGE_CIPHER_SPEC, &[1]),
        // Extensions, certificate, signature and Finished.
        [6, 800, 264, 36]
            .map(|size| sealed(&vec![0; size]))
            .concat(),
    ];
    output.write_all(&flight.concat())?;
    skip_records(input, 2)?;
    output.write_all(&sealed(&[0; 122]))?;
    read_text(input)
}
