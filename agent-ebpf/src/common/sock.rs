//! The kernel's socket, and the record of what a thread does with one.

use super::{
    memory::{Ptr, layout},
    output::now,
    structs::Task,
};
use crate::abi::{ABSENT, Endpoint, SocketRecord, flag};

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const IPPROTO_TCP: u16 = 6;
pub const IPPROTO_UDP: u16 = 17;

#[derive(Clone, Copy)]
pub struct Sock<const TYPED: bool>(pub Ptr<TYPED>);

impl<const TYPED: bool> Sock<TYPED> {
    #[inline(always)]
    pub fn is_tcp(self) -> bool {
        self.0.read::<u16>(layout!(sock_protocol)) == IPPROTO_TCP
    }

    #[inline(always)]
    fn family(self) -> u16 {
        self.0.read(layout!(sock_family))
    }

    #[inline(always)]
    pub fn is_unix(self) -> bool {
        self.family() == AF_UNIX
    }

    #[inline(always)]
    pub fn is_udp(self) -> bool {
        self.0.read::<u16>(layout!(sock_protocol)) == IPPROTO_UDP
            && matches!(self.family(), AF_INET | AF_INET6)
    }

    /// One of [`crate::abi::tcp`].
    #[inline(always)]
    pub fn state(self) -> u32 {
        self.0.read::<u8>(layout!(sock_state)).into()
    }

    /// An accepted socket starts as a copy of its listener, and so has a backlog.
    #[inline(always)]
    pub fn is_accepted(self) -> bool {
        self.0.read::<u32>(layout!(sock_backlog)) != 0
    }

    /// kubelet sets SO_LINGER to one second before it connects, which little else does.
    #[inline(always)]
    pub fn lingers_like_a_probe(self) -> bool {
        let flags: u64 = self.0.read(layout!(sock_flags));
        flags.wrapping_shr(layout!(linger_bit)) & 1 != 0
            && self.0.read::<u64>(layout!(sock_linger)) == layout!(hz).into()
    }

    /// (next to send, next to receive).
    #[inline(always)]
    pub fn sequence(self) -> (u32, u32) {
        let tcp = self.0.untyped();
        (
            tcp.read(layout!(tcp_send_next)),
            tcp.read(layout!(tcp_receive_next)),
        )
    }

    /// As [`SocketRecord::len`] has it. It shows reads and writes that no hook saw.
    #[inline(always)]
    pub fn progress(self) -> u64 {
        let number = |offset| u64::from(self.0.untyped().read::<u32>(offset));
        number(layout!(tcp_read_next)) << 32 | number(layout!(tcp_write_next))
    }

    #[inline(always)]
    pub fn unread(self) -> u32 {
        let tcp = self.0.untyped();
        tcp.read::<u32>(layout!(tcp_receive_next))
            .wrapping_sub(tcp.read(layout!(tcp_read_next)))
    }

    /// Fills in where the server is: this socket's own end, or else its peer.
    #[inline(always)]
    pub fn locate(self, record: &mut SocketRecord, own_end: bool) {
        let end = self.end(own_end);
        (record.address, record.port) = (end.address, end.port);
        record.netns = self.netns();
    }

    #[inline(always)]
    pub fn netns(self) -> u32 {
        let net = self.0.untyped().follow(layout!(sock_net));
        net.read(layout!(net_inode))
    }

    #[inline(always)]
    pub fn end(self, own_end: bool) -> Endpoint {
        let sock = self.0.untyped();
        let (v4, v6, port) = if own_end {
            let port: u16 = sock.read(layout!(sock_local_port));
            (layout!(sock_local_v4), layout!(sock_local_v6), port)
        } else {
            let port = u16::from_be(sock.read(layout!(sock_peer_port)));
            (layout!(sock_peer_v4), layout!(sock_peer_v6), port)
        };
        let address = if v6 != ABSENT && Sock(sock).family() == AF_INET6 {
            sock.read(v6)
        } else {
            mapped(sock.read(v4))
        };
        Endpoint {
            address,
            port: port.into(),
        }
    }
}

impl Sock<false> {
    /// Whether its peer is on the loopback, or has its own address.
    #[inline(never)]
    pub fn is_to_itself(self) -> bool {
        let [own, peer] = [true, false].map(|own_end| self.end(own_end).address);
        // Loopback is every address that starts with 127, and a connection there comes from one.
        u128::from_ne_bytes(own) == u128::from_ne_bytes(peer) || (peer[11], peer[12]) == (0xff, 127)
    }
}

/// An IPv4 address as an IPv6 one.
#[inline(always)]
pub fn mapped([a, b, c, d]: [u8; 4]) -> [u8; 16] {
    [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, d]
}

/// A record about the running task.
#[inline(always)]
pub fn record(kind: u32, probe: u64, server: bool) -> SocketRecord {
    let task = Task::current();
    let traced = task.group().is_traced();
    SocketRecord {
        kind,
        flags: if server { flag::SERVER } else { 0 } | if traced { flag::TRACED } else { 0 },
        at: now(),
        probe,
        cgroup: task.group().id(),
        tid: task.tid(),
        process: task.process(),
        state: 0,
        error: 0,
        unread: 0,
        netns: 0,
        address: [0; 16],
        port: 0,
        copied: 0,
        len: 0,
        since: 0,
        thread_name: [0; 16],
    }
}
