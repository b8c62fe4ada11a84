//! What the first bytes of a server's write say of it.

use crate::record::abi::StepRecord;

const TLS_HEADER_BYTES: u32 = 5;
/// A TLS 1.3 alert passes for data, and is told by its length. Java pads it.
const SEALED_ALERT_BYTES: [u32; 2] = [19, 35];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    /// The start of an HTTP/1 reply, with its status if that is in this buffer.
    Http(Option<u16>),
    /// Of HTTP/2 or a WebSocket.
    Frame,
    Tls(Tls),
    Unreadable,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tls {
    Hello,
    Handshake,
    Alert,
    Data {
        /// Of the first record, without its header.
        len: u32,
        /// The write could consist of records of that length alone, as session tickets do.
        is_uniform: bool,
    },
}

impl Write {
    pub fn of(step: &StepRecord) -> Self {
        let head = step.head.get(..step.len as usize).unwrap_or(&step.head);
        if head.iter().all(|byte| *byte == 0) {
            Self::Unreadable
        } else if head.iter().zip(b"HTTP/1.").all(|(one, other)| one == other) {
            let status = head.get(9..12).and_then(|it| str::from_utf8(it).ok());
            Self::Http(status.and_then(|it| it.parse().ok()))
        } else if let Some(tls) = tls(head, step.total) {
            Self::Tls(tls)
        } else if is_http2(head) || matches!(head, [0x81 | 0x82 | 0x89 | 0x8a, ..0x80, ..]) {
            Self::Frame
        } else {
            Self::Other
        }
    }
}

fn tls(head: &[u8], total: u32) -> Option<Tls> {
    let &[kind, 3, 1..=3, high, low, ref body @ ..] = head else {
        return None;
    };
    let len = u32::from(u16::from_be_bytes([high, low]));
    Some(match (kind, body) {
        (0x16, [2, ..]) => Tls::Hello,
        (0x14 | 0x16, _) => Tls::Handshake,
        (0x15, _) => Tls::Alert,
        (0x17, _) if SEALED_ALERT_BYTES.contains(&len) => Tls::Alert,
        (0x17, _) => Tls::Data {
            len,
            is_uniform: total.is_multiple_of(len + TLS_HEADER_BYTES),
        },
        _ => return None,
    })
}

fn is_http2(head: &[u8]) -> bool {
    let &[0, high, low, kind, flags, a, b, c, d, ..] = head else {
        return false;
    };
    let len = u16::from_be_bytes([high, low]);
    let stream = u32::from_be_bytes([a, b, c, d]);
    let is_clients = stream % 2 == 1 && stream >> 31 == 0;
    match kind {
        // DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY and WINDOW_UPDATE.
        0 => is_clients && flags <= 1,
        1 => is_clients && flags & !0x2d == 0,
        3 => is_clients && len == 4,
        4 => stream == 0 && flags <= 1 && len % 6 == 0,
        6 => stream == 0 && flags <= 1 && len == 8,
        7 => stream == 0 && flags == 0 && len >= 8,
        8 => flags == 0 && len == 4,
        _ => false,
    }
}
