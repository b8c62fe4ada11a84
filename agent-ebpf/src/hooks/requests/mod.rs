//! The hooks for `--requests`. They are attached only with that flag.

mod connection;
mod servers;

use aya_ebpf::{
    macros::{fentry, kprobe},
    programs::{FEntryContext, ProbeContext},
};

use self::connection::Bytes;
pub use self::connection::sample_one_in;
use crate::{
    abi::tcp,
    common::{
        files::File,
        hook::{Arguments, Registers, tracepoint},
        memory::{Ptr, layout, user},
        registers::{data_of, is_one_of},
        sock::Sock,
    },
};

/// Where the TCP header has its sequence number, and its length in words.
const SEQUENCE_AT: u32 = 4;
const HEADER_LEN_AT: u32 = 12;

#[inline(always)]
fn is_on_a_wanted_port<const TYPED: bool>(sock: Sock<TYPED>) -> bool {
    let port = u32::from(sock.0.read::<u16>(layout!(sock_local_port)));
    is_one_of!(port, request_ports: 0 1 2 3 4 5 6 7)
}

/// `tcp_probe` fires for each segment that comes in, before the accept too.
#[tracepoint]
pub fn request_segment(ctx: Arguments) -> i32 {
    let sock = Sock::<true>(Ptr::new(ctx.arg(0)));
    if is_on_a_wanted_port(sock) {
        let packet = Ptr::<true>::new(ctx.arg(1));
        let header = packet.untyped().follow(layout!(packet_data));
        let header_len = u32::from(header.read::<u8>(HEADER_LEN_AT) >> 4) * 4;
        let len = (packet.read::<u32>(layout!(packet_len))).wrapping_sub(header_len);
        let end = u32::from_be(header.read(SEQUENCE_AT)).wrapping_add(len);
        connection::at_segment(Sock(sock.0.untyped()), end, len != 0);
    }
    0
}

#[tracepoint]
pub fn request_state(ctx: Arguments) -> i32 {
    let sock = Sock::<true>(Ptr::new(ctx.arg(0)));
    let (old, new): (u32, u32) = (ctx.arg(1), ctx.arg(2));
    if old == tcp::ESTABLISHED || old == tcp::CLOSE_WAIT {
        // A socket that was reset has no port any more.
        connection::at_close(Sock(sock.0.untyped()), new == tcp::CLOSE_WAIT);
    } else if (old, new) == (tcp::SYN_RECV, tcp::ESTABLISHED)
        && is_on_a_wanted_port(sock)
        && sock.is_tcp()
    {
        connection::at_birth(Sock(sock.0.untyped()));
    }
    0
}

/// Of an array of `iovec`s, which may begin with an empty one.
#[inline(always)]
fn first_segment(skip: u64, fetch: impl Fn(u32) -> [u64; 2]) -> Bytes {
    match fetch(0) {
        [base, len] if len > skip => in_buffer(base.wrapping_add(skip), len - skip),
        _ => {
            let [base, len] = fetch(16);
            in_buffer(base, len)
        }
    }
}

/// For a system call, which is not given the total. Only four segments are summed.
#[inline(always)]
fn in_segments(segments: u64, count: u64) -> Bytes {
    let fetch = |offset: u32| user::<[u64; 2]>(segments.wrapping_add(offset.into()));
    // A mask where a branch would multiply the verifier's paths.
    let len_of = |index: u32| {
        let is_there = core::hint::black_box(u64::from(index).wrapping_sub(count) >> 63);
        (fetch(index * 16)[1] & is_there.wrapping_neg()) as u32
    };
    Bytes {
        total: (0..4).map(len_of).fold(0, u32::wrapping_add),
        ..first_segment(0, fetch)
    }
}

#[inline(always)]
fn in_buffer(buffer: u64, len: u64) -> Bytes {
    Bytes {
        buffer,
        len: len as u32,
        total: len as u32,
    }
}

#[inline(always)]
fn in_message(message: Ptr<false>, total: u64) -> Bytes {
    let kind = u32::from(message.read::<u8>(layout!(msg_kind))) & layout!(iter_kind_mask);
    let skip: u64 = message.read(layout!(msg_skip));
    let buffer = message.follow(layout!(msg_buffer));
    if kind == layout!(iter_ubuf) {
        in_buffer(buffer.address().wrapping_add(skip), total)
    } else if kind == layout!(iter_iovec) {
        Bytes {
            total: total as u32,
            ..first_segment(skip, |offset| buffer.read(offset))
        }
    } else {
        Bytes::UNREADABLE
    }
}

#[inline(always)]
fn send<const TYPED: bool>(sock: Sock<TYPED>, message: u64) {
    if is_on_a_wanted_port(sock) {
        let message = Ptr::<false>::new(message);
        let total: u64 = message.read(layout!(msg_count));
        if total != 0 {
            connection::at_write(Sock(sock.0.untyped()), || in_message(message, total));
        }
    }
}

#[fentry]
pub fn reply_function(ctx: FEntryContext) -> i32 {
    send(Sock::<true>(Ptr::new(ctx.arg(0))), ctx.arg(1));
    0
}

#[kprobe]
pub fn reply_entry(ctx: ProbeContext) -> u32 {
    let [socket, message] = Registers::of(&ctx).arguments();
    send(Sock::<false>(Ptr::new(socket)), message);
    0
}

#[tracepoint]
pub fn reply_tracepoint(ctx: Arguments) -> i32 {
    send(Sock::<true>(Ptr::new(ctx.arg(0))), ctx.arg(1));
    0
}

/// Before Linux 6.5, sendfile and splice go through `tcp_sendpage`.
#[fentry]
pub fn reply_page_function(ctx: FEntryContext) -> i32 {
    let sock = Ptr::<true>::new(ctx.arg(0));
    connection::at_write(Sock(sock.untyped()), || Bytes::UNREADABLE);
    0
}

#[kprobe]
pub fn reply_page_entry(ctx: ProbeContext) -> u32 {
    let [socket, _] = Registers::of(&ctx).arguments();
    connection::at_write(Sock(Ptr::new(socket)), || Bytes::UNREADABLE);
    0
}

#[tracepoint]
pub fn reply_syscall(ctx: Arguments) -> i32 {
    let (registers, number): (Ptr<false>, u32) = (Ptr::new(ctx.arg(0)), ctx.arg(1));
    let is_write = is_one_of!(number, write_calls: 0 1 2 3);
    let descriptor_at = if is_write || number == layout!(sendfile_call) {
        layout!(regs_args[0])
    } else if number == layout!(splice_call) {
        layout!(regs_args[2])
    } else {
        return 0;
    };
    let socket = File::behind(registers.read(descriptor_at)).socket_address();
    connection::at_write(Sock(Ptr::new(socket)), || {
        let [data, len] = data_of(registers, number == layout!(write_calls[3]));
        if is_one_of!(number, write_calls: 2 3) {
            in_segments(data, len)
        } else if is_write {
            in_buffer(data, len)
        } else {
            Bytes::UNREADABLE
        }
    });
    0
}
