//! Accepts, reads and writes on a probe's connection, with the first bytes of each write.

use aya_ebpf::{
    helpers::{bpf_get_current_comm, generated::bpf_probe_read_user as copy_from_user},
    macros::{fentry, kprobe},
    programs::{FEntryContext, ProbeContext},
};

use super::{goroutines, upstreams};
use crate::{
    abi::{DataRecord, Followed, HEAD_BYTES, SocketRecord, flag, kind, pod, turn},
    common::{
        gate,
        hook::{Arguments, Registers, tracepoint},
        memory::{Ptr, layout},
        output::{QUIETLY, RECORDS, count_loss, send},
        pods, ports,
        sock::{Sock, record},
        structs::Task,
        turns,
    },
};

/// Reads, and writes, reported for each socket.
const MAX_TRANSFERS: u32 = 64;
const MAX_SEGMENTS: u64 = 4;

/// Sends `record` with the head of the `record.len` bytes at the user address `buffer`.
#[inline(always)]
fn send_with_head(mut record: SocketRecord, buffer: u64) {
    let Some(mut entry) = RECORDS.reserve::<DataRecord>(0) else {
        return count_loss();
    };
    // The barrier keeps the bound on the very register that the helper is given.
    let len = core::hint::black_box(record.len).min(HEAD_BYTES as u64) as u32;
    let data = entry.as_mut_ptr();
    // SAFETY: both writes stay inside the reserved record, and the helper checks its source.
    unsafe {
        if copy_from_user((&raw mut (*data).head).cast(), len, buffer as *const _) == 0 {
            record.copied = len;
        }
        (&raw mut (*data).socket).write(record);
    }
    entry.submit(QUIETLY);
}

/// Reports a write of `len` bytes at the user address `buffer`, if the socket is a probe's.
#[inline(never)]
pub fn write(socket: u64, buffer: u64, len: u64) {
    let Some(state) = gate::followed(socket) else {
        return;
    };
    if state.writes < MAX_TRANSFERS {
        state.writes += 1;
        let mut write = record(kind::WRITE, state.id, state.client != 0);
        let sock = Sock::<false>(Ptr::new(socket));
        (write.len, write.unread) = (len, sock.unread());
        write.since = sock.0.read::<u32>(layout!(tcp_write_next)).into();
        send_with_head(write, buffer);
        if state.client != 0 {
            goroutines::at_write(state.id);
        }
    }
}

/// The same for an array of `iovec`s, of which `fetch` gets one.
#[inline(always)]
pub fn write_segments(socket: u64, count: u64, mut skip: u64, fetch: impl Fn(u64) -> [u64; 2]) {
    for index in 0..MAX_SEGMENTS {
        if index >= count {
            break;
        }
        let [base, len] = fetch(index * 16);
        if len > skip {
            write(socket, base.wrapping_add(skip), len - skip);
        }
        skip = 0;
    }
}

#[inline(always)]
fn write_message(socket: u64, message: Ptr<false>) {
    if !gate::is_open() {
        return;
    }
    if gate::followed(socket).is_none() {
        return upstreams::at_write(Sock(Ptr::new(socket)));
    }
    let kind = u32::from(message.read::<u8>(layout!(msg_kind))) & layout!(iter_kind_mask);
    let skip: u64 = message.read(layout!(msg_skip));
    let buffer = message.follow(layout!(msg_buffer));
    if kind == layout!(iter_ubuf) {
        write(
            socket,
            buffer.address().wrapping_add(skip),
            message.read(layout!(msg_count)),
        );
    } else if kind == layout!(iter_iovec) {
        let count = message.read(layout!(msg_segments));
        write_segments(socket, count, skip, |offset| buffer.read(offset as u32));
    } else {
        // sendfile and splice: the time is known, the bytes are not.
        write(socket, 0, message.read(layout!(msg_count)));
    }
}

#[fentry]
pub fn send_function(ctx: FEntryContext) -> i32 {
    write_message(ctx.arg(0), Ptr::new(ctx.arg(1)));
    0
}

#[kprobe]
pub fn send_entry(ctx: ProbeContext) -> u32 {
    if gate::is_open() {
        let [socket, message] = Registers::of(&ctx).arguments();
        write_message(socket, Ptr::new(message));
    }
    0
}

#[tracepoint]
pub fn send_tracepoint(ctx: Arguments) -> i32 {
    write_message(ctx.arg(0), Ptr::new(ctx.arg(1)));
    0
}

/// A function of its own, to leave the stack to others. `sent` gets the flags and the time.
#[inline(never)]
fn send_read(state: &mut Followed, sent: &mut (u32, u64)) {
    let [buffer, len] = core::mem::take(&mut state.buffer);
    let mut read = record(kind::READ, state.id, state.client != 0);
    read.thread_name = bpf_get_current_comm().unwrap_or_default();
    if Task::current().handles_sigurg() {
        read.flags |= flag::SCHEDULES_ITSELF;
    }
    *sent = (read.flags, read.at);
    if len != 0 && read.flags & flag::TRACED != 0 {
        read.len = len;
        send_with_head(read, buffer);
    } else {
        send(&read);
    }
}

#[inline(always)]
fn read(sock: Sock<true>) {
    let socket = sock.0.address();
    let Some(state) = gate::followed(socket) else {
        if pods::probed_now() == pod::NOT_TRACED {
            return;
        }
        upstreams::at_read(socket);
        return turns::stream(if sock.is_accepted() {
            turn::OTHER_READ
        } else {
            turn::UPSTREAM_READ
        });
    };
    if state.reads >= MAX_TRANSFERS {
        return;
    }
    state.reads += 1;
    let (id, client, is_first) = (state.id, state.client, state.reads == 1);
    let mut sent = (0, 0);
    send_read(state, &mut sent);
    let (flags, at) = sent;
    let traced = flags & flag::TRACED != 0;
    if traced && client != 0 && is_first && flags & flag::SCHEDULES_ITSELF != 0 {
        goroutines::follow(id, socket, at, pods::probed_now());
    }
    // Another pod's probe must not hold the gate open.
    if client != 0 && !traced {
        gate::forget(socket);
        if client != gate::ANY_CLIENT && gate::followed(client).is_some_and(|other| other.id == id)
        {
            gate::forget(client);
        }
    }
}

/// `tcp_rcv_space_adjust` fires in the reader, once data has been copied.
#[tracepoint]
pub fn socket_read(ctx: Arguments) -> i32 {
    if gate::is_open() {
        let sock = Sock(Ptr::new(ctx.arg(0)));
        if layout!(follow_all) != 0 {
            ports::at_read(sock);
        }
        read(sock);
    }
    0
}

#[inline(always)]
fn accept(socket: u64) {
    if let Some(state) = gate::followed(socket) {
        send(&record(kind::ACCEPT, state.id, true));
    }
}

/// On `security_sock_graft`, the last step of an accept. A hook on the accept's return would miss
/// a call that began before tracing, and waiting threads would take all of a kretprobe's slots.
#[fentry]
pub fn socket_accept(ctx: FEntryContext) -> i32 {
    if gate::is_open() {
        accept(ctx.arg(0));
    }
    0
}

#[kprobe]
pub fn accept_entry(ctx: ProbeContext) -> u32 {
    if gate::is_open() {
        let [socket, _] = Registers::of(&ctx).arguments();
        accept(socket);
    }
    0
}
