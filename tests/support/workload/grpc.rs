//! The HTTP/2 frames of a gRPC health check. The service's name stands in for a path.

use std::io::{self, Read, Write};

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const SERVING: u8 = 1;
const NOT_SERVING: u8 = 2;

fn frame(kind: u8, flags: u8, body: &[u8]) -> Vec<u8> {
    let stream = u8::from(matches!(kind, DATA | HEADERS));
    let length = (body.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags, 0, 0, 0, stream], body].concat()
}

fn message(flags: u8, fields: &[u8]) -> Vec<u8> {
    let length = (fields.len() as u32).to_be_bytes();
    frame(DATA, flags, &[&[0], &length[..], fields].concat())
}

/// The body of the next frame of that kind.
fn read_until(input: &mut impl Read, kind: u8) -> io::Result<Vec<u8>> {
    loop {
        let mut header = [0; 9];
        input.read_exact(&mut header)?;
        let mut body = vec![0; u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize];
        input.read_exact(&mut body)?;
        if header[3] == kind {
            return Ok(body);
        }
    }
}

/// Whether `service` is serving.
pub(super) fn check(
    input: &mut impl Read,
    mut output: impl Write,
    service: &str,
) -> io::Result<bool> {
    output.write_all(PREFACE)?;
    output.write_all(&frame(SETTINGS, 0, &[]))?;
    read_until(input, SETTINGS)?;
    output.write_all(&frame(SETTINGS, ACK, &[]))?;
    let name = [&[0x0a, service.len() as u8], service.as_bytes()].concat();
    let headers = frame(
        HEADERS,
        END_HEADERS,
        b"\x83\x86\x04\x1c/grpc.health.v1.Health/Check",
    );
    output.write_all(&[headers, message(END_STREAM, &name)].concat())?;
    let answer = read_until(input, DATA)?;
    read_until(input, HEADERS)?;
    Ok(answer.last() == Some(&SERVING))
}

/// Sends what a server sends before any handler runs, and returns the service's name.
pub(super) fn accept(input: &mut impl Read, mut output: impl Write) -> io::Result<String> {
    output.write_all(&frame(SETTINGS, 0, &[0, 5, 0, 0, 0x40, 0]))?;
    input.read_exact(&mut [0; PREFACE.len()])?;
    read_until(input, SETTINGS)?;
    output.write_all(&frame(SETTINGS, ACK, &[]))?;
    let request = read_until(input, DATA)?;
    output.write_all(&frame(PING, 0, &[0; 8]))?;
    // After the message's prefix, and the field's tag and length.
    Ok(String::from_utf8_lossy(request.get(7..).unwrap_or_default()).into())
}

pub(super) fn answer(mut output: impl Write, serving: bool) -> io::Result<()> {
    let frames = [
        frame(HEADERS, END_HEADERS, b"\x88\x0f\x10\x10application/grpc"),
        message(0, &[0x08, if serving { SERVING } else { NOT_SERVING }]),
        frame(
            HEADERS,
            END_HEADERS | END_STREAM,
            b"\x00\x0bgrpc-status\x010",
        ),
    ];
    output.write_all(&frames.concat())
}
