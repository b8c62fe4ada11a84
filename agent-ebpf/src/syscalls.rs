//! System calls of note while a probe is in flight: turns of an event loop, and writes on kernels
//! that offer no better hook for them.

use aya_ebpf::{
    macros::{btf_tracepoint, map},
    maps::PerCpuArray,
    programs::BtfTracePointContext,
};

use crate::{
    abi::{kind, turn},
    gate,
    memory::{Ptr, layout},
    output::{now, send_sched},
    scheduler, sends, sockets,
    structs::Task,
};

/// (thread, time) of the last turn reported on this CPU.
#[map]
static LAST_TURN: PerCpuArray<[u64; 2]> = PerCpuArray::with_max_entries(1, 0);

/// A spinning loop is reported no more often than this.
const TURN_GAP_NS: u64 = 1_000_000;
/// Where `struct user_msghdr` keeps its segments and their count.
const MSGHDR_SEGMENTS: u64 = 16;

macro_rules! is_one_of {
    ($call:expr, $list:ident: $($index:literal)+) => {
        $($call == layout!($list[$index]))||+
    };
}

#[inline(always)]
fn stream_turn(call: u32) {
    let how = if is_one_of!(call, epoll_calls: 0 1 2 3) {
        turn::EPOLL
    } else if is_one_of!(call, poll_calls: 0 1 2 3) {
        turn::POLL
    } else {
        return;
    };
    let task = Task::current();
    let Some(last) = LAST_TURN.get_ptr_mut(0) else {
        return;
    };
    // SAFETY: this CPU's own slot.
    let last = unsafe { &mut *last };
    let (tid, now) = (u64::from(task.tid()), now());
    if (last[0] != tid || now.wrapping_sub(last[1]) > TURN_GAP_NS) && task.group().is_traced() {
        *last = [tid, now];
        send_sched(&scheduler::record(kind::LOOP_TURN, task, how));
    }
}

/// The socket behind a descriptor. For any other file this is junk, which no table holds.
#[inline(always)]
fn socket_of(descriptor: u32) -> u64 {
    let table = Task::current()
        .0
        .follow(layout!(task_files))
        .follow(layout!(files_table));
    if descriptor >= table.read(layout!(table_size)) {
        return 0;
    }
    let file = table
        .follow(layout!(table_files))
        .follow(descriptor.wrapping_mul(8));
    file.follow(layout!(file_private))
        .read(layout!(socket_sock))
}

#[inline(always)]
fn stream_write(call: u32, registers: Ptr<false>) {
    let plain = is_one_of!(call, write_calls: 0 1);
    if !plain && call != layout!(writev_call) && call != layout!(sendmsg_call) {
        return;
    }
    let socket = socket_of(registers.read(layout!(regs_args[0])));
    if sockets::followed(socket).is_none() {
        return;
    }
    let mut data: [u64; 2] = [
        registers.read(layout!(regs_args[1])),
        registers.read(layout!(regs_args[2])),
    ];
    if plain {
        if data[1] != 0 {
            sends::from_buffer(socket, data[0], data[1]);
        }
        return;
    }
    if call == layout!(sendmsg_call) {
        data = sends::read_user(data[0].wrapping_add(MSGHDR_SEGMENTS));
    }
    sends::from_user_segments(socket, data[0], data[1]);
}

#[btf_tracepoint]
pub fn syscall_turns(ctx: BtfTracePointContext) -> i32 {
    if gate::is_open() {
        stream_turn(ctx.arg(1));
    }
    0
}

/// Takes the place of `syscall_turns` where neither hook of `sends` can be had.
#[btf_tracepoint]
pub fn syscall_sends(ctx: BtfTracePointContext) -> i32 {
    if gate::is_open() {
        stream_turn(ctx.arg(1));
        stream_write(ctx.arg(1), Ptr::new(ctx.arg(0)));
    }
    0
}
