//! Finds probe connections and follows the states of both their ends.

use aya_ebpf::{macros::map, maps::LruHashMap};
use aya_log_ebpf::{debug, warn};

use crate::{
    abi::{
        ABSENT, EARLIEST_TIMEOUT_NS, Endpoint, Followed, MAX_FOLLOWED, Server, SocketRecord, flag,
        kind, pod, tcp,
    },
    gate, goroutines,
    hook::{Arguments, tracepoint},
    memory::{Ptr, layout},
    output::{count_loss, now, send, send_start},
    pods,
    structs::Task,
    upstreams,
};

/// Joins a server socket to its client by their sequence numbers, which NAT leaves alone and
/// which, unlike addresses, do not repeat across network namespaces.
#[map]
static HANDSHAKES: LruHashMap<[u32; 2], Followed> =
    LruHashMap::with_max_entries(MAX_FOLLOWED / 4, 0);

/// Makes a key that is neither a process id nor a kernel address.
pub const AFTERMATH: u64 = 1 << 62;
const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const IPPROTO_TCP: u16 = 6;
pub const IPPROTO_UDP: u16 = 17;
/// As [`Followed::client`]: the connection is known only from the server's end.
pub const ANY_CLIENT: u64 = 1;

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

    /// One of [`tcp`].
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
    fn sequence(self) -> (u32, u32) {
        let tcp = self.0.untyped();
        (
            tcp.read(layout!(tcp_send_next)),
            tcp.read(layout!(tcp_receive_next)),
        )
    }

    /// As [`SocketRecord::len`] has it. It shows reads and writes that no hook saw.
    #[inline(always)]
    fn progress(self) -> u64 {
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

/// Starts to follow a connection, from the prober's end or from the server's. False if there is no
/// room for it.
#[inline(never)]
fn begin(sock: Sock<true>, server: bool) -> bool {
    let (netns, end) = (sock.netns(), sock.end(server));
    let (home, pod) = pods::at(&Server { netns, end });
    let state = gate::fresh(if server { ANY_CLIENT } else { 0 }, pod);
    // The gate opens before the record is stamped, so the whole probe lies behind it.
    if !gate::follow(sock.0.address(), &state) {
        return false;
    }
    let mut connect = record(kind::CONNECT, state.id, server);
    (connect.netns, connect.address, connect.port) = (netns, end.address, end.port);
    connect.since = home;
    if pod == pod::NOT_TRACED || server {
        send(&connect);
    } else {
        send_start(&connect, connect.at);
    }
    true
}

#[inline(never)]
fn log_beginning(ctx: &Arguments, sock: Sock<true>, server: bool, is_followed: bool) {
    let port = sock.end(server).port;
    if is_followed {
        debug!(ctx, "following a connection to port {}", port);
    } else {
        warn!(ctx, "no room to follow a connection to port {}", port);
    }
}

#[inline(always)]
fn adopt_server_end(sock: Sock<true>) -> bool {
    let (send_next, receive_next) = sock.sequence();
    let key = [receive_next, send_next];
    // SAFETY: the map is preallocated, so the pointer outlives this copy.
    let Some(state) = HANDSHAKES.get_ptr(key).map(|state| unsafe { *state }) else {
        return false;
    };
    let _ = HANDSHAKES.remove(key);
    gate::follow(sock.0.address(), &state)
}

#[inline(never)]
fn listen(sock: Sock<true>) {
    let mut listen = record(kind::LISTEN, 0, true);
    if listen.flags & flag::TRACED != 0 {
        listen.since = Task::current().process_started();
        listen.len = Task::current().cpu_time();
        sock.locate(&mut listen, true);
        send(&listen);
        goroutines::at_listen();
    }
}

#[inline(never)]
fn change(sock: Sock<true>, new: u32) {
    let address = sock.0.address();
    let Some(followed) = gate::followed(address) else {
        return;
    };
    followed.state = new;
    let state = *followed;
    let server = state.client != 0;
    let mut change = record(kind::STATE, state.id, server);
    (change.state, change.error) = (new, sock.0.read(layout!(sock_error)));
    change.len = sock.progress();
    if server {
        sock.locate(&mut change, true);
    } else if new == tcp::ESTABLISHED {
        let (send_next, receive_next) = sock.sequence();
        let server_end = Followed {
            client: address,
            ..state
        };
        if HANDSHAKES
            .insert([send_next, receive_next], server_end, 0)
            .is_err()
        {
            count_loss();
        }
    }
    send(&change);
    if new != tcp::ESTABLISHED && new != tcp::CLOSE_WAIT {
        // After a timeout the handler may go on with its socket closed. The socket's address will
        // be reused, so the gate is held under another key until the agent has seen enough.
        if server && state.reads != 0 && change.at.wrapping_sub(state.since) > EARLIEST_TIMEOUT_NS {
            gate::follow(AFTERMATH | state.id, &state);
        }
        gate::forget(address);
    }
}

#[tracepoint]
pub fn socket_state(ctx: Arguments) -> i32 {
    let sock = Sock::<true>(Ptr::new(ctx.arg(0)));
    if ctx.arg::<u32>(2) != tcp::LISTEN {
        at_change(&ctx, sock);
    } else if sock.is_tcp() {
        listen(sock);
    }
    0
}

/// The kernel skips a program while a task that was preempted in it waits for that CPU. It seldom
/// skips both this one and [`socket_state`].
#[tracepoint]
pub fn socket_again(ctx: Arguments) -> i32 {
    at_change(&ctx, Sock(Ptr::new(ctx.arg(0))));
    0
}

/// Does nothing the second time. Each record is made in a function of its own, as a chain of calls
/// has only 512 bytes of stack.
#[inline(always)]
fn at_change(ctx: &Arguments, sock: Sock<true>) {
    let (old, new): (u32, u32) = (ctx.arg(1), ctx.arg(2));
    let is_open = gate::is_open();
    if is_open && gate::followed(sock.0.address()).is_some_and(|known| known.state == new) {
        return;
    }
    if new == tcp::SYN_SENT {
        // An earlier socket at this address is still followed if the hook for its close was skipped.
        if is_open && gate::followed(sock.0.address()).is_some() {
            gate::forget(sock.0.address());
        }
        if sock.lingers_like_a_probe() && sock.is_tcp() {
            log_beginning(ctx, sock, false, begin(sock, false));
        } else if is_open && sock.is_tcp() {
            upstreams::at_connect(sock);
        }
    } else if is_open || layout!(follow_all) != 0 {
        if (old, new) == (tcp::SYN_RECV, tcp::ESTABLISHED)
            && sock.is_tcp()
            && !adopt_server_end(sock)
            && layout!(follow_all) != 0
        {
            log_beginning(ctx, sock, true, begin(sock, true));
        }
        upstreams::at_state(sock, new);
        change(sock, new);
    }
}
