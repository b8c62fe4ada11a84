//! The ports of traced servers. With `--probe-path`, they keep a neighbour's connections from
//! filling the table of what is followed.

use aya_ebpf::{macros::map, maps::LruHashMap};

use super::{
    counter::Counter, gate, memory::layout, output::count_loss, sock::Sock, structs::with_current,
};
use crate::abi::MAX_DESTINATIONS;

/// By network namespace and port.
#[map]
static PORTS: LruHashMap<[u32; 2], u8> = LruHashMap::with_max_entries(MAX_DESTINATIONS, 0);

/// Connections to other ports that were not followed.
static TURNED_AWAY: Counter = Counter::new();

#[inline(always)]
fn key(sock: Sock<true>) -> [u32; 2] {
    let port: u16 = sock.0.read(layout!(sock_local_port));
    [sock.netns(), port.into()]
}

#[inline(always)]
pub fn add(netns: u32, port: u32) {
    let _ = PORTS.insert([netns, port], 1, 0);
}

/// Whether to follow a connection that has come in. One to an unknown port may yet be a traced
/// server's, so it is followed while there is room to spare.
#[inline(never)]
pub fn admit(sock: Sock<true>) -> bool {
    let is_admitted = !gate::is_crowded() || PORTS.get_ptr(key(sock)).is_some();
    if !is_admitted {
        TURNED_AWAY.add(1);
    }
    is_admitted
}

/// Learns of a port whose listener nobody has shown, from a traced thread's read.
#[inline(never)]
pub fn at_read(sock: Sock<true>) {
    if sock.is_accepted() && with_current!(|task| task.group().is_traced()) {
        let [netns, port] = key(sock);
        // A socket that was reset has no port any more.
        if port != 0 && PORTS.get_ptr([netns, port]).is_none() {
            add(netns, port);
            if TURNED_AWAY.get() != 0 {
                count_loss();
            }
        }
    }
}
