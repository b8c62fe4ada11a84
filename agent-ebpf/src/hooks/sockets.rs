//! Finds probe connections and follows the states of both their ends.

use aya_ebpf::{
    bindings::{BPF_SOCK_OPS_STATE_CB, BPF_SOCK_OPS_STATE_CB_FLAG, BPF_SOCK_OPS_TCP_CONNECT_CB},
    macros::{map, sock_ops},
    maps::LruHashMap,
    programs::SockOpsContext,
};
use aya_log_ebpf::{debug, warn};

use super::{goroutines, processes, upstreams};
use crate::{
    abi::{
        EARLIEST_TIMEOUT_NS, Followed, MAX_FOLLOWED, MAX_OF_AN_EXEC, Server, flag, kind, pod, tcp,
    },
    common::{
        gate::{self, AFTERMATH, ANY_CLIENT},
        hook::{Arguments, tracepoint},
        memory::{Ptr, layout},
        output::{count_loss, send, send_start},
        pods, ports,
        sock::{Sock, record},
        structs::Task,
    },
};

/// Joins a server socket to its client by their sequence numbers, which NAT leaves alone and
/// which, unlike addresses, do not repeat across network namespaces.
#[map]
static HANDSHAKES: LruHashMap<[u32; 2], Followed> =
    LruHashMap::with_max_entries(MAX_FOLLOWED / 4, 0);

/// Starts to follow a connection, from the prober's end or from the server's. False if there is no
/// room for it.
#[inline(never)]
fn begin<const TYPED: bool>(sock: Sock<TYPED>, server: bool) -> bool {
    let (netns, end) = (sock.netns(), sock.end(server));
    let (home, pod) = pods::at(&Server { netns, end });
    let state = gate::fresh(if server { ANY_CLIENT } else { 0 }, pod);
    // The gate opens before the record is stamped, so the whole probe lies behind it.
    if !gate::follow(sock.0.address(), &state) {
        return false;
    }
    let mut connect = record(kind::CONNECT, state.id, server);
    (connect.netns, connect.address, connect.port) = (netns, end.address, end.port);
    (connect.since, connect.len) = (home, Task::current().unified_cgroup());
    if pod == pod::NOT_TRACED || server {
        send(&connect);
    } else {
        send_start(&connect, connect.at);
    }
    true
}

/// Follows the connection if an exec makes it to its own pod, as `redis-cli ping` does. The server
/// is then seen to take it up and answer, even once the exec has gone.
#[inline(always)]
fn begin_for_an_exec(sock: Sock<true>) -> bool {
    let process = processes::exec_above();
    process != 0 && Sock(sock.0.untyped()).is_to_itself() && follow_for(process, sock)
}

#[inline(never)]
fn follow_for(process: u32, sock: Sock<true>) -> bool {
    let Some(exec) = gate::followed(process.into()).filter(|it| it.writes < MAX_OF_AN_EXEC) else {
        return false;
    };
    exec.writes += 1;
    let (of, state) = (exec.id, gate::fresh(0, exec.pod));
    if !gate::follow(sock.0.address(), &state) {
        return false;
    }
    let mut connect = record(kind::CONNECT, state.id, false);
    sock.locate(&mut connect, false);
    (connect.flags, connect.since) = (connect.flags | flag::OF_AN_EXEC, of);
    send(&connect);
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
        ports::add(listen.netns, listen.port);
        goroutines::at_listen();
    }
}

#[inline(never)]
fn change<const TYPED: bool>(sock: Sock<TYPED>, new: u32) {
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

/// Stands in for [`socket_again`] while a recorder is idle. It is on the prober's cgroup, so it runs
/// for no other's sockets, and the kernel never skips it.
#[sock_ops]
pub fn prober_state(ctx: SockOpsContext) -> u32 {
    /// With this result the kernel goes on as if there were no program.
    const PASS: u32 = 1;
    // SAFETY: the verifier checks each access to the context.
    let address = unsafe {
        (&raw const (*ctx.ops).__bindgen_anon_2)
            .cast::<u64>()
            .read()
    };
    let sock = Sock(Ptr::<true>::new(address).untyped());
    let known = gate::followed(sock.0.address()).map(|known| known.state);
    match ctx.op() {
        BPF_SOCK_OPS_TCP_CONNECT_CB if sock.lingers_like_a_probe() => {
            let _ = ctx.set_cb_flags((ctx.cb_flags() | BPF_SOCK_OPS_STATE_CB_FLAG) as i32);
            if known != Some(tcp::SYN_SENT) {
                gate::forget(sock.0.address());
                begin(sock, false);
            }
        }
        BPF_SOCK_OPS_STATE_CB if known.is_some_and(|state| state != ctx.arg(1)) => {
            change(sock, ctx.arg(1));
        }
        _ => {}
    }
    PASS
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
        } else if is_open && sock.is_tcp() && !begin_for_an_exec(sock) {
            upstreams::at_connect(sock);
        }
    } else if is_open || layout!(follow_all) != 0 {
        if (old, new) == (tcp::SYN_RECV, tcp::ESTABLISHED)
            && sock.is_tcp()
            && !adopt_server_end(sock)
            && layout!(follow_all) != 0
            && ports::admit(sock)
        {
            log_beginning(ctx, sock, true, begin(sock, true));
        }
        upstreams::at_state(sock, new);
        change(sock, new);
    }
}
