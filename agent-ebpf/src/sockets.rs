//! Finds probe connections and follows both of their ends.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::bpf_get_smp_processor_id,
    macros::{btf_tracepoint, fexit, map},
    maps::{HashMap, LruHashMap, PerCpuArray},
    programs::{BtfTracePointContext, FExitContext},
};
use aya_log_ebpf::{debug, warn};

use crate::{
    abi::{ABSENT, MAX_SOCKETS, SocketRecord, SocketState, kind, tcp},
    gate,
    memory::{Ptr, layout},
    output::{count_loss, now, send},
    structs::Task,
};

/// Keyed by the socket's address, as its ports are unset both at connect and after a reset.
#[map]
static SOCKETS: HashMap<u64, SocketState> = HashMap::with_max_entries(MAX_SOCKETS, 0);

/// Joins a server socket to its client by their sequence numbers, which NAT leaves alone and
/// which, unlike addresses, do not repeat across network namespaces.
#[map]
static HANDSHAKES: LruHashMap<[u32; 2], SocketState> = LruHashMap::with_max_entries(MAX_SOCKETS, 0);

#[map]
static PROBES_SEEN: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

const AF_INET6: u16 = 10;
const IPPROTO_TCP: u16 = 6;
/// Reads, and writes, reported for each socket.
pub const MAX_TRANSFERS: u32 = 64;

#[derive(Clone, Copy)]
struct Sock<const TYPED: bool>(Ptr<TYPED>);

impl<const TYPED: bool> Sock<TYPED> {
    #[inline(always)]
    fn is_tcp(self) -> bool {
        self.0.read::<u16>(layout!(sock_protocol)) == IPPROTO_TCP
    }

    /// kubelet sets SO_LINGER to one second before it connects, which little else does.
    #[inline(always)]
    fn lingers_like_a_probe(self) -> bool {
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

    /// Fills in where the server is: this socket's own end, or else its peer.
    #[inline(always)]
    fn locate(self, record: &mut SocketRecord, own_end: bool) {
        let sock = self.0.untyped();
        let (v4, v6, port) = if own_end {
            let port: u16 = sock.read(layout!(sock_local_port));
            (layout!(sock_local_v4), layout!(sock_local_v6), port)
        } else {
            let port = u16::from_be(sock.read(layout!(sock_peer_port)));
            (layout!(sock_peer_v4), layout!(sock_peer_v6), port)
        };
        record.port = port.into();
        record.netns = sock.follow(layout!(sock_net)).read(layout!(net_inode));
        record.address = if v6 != ABSENT && sock.read::<u16>(layout!(sock_family)) == AF_INET6 {
            sock.read(v6)
        } else {
            let [a, b, c, d] = sock.read::<[u8; 4]>(v4);
            [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, d]
        };
    }
}

#[inline(always)]
pub fn followed(socket: u64) -> Option<&'static mut SocketState> {
    // SAFETY: the map is preallocated, and a race on the two counters only moves their bound.
    SOCKETS
        .get_ptr_mut(socket)
        .map(|state| unsafe { &mut *state })
}

#[inline(always)]
fn follow(socket: u64, state: &SocketState) -> bool {
    let added = SOCKETS.insert(socket, state, BPF_NOEXIST.into()).is_ok();
    if added {
        gate::add(1);
    } else {
        count_loss();
    }
    added
}

#[inline(always)]
pub fn forget(socket: u64) {
    // Only one caller can succeed, so the gate stays balanced.
    if SOCKETS.remove(socket).is_ok() {
        gate::add(-1);
    }
}

/// A record about the running task.
#[inline(always)]
pub fn record(kind: u32, probe: u64, server: bool) -> SocketRecord {
    let task = Task::current();
    SocketRecord {
        kind,
        server: server.into(),
        at: now(),
        probe,
        cgroup: task.group().id(),
        tid: task.tid(),
        traced: task.group().is_traced().into(),
        old_state: 0,
        new_state: 0,
        error: 0,
        netns: 0,
        address: [0; 16],
        port: 0,
        copied: 0,
        len: 0,
    }
}

#[inline(always)]
fn connect(ctx: &BtfTracePointContext, sock: Sock<true>) {
    let Some(seen) = PROBES_SEEN.get_ptr_mut(0) else {
        return;
    };
    // SAFETY: this CPU's own slot, and a helper that takes no arguments.
    let probe = unsafe {
        *seen = (*seen).wrapping_add(1);
        *seen << 16 | u64::from(bpf_get_smp_processor_id())
    };
    let mut connect = record(kind::CONNECT, probe, false);
    sock.locate(&mut connect, false);
    let state = SocketState {
        probe,
        since: connect.at,
        client: 0,
        reads: 0,
        writes: 0,
    };
    // A traced task's own connection is no probe; the agent only counts it.
    if connect.traced == 0 && !follow(sock.0.address(), &state) {
        warn!(
            ctx,
            "the socket table is full: a probe to port {} is lost", connect.port
        );
        return;
    }
    send(&connect);
    debug!(
        ctx,
        "thread {} connects to port {} as a prober does", connect.tid, connect.port
    );
}

#[inline(always)]
fn adopt_server_end(sock: Sock<true>) {
    let (send_next, receive_next) = sock.sequence();
    let key = [receive_next, send_next];
    // SAFETY: the map is preallocated, so the pointer outlives this copy.
    if let Some(state) = HANDSHAKES.get_ptr(key).map(|state| unsafe { *state }) {
        let _ = HANDSHAKES.remove(key);
        follow(sock.0.address(), &state);
    }
}

#[btf_tracepoint]
pub fn socket_state(ctx: BtfTracePointContext) -> i32 {
    let sock = Sock::<true>(Ptr::new(ctx.arg(0)));
    let (old, new): (u32, u32) = (ctx.arg(1), ctx.arg(2));
    if new == tcp::SYN_SENT {
        if sock.lingers_like_a_probe() && sock.is_tcp() {
            connect(&ctx, sock);
        }
        return 0;
    }
    if new == tcp::LISTEN {
        let mut listen = record(kind::LISTEN, 0, true);
        if listen.traced != 0 && sock.is_tcp() {
            sock.locate(&mut listen, true);
            send(&listen);
        }
        return 0;
    }
    if !gate::is_open() {
        return 0;
    }
    if (old, new) == (tcp::SYN_RECV, tcp::ESTABLISHED) {
        adopt_server_end(sock);
    }
    let address = sock.0.address();
    let Some(state) = followed(address).map(|state| *state) else {
        return 0;
    };
    let server = state.client != 0;
    let mut change = record(kind::STATE, state.probe, server);
    (change.old_state, change.new_state) = (old, new);
    change.error = sock.0.read(layout!(sock_error));
    if server {
        sock.locate(&mut change, true);
    } else if new == tcp::ESTABLISHED {
        let (send_next, receive_next) = sock.sequence();
        let server_end = SocketState {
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
        forget(address);
    }
    0
}

#[inline(always)]
fn taken_up(kind: u32, socket: u64) {
    let Some(state) = followed(socket) else {
        return;
    };
    if state.reads >= MAX_TRANSFERS {
        return;
    }
    state.reads += 1;
    let (probe, client) = (state.probe, state.client);
    let step = record(kind, probe, client != 0);
    send(&step);
    // Another pod's probe must not hold the gate open.
    if client != 0 && step.traced == 0 && kind == kind::READ {
        forget(socket);
        if followed(client).is_some_and(|other| other.probe == probe) {
            forget(client);
        }
    }
}

/// `tcp_rcv_space_adjust` fires in the reader, once data has been copied.
#[btf_tracepoint]
pub fn socket_read(ctx: BtfTracePointContext) -> i32 {
    if gate::is_open() {
        taken_up(kind::READ, ctx.arg(0));
    }
    0
}

#[fexit]
pub fn socket_accept(ctx: FExitContext) -> i32 {
    if gate::is_open() {
        // The result follows the arguments, of which 6.10 removed two.
        if layout!(accept_arguments) == 2 {
            taken_up(kind::ACCEPT, core::hint::black_box(ctx.arg(2)));
        } else {
            taken_up(kind::ACCEPT, ctx.arg(4));
        }
    }
    0
}
