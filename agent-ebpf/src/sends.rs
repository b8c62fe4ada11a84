//! Copies the first bytes written to a probe's connection: its request line and status line.

use aya_ebpf::{
    helpers::{bpf_probe_read_user, generated::bpf_probe_read_user as copy_from_user},
    macros::{btf_tracepoint, fentry},
    programs::{BtfTracePointContext, FEntryContext},
};

use crate::{
    abi::{HEAD_BYTES, WriteRecord, kind},
    gate,
    memory::{Ptr, layout},
    output::{QUIETLY, RECORDS, count_loss},
    sockets::{self, MAX_TRANSFERS},
};

/// A gathered write is read until this much is known, which covers a status line.
const ENOUGH: u64 = 16;
const MAX_SEGMENTS: u64 = 4;

/// Reports a write of `len` bytes at the user address `buffer`, if the socket is a probe's.
#[inline(never)]
pub fn from_buffer(socket: u64, buffer: u64, len: u64) {
    let Some(state) = sockets::followed(socket) else {
        return;
    };
    if state.writes >= MAX_TRANSFERS {
        return;
    }
    state.writes += 1;
    let mut write = sockets::record(kind::WRITE, state.probe, state.client != 0);
    write.len = len;
    let Some(mut entry) = RECORDS.reserve::<WriteRecord>(0) else {
        return count_loss();
    };
    // The barrier keeps the bound on the very register that the helper is given.
    let len = core::hint::black_box(len).min(HEAD_BYTES as u64) as u32;
    let record = entry.as_mut_ptr();
    // SAFETY: both writes stay inside the reserved record, and the helper checks its source.
    unsafe {
        if copy_from_user((&raw mut (*record).head).cast(), len, buffer as *const _) == 0 {
            write.copied = len;
        }
        (&raw mut (*record).socket).write(write);
    }
    entry.submit(QUIETLY);
}

/// The same for an array of `iovec`s, of which `read` fetches one.
#[inline(always)]
fn from_segments(socket: u64, count: u64, mut skip: u64, read: impl Fn(u64) -> [u64; 2]) {
    let mut seen = 0u64;
    for index in 0..MAX_SEGMENTS {
        if index >= count || seen >= ENOUGH {
            break;
        }
        let [base, len] = read(index * 16);
        if len > skip {
            from_buffer(socket, base.wrapping_add(skip), len - skip);
            seen = seen.wrapping_add(len - skip);
        }
        skip = 0;
    }
}

#[inline(always)]
pub fn read_user(address: u64) -> [u64; 2] {
    // SAFETY: the helper checks the address.
    unsafe { bpf_probe_read_user(address as *const [u64; 2]) }.unwrap_or_default()
}

#[inline(always)]
pub fn from_user_segments(socket: u64, segments: u64, count: u64) {
    from_segments(socket, count, 0, |offset| {
        read_user(segments.wrapping_add(offset))
    });
}

#[inline(always)]
fn from_message(socket: u64, message: Ptr<false>) {
    if !gate::is_open() || sockets::followed(socket).is_none() {
        return;
    }
    let kind = u32::from(message.read::<u8>(layout!(msg_kind))) & layout!(iter_kind_mask);
    let skip: u64 = message.read(layout!(msg_skip));
    let buffer = message.follow(layout!(msg_buffer));
    if kind == layout!(iter_ubuf) {
        from_buffer(
            socket,
            buffer.address().wrapping_add(skip),
            message.read(layout!(msg_count)),
        );
    } else if kind == layout!(iter_iovec) {
        let count = message.read(layout!(msg_segments));
        from_segments(socket, count, skip, |offset| buffer.read(offset as u32));
    } else {
        // sendfile and splice: the time is known, the bytes are not.
        from_buffer(socket, 0, 0);
    }
}

#[fentry]
pub fn send_function(ctx: FEntryContext) -> i32 {
    from_message(ctx.arg(0), Ptr::new(ctx.arg(1)));
    0
}

#[btf_tracepoint]
pub fn send_tracepoint(ctx: BtfTracePointContext) -> i32 {
    from_message(ctx.arg(0), Ptr::new(ctx.arg(1)));
    0
}
