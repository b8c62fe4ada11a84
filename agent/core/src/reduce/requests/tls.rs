//! What the lengths of encrypted records give away.

use std::collections::VecDeque;

/// The server's records, without their headers. The shortest HTTP/1 reply with a `Content-Length`
/// is 55 bytes under TLS 1.3, and HTTP/2's control frames and compressed headers are shorter.
pub const SHORTEST_REPLY: u32 = 55;
/// `100 Continue`, under TLS 1.3 and 1.2.
pub const CONTINUE: [u32; 2] = [42, 49];
/// HTTP/2's acknowledgement of settings under TLS 1.3, alone or with a window update.
pub const SERVER_ACKS: [u32; 2] = [26, 39];
/// What is shorter, and comes unasked after a handshake, is HTTP/2's settings.
pub const SHORTEST_TICKET: u32 = 66;
pub const LONGEST_TICKET: u32 = 8192;

/// The client's segments. No HTTP/1.1 request is shorter.
pub const SHORTEST_REQUEST: u32 = 49;
pub const CHANGE_CIPHER_SPEC: u32 = 6;
/// What ends a resumed handshake of TLS 1.2, by cipher.
pub const RESUMED_FINISHED: [u32; 4] = [43, 51, 75, 91];
/// What is longer holds a request or a certificate too.
pub const LONGEST_FINISHED: u32 = 96;
pub const SHORTEST_CERTIFICATE: u32 = 600;
/// `close_notify`, by version and cipher.
pub const GOODBYES: [u32; 4] = [23, 24, 31, 40];
/// HTTP/2's acknowledgement of settings, under TLS 1.3 and 1.2.
pub const CLIENT_ACKS: [u32; 2] = [31, 38];

const MAX_TICKET_LENGTHS: usize = 16;

/// The lengths that one server's session tickets have lately had.
#[derive(Default)]
pub struct Tickets(VecDeque<u32>);

impl Tickets {
    pub fn learn(&mut self, len: u32) {
        self.0.retain(|known| *known != len);
        self.0.truncate(MAX_TICKET_LENGTHS - 1);
        self.0.push_front(len);
    }

    pub fn knows(&self, len: u32) -> bool {
        self.0.contains(&len)
    }
}
