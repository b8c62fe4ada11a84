//! System calls while a probe is in flight: what a thread sleeps in, the turns of an event loop,
//! and the buffers of reads and writes where no better hook has them.

use aya_ebpf::{macros::map, maps::PerCpuArray};

use crate::{
    abi::{SchedRecord, call, kind, turn},
    gate,
    hook::{Arguments, tracepoint},
    memory::{Ptr, layout},
    output::send_sched,
    scheduler, sockets,
    structs::{Task, with_current},
    transfers::{self, user_pair},
    upstreams,
};

/// The last of each on this CPU.
#[repr(C)]
struct Latest {
    caller: u32,
    call: u32,
    turner: u32,
    turn: u32,
    turned_at: u64,
}

#[map]
static LATEST: PerCpuArray<Latest> = PerCpuArray::with_max_entries(1, 0);

/// A spinning loop is reported no more often than this.
const TURN_GAP_NS: u64 = 1_000_000;
/// Where `struct user_msghdr` keeps its segments and their count.
const MSGHDR_SEGMENTS: u64 = 16;

macro_rules! is_one_of {
    ($number:expr, $list:ident: $($index:literal)+) => {
        $($number == layout!($list[$index]))||+
    };
}

#[inline(always)]
fn latest() -> Option<&'static mut Latest> {
    // SAFETY: this CPU's own slot.
    LATEST.get_ptr_mut(0).map(|latest| unsafe { &mut *latest })
}

/// One of [`call`], for the thread that is leaving this CPU.
#[inline(always)]
pub fn current_call(tid: u32) -> u32 {
    latest()
        .filter(|latest| latest.caller == tid)
        .map_or(call::OTHER, |latest| latest.call)
}

#[inline(never)]
pub fn stream_turn(how: u32) {
    with_current!(|task| {
        if task.group().is_traced() {
            send_turn(&scheduler::record(kind::LOOP_TURN, task, how));
        }
    });
}

#[inline(always)]
fn send_turn(turn: &SchedRecord) {
    let Some(latest) = latest() else { return };
    if (latest.turner, latest.turn) != (turn.tid, turn.detail)
        || turn.at.wrapping_sub(latest.turned_at) > TURN_GAP_NS
    {
        (latest.turner, latest.turn, latest.turned_at) = (turn.tid, turn.detail, turn.at);
        send_sched(turn);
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
    let mut class = call::OTHER;
    if number == layout!(futex_call) {
        class = call::FUTEX;
    } else if is_one_of!(number, epoll_calls: 0 1 2 3) {
        stream_turn(turn::EPOLL);
    } else if is_one_of!(number, poll_calls: 0 1 2 3) {
        stream_turn(turn::POLL);
    } else if is_one_of!(number, accept_calls: 0 1) {
        stream_turn(turn::ACCEPT);
    } else if is_one_of!(number, sleep_calls: 0 1) {
        class = call::SLEEP;
    } else if is_one_of!(number, lock_calls: 0 1 2 3) {
        class = call::FILE_LOCK;
    } else if with_writes && (is_one_of!(number, write_calls: 0 1 2 3)) {
        note_write(number, registers);
    } else if layout!(follow_all) != 0 && (is_one_of!(number, read_calls: 0 1 2 3)) {
        note_read(number, registers);
    }
    if let Some(latest) = latest() {
        (latest.caller, latest.call) =
            (aya_ebpf::helpers::bpf_get_current_pid_tgid() as u32, class);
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
