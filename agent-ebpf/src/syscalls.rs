//! System calls while a probe is in flight: what a thread sleeps in, and where no better hook has
//! them, the turns of an event loop and the buffers of reads and writes.

use aya_ebpf::{
    helpers::{bpf_get_current_pid_tgid, generated::bpf_task_pt_regs},
    macros::map,
    maps::PerCpuArray,
};

use crate::{
    abi::{ABSENT, call, turn},
    gate,
    hook::{Arguments, tracepoint},
    memory::{Ptr, layout},
    sockets,
    structs::Task,
    transfers::{self, user_pair},
    turns, upstreams,
};

/// (thread, number) of the last call on this CPU, where a thread's registers cannot be had.
#[map]
static LATEST: PerCpuArray<[u32; 2]> = PerCpuArray::with_max_entries(1, 0);

/// Where `struct user_msghdr` keeps its segments and their count.
const MSGHDR_SEGMENTS: u64 = 16;

macro_rules! is_one_of {
    ($number:expr, $list:ident: $($index:literal)+) => {
        $($number == layout!($list[$index]))||+
    };
}

/// One of [`call`], for the thread that is leaving this CPU.
#[inline(always)]
pub fn current_call(task: Task<true>) -> u32 {
    let number = if layout!(regs_call) != ABSENT {
        // SAFETY: the verifier checks that it is a task.
        let registers = unsafe { bpf_task_pt_regs(task.0.address() as *mut _) };
        Ptr::<true>::new(registers as u64).read(layout!(regs_call))
    } else {
        match LATEST.get(0) {
            Some(&[tid, number]) if tid == task.tid() => number,
            _ => return call::OTHER,
        }
    };
    if number == layout!(futex_call) {
        call::FUTEX
    } else if is_one_of!(number, sleep_calls: 0 1) {
        call::SLEEP
    } else if is_one_of!(number, lock_calls: 0 1 2 3) {
        call::FILE_LOCK
    } else {
        call::OTHER
    }
}

/// The socket behind a call's first argument.
#[inline(always)]
fn socket_of(registers: Ptr<false>) -> u64 {
    socket_behind(registers.read(layout!(regs_args[0])))
}

/// For a file that is no socket this is junk, which no table holds.
#[inline(always)]
pub fn socket_behind(descriptor: u32) -> u64 {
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
    let socket: u64 = file
        .follow(layout!(file_private))
        .read(layout!(socket_sock));
    // Small junk could pass for a process's id.
    if socket >> 32 == 0 { 0 } else { socket }
}

/// (buffer, length), or (segments, count) for a vector or message call.
#[inline(always)]
fn data_of(registers: Ptr<false>, is_message: bool) -> [u64; 2] {
    let data: [u64; 2] = [
        registers.read(layout!(regs_args[1])),
        registers.read(layout!(regs_args[2])),
    ];
    if is_message {
        user_pair(data[0].wrapping_add(MSGHDR_SEGMENTS))
    } else {
        data
    }
}

#[inline(always)]
fn note_write(number: u32, registers: Ptr<false>) {
    let socket = socket_of(registers);
    if gate::followed(socket).is_none() {
        if socket != 0 {
            upstreams::ask(socket);
        }
        return;
    }
    let [data, len] = data_of(registers, number == layout!(write_calls[3]));
    if is_one_of!(number, write_calls: 2 3) {
        transfers::write_segments(socket, len, 0, |offset| {
            user_pair(data.wrapping_add(offset))
        });
    } else if len != 0 {
        transfers::write(socket, data, len);
    }
}

/// With no prober's write to look at, the request is taken from the server's first read.
#[inline(always)]
fn note_read(number: u32, registers: Ptr<false>) {
    if let Some(state) = gate::followed(socket_of(registers))
        && state.client == sockets::ANY_CLIENT
        && state.reads == 0
    {
        let data = data_of(registers, number == layout!(read_calls[3]));
        state.buffer = if is_one_of!(number, read_calls: 2 3) {
            user_pair(data[0])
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
        note_write(number, registers);
    } else if layout!(follow_all) != 0 && (is_one_of!(number, read_calls: 0 1 2 3)) {
        note_read(number, registers);
    }
    if layout!(regs_call) == ABSENT
        && let Some(latest) = LATEST.get_ptr_mut(0)
    {
        // SAFETY: this CPU's own slot.
        unsafe { *latest = [bpf_get_current_pid_tgid() as u32, number] };
    }
}

#[tracepoint]
pub fn syscall_turns(ctx: Arguments) -> i32 {
    if gate::is_open() {
        note_call(&ctx, false);
    }
    0
}

/// Takes the place of `syscall_turns` where neither send hook of `transfers` can be had.
#[tracepoint]
pub fn syscall_sends(ctx: Arguments) -> i32 {
    if gate::is_open() {
        note_call(&ctx, true);
    }
    0
}
