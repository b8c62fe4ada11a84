//! A name server that loses each query the first time that it is sent.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::thread;
use std::time::Duration;

/// It ends once no query has come for this long.
const IDLE: Duration = Duration::from_secs(15);

/// Call inside the node's network namespace.
pub fn start_lossy(address: Ipv4Addr) -> io::Result<()> {
    let socket = UdpSocket::bind((address, 53))?;
    socket.set_read_timeout(Some(IDLE))?;
    thread::spawn(move || -> io::Result<()> {
        let (mut seen, mut message) = (HashSet::new(), [0; 512]);
        loop {
            let (length, client) = socket.recv_from(&mut message)?;
            if !seen.insert((client, message[0], message[1])) {
                // With this bit set, the query is an answer that has no records.
                message[2] |= 0x80;
                socket.send_to(&message[..length], client)?;
            }
        }
    });
    Ok(())
}
