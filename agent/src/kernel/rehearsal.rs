//! A probe of our own over loopback, to find hooks that attach but never fire.
//!
//! Link-time optimisation can leave a function in the kernel that nothing calls.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpListener, TcpStream},
    time::Duration,
};

use aya::maps::{MapData, RingBuf};
use rustix::net::{AddressFamily, SocketType, connect, socket, sockopt};

use super::hook_groups::{ACCEPTS, CONNECTIONS, SENDS};
use throttletrace_core::record::{Record, abi::kind};

/// The kernel may skip a hook once, but hardly this often in a row.
const TRIES: usize = 5;
const PATIENCE: Duration = Duration::from_millis(100);
/// No prober sends this, so another tracer on the node does not take it for a probe.
const REQUEST: &[u8] = b"throttletrace tests its hooks\n";

/// What shows that each fact's hooks fire, in the order in which they depend on each other.
const SIGNS: [(&str, u32); 5] = [
    (CONNECTIONS, kind::CONNECT),
    (CONNECTIONS, kind::STATE),
    (CONNECTIONS, kind::READ),
    (SENDS, kind::WRITE),
    (ACCEPTS, kind::ACCEPT),
];

/// Returns the port that it went to.
fn probe() -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let client = socket(AddressFamily::INET, SocketType::STREAM, None)?;
    sockopt::set_socket_linger(&client, Some(Duration::from_secs(1)))?;
    for end in [&client, &listener.try_clone()?.into()] {
        sockopt::set_socket_timeout(end, sockopt::Timeout::Send, Some(PATIENCE))?;
        sockopt::set_socket_timeout(end, sockopt::Timeout::Recv, Some(PATIENCE))?;
    }
    let address = listener.local_addr()?;
    connect(&client, &address)?;
    let (mut client, (mut server, _)) = (TcpStream::from(client), listener.accept()?);
    client.write_all(REQUEST)?;
    server.read_exact(&mut [0; REQUEST.len()])?;
    // The close must not wait for an acknowledgement.
    sockopt::set_socket_linger(&client, None)?;
    Ok(address.port())
}

/// The first fact whose hooks saw nothing of the probe. It fails where there is no loopback to use.
pub fn unseen(ring: &mut RingBuf<MapData>, in_use: &[&str]) -> io::Result<Option<&'static str>> {
    let mut wanted = Vec::from_iter(SIGNS.into_iter().filter(|(fact, _)| in_use.contains(fact)));
    for _ in 0..TRIES {
        let (port, mut ours) = (probe()?, None);
        while let Some(bytes) = ring.next() {
            if let Some(Record::Socket(record, _)) = Record::decode(&bytes) {
                if record.kind == kind::CONNECT && record.port == u32::from(port) {
                    ours = ours.or(Some(record.probe));
                }
                wanted.retain(|(_, sign)| (ours, *sign) != (Some(record.probe), record.kind));
            }
        }
        if wanted.is_empty() {
            break;
        }
    }
    Ok(wanted.first().map(|(fact, _)| *fact))
}
