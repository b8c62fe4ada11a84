//! System calls while a probe is in flight: the turns of an event loop and, where no better hook
//! has them, the buffers of reads and writes.

use super::{transfers, upstreams};
use crate::{
    abi::{pod, turn},
    common::{
        files::File,
        gate,
        hook::{Arguments, tracepoint},
        memory::{Ptr, layout, user},
        pods,
        registers::{data_of, find_registers, is_one_of},
        structs::with_current,
        turns,
    },
};

/// The file behind a call's first argument.
#[inline(always)]
fn file_of(ctx: &Arguments) -> File {
    let descriptor = Ptr::<true>::new(ctx.arg(0)).read(layout!(regs_args[0]));
    with_current!(|task| File::of(task, descriptor))
}

#[inline(always)]
fn note_write(ctx: &Arguments, number: u32, registers: Ptr<false>) {
    let file = file_of(ctx);
    let socket = file.socket_address();
    if gate::followed(socket).is_none() {
        if socket != 0
            && let Some(sock) = file.socket()
            && sock.is_tcp()
        {
            upstreams::at_write(sock);
        }
        return;
    }
    let [data, len] = data_of(registers, number == layout!(write_calls[3]));
    if is_one_of!(number, write_calls: 2 3) {
        transfers::write_segments(socket, len, 0, |offset| {
            user::<[u64; 2]>(data.wrapping_add(offset))
        });
    } else if len != 0 {
        transfers::write(socket, data, len);
    }
}

/// For a read, or a `getsockopt`.
#[inline(always)]
fn note_read(ctx: &Arguments, number: u32, registers: Ptr<false>) {
    let is_probed = pods::probed_now() != pod::NOT_TRACED;
    if !is_probed && layout!(follow_all) == 0 {
        return;
    }
    let socket = file_of(ctx).socket_address();
    let Some(state) = (socket != 0).then(|| gate::followed(socket)).flatten() else {
        return;
    };
    if state.reads != 0 || number == layout!(getsockopt_call) {
        // Either can show that the prober has gone, and no other hook sees it.
        if state.client != 0 {
            turns::stream(turn::LOOK);
        }
    } else if state.client == gate::ANY_CLIENT {
        // With no prober's write to look at, the request is taken from the server's first read.
        let data = data_of(registers, number == layout!(read_calls[3]));
        state.buffer = if is_one_of!(number, read_calls: 2 3) {
            user::<[u64; 2]>(data[0])
        } else {
            data
        };
    }
}

#[inline(always)]
fn note_call(ctx: &Arguments, with_writes: bool) {
    let (registers, number): (Ptr<false>, u32) = (Ptr::new(ctx.arg(0)), ctx.arg(1));
    if is_one_of!(number, epoll_calls: 0 1 2 3) {
        turns::stream(turn::EPOLL);
    } else if is_one_of!(number, poll_calls: 0 1 2 3) {
        turns::stream(turn::POLL);
    } else if is_one_of!(number, accept_calls: 0 1) {
        turns::stream(turn::ACCEPT);
    } else if with_writes && (is_one_of!(number, write_calls: 0 1 2 3)) {
        note_write(ctx, number, registers);
    } else if number == layout!(getsockopt_call) || is_one_of!(number, read_calls: 0 1 2 3) {
        note_read(ctx, number, registers);
    }
}

#[tracepoint]
pub fn syscall_turns(ctx: Arguments) -> i32 {
    find_registers(&ctx);
    if gate::is_open() {
        note_call(&ctx, false);
    }
    0
}

/// Takes the place of `syscall_turns` where neither send hook of `transfers` can be had.
#[tracepoint]
pub fn syscall_sends(ctx: Arguments) -> i32 {
    find_registers(&ctx);
    if gate::is_open() {
        note_call(&ctx, true);
    }
    0
}
