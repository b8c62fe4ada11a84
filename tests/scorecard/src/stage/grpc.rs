//! As much of HTTP/2 as one gRPC call on a new connection needs.

use std::io::{self, Read};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    let [_, length @ ..] = (payload.len() as u32).to_be_bytes();
    [&length[..], &[kind, flags, 0, 0, 0, stream], payload].concat()
}

/// All that the client sends, with an empty message.
pub fn call(method: &str) -> Vec<u8> {
    let fields = [
        [":method", "POST"],
        [":scheme", "http"],
        [":path", method],
        [":authority", "pod"],
        ["content-type", "application/grpc"],
        ["te", "trailers"],
    ];
    let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let block = fields.map(|[name, value]| [vec![0], literal(name), literal(value)].concat());
    [
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
        frame(SETTINGS, 0, 0, &[]),
        frame(SETTINGS, ACK, 0, &[]),
        frame(HEADERS, END_HEADERS, 1, &block.concat()),
        frame(DATA, END_STREAM, 1, &[0; 5]),
    ]
    .concat()
}

/// A call that ends with no message has failed.
pub fn read_reply(reply: &mut impl Read) -> io::Result<()> {
    let mut result = Err(io::Error::other("the call got no message"));
    loop {
        let mut head = [0; 9];
        reply.read_exact(&mut head)?;
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
        io::copy(&mut reply.take(length.into()), &mut io::sink())?;
        match head[3] {
            DATA => result = Ok(()),
            HEADERS if head[4] & END_STREAM != 0 => return result,
            _ => {}
        }
    }
}
