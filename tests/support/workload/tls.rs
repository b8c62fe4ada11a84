//! TLS as the kernel sees it: the same records in the same writes, with no cryptography.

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
pub(super) fn sealed(text: &[u8]) -> Vec<u8> {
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

pub(super) fn skip_records(input: &mut impl Read, count: usize) -> io::Result<()> {
    (0..count).try_for_each(|_| read_record(input).map(drop))
}

fn open(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut body = read_record(input)?;
    body.truncate(body.len().saturating_sub(OVERHEAD));
    Ok(body.iter().map(|byte| !byte).collect())
}

pub(super) fn read_text(input: &mut impl Read) -> io::Result<String> {
    Ok(open(input)?.into_iter().map(char::from).collect())
}

pub(super) fn write_text(mut output: impl Write, text: &str) -> io::Result<()> {
    output.write_all(&sealed(text.as_bytes()))
}

pub(super) fn close_notify(mut output: impl Write) -> io::Result<()> {
    output.write_all(&sealed(&[1, 0]))
}

/// The client's part of the handshake.
pub(super) fn dial(input: &mut impl Read, mut output: impl Write) -> io::Result<()> {
    output.write_all(&record(HANDSHAKE, &[1; 1470]))?;
    skip_records(input, 6)?;
    output.write_all(&[record(CHANGE_CIPHER_SPEC, &[1]), sealed(&[0; 36])].concat())
}

/// Does the client's part of the handshake, and sends `request`.
pub(super) fn ask(input: &mut impl Read, mut output: impl Write, request: &str) -> io::Result<()> {
    dial(input, &mut output)?;
    write_text(output, request)?;
    // The session ticket: bytes after the request that are no reply.
    skip_records(input, 1)
}

/// Does the server's part of the handshake, and returns the request.
pub(super) fn accept(input: &mut impl Read, output: impl Write) -> io::Result<String> {
    greet(input, output, 1)?;
    read_text(input)
}

/// The server's part of the handshake, with that many session tickets.
pub(super) fn greet(input: &mut impl Read, mut output: impl Write, tickets: u8) -> io::Result<()> {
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
    (0..tickets).try_for_each(|_| output.write_all(&sealed(&[0; 122])))
}

/// A handshake message, and then the sender's Finished.
fn last_flight_of_1_2(message: &[u8]) -> Vec<u8> {
    let records = [
        record(HANDSHAKE, message),
        record(CHANGE_CIPHER_SPEC, &[1]),
        record(HANDSHAKE, &[0; 40]),
    ];
    records.concat()
}

pub(super) fn dial_in_1_2(input: &mut impl Read, mut output: impl Write) -> io::Result<()> {
    output.write_all(&record(HANDSHAKE, &[1; 200]))?;
    skip_records(input, 2)?;
    // The key exchange.
    output.write_all(&last_flight_of_1_2(&[16; 37]))?;
    skip_records(input, 3)
}

pub(super) fn greet_in_1_2(input: &mut impl Read, mut output: impl Write) -> io::Result<()> {
    skip_records(input, 1)?;
    output.write_all(&[record(HANDSHAKE, &[2; 65]), record(HANDSHAKE, &[11; 1100])].concat())?;
    skip_records(input, 3)?;
    // The session ticket.
    output.write_all(&last_flight_of_1_2(&[4; 186]))
}

/// Carries another protocol, with one record for each write. A read must have room for a record.
pub(super) struct Sealed<T>(pub T);

impl<T: Read> Read for Sealed<T> {
    fn read(&mut self, mut buffer: &mut [u8]) -> io::Result<usize> {
        buffer.write(&open(&mut self.0)?)
    }
}

impl<T: Write> Write for Sealed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(&sealed(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
