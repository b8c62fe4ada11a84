//! System calls while a probe is in flight: the turns of an event loop and, where no better hook
//! has them, the buffers of reads and writes.

use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs};

use crate::{
    abi::turn,
    files::File,
    gate,
    hook::{Arguments, tracepoint},
    memory::{Ptr, layout, user},
    sockets,
    structs::Task,
    transfers::{self},
    turns, upstreams,
};

/// How far into its kernel stack every task keeps its registers. Where no helper finds them, the
/// first system call shows it.
static mut REGISTERS_AT: u64 = 0;

/// Where `struct user_msghdr` keeps its segments and their count.
const MSGHDR_SEGMENTS: u64 = 16;

macro_rules! is_one_of {
    ($number:expr, $list:ident: $($index:literal)+) => {
        $($number == layout!($list[$index]))||+
    };
}

pub(crate) use is_one_of;

/// Only where [`crate::abi::Layout::has_task_regs`].
#[inline(always)]
fn typed_registers() -> Ptr<true> {
    // SAFETY: the verifier checks that it is a task.
    Ptr::new(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as u64)
}

/// The number and the first argument of the running task's system call.
#[inline(always)]
pub fn own_call() -> (u32, u64) {
    #[inline(always)]
    fn read<const TYPED: bool>(registers: Ptr<TYPED>) -> (u32, u64) {
        (
            registers.read(layout!(regs_number)),
            registers.read(layout!(regs_args[0])),
        )
    }
    if layout!(has_task_regs) != 0 {
        read(typed_registers())
    } else {
        read(own_registers())
    }
}

/// The registers with which the running task last came into the kernel.
#[inline(always)]
pub fn own_registers() -> Ptr<false> {
    if layout!(has_task_regs) != 0 {
        return typed_registers().untyped();
    }
    let stack: u64 = Task::current().0.read(layout!(task_stack));
    // SAFETY: an aligned word.
    Ptr::new(stack.wrapping_add(unsafe { (&raw const REGISTERS_AT).read_volatile() }))
}

#[inline(always)]
fn find_registers(ctx: &Arguments) {
    // SAFETY: an aligned word, to which every writer gives the same value.
    unsafe {
        if layout!(has_task_regs) == 0 && (&raw const REGISTERS_AT).read_volatile() == 0 {
            let registers = Ptr::<true>::new(ctx.arg(0)).untyped().address();
            let stack: u64 = Task::current().0.read(layout!(task_stack));
            (&raw mut REGISTERS_AT).write_volatile(registers.wrapping_sub(stack));
        }
    }
}

/// The file behind a call's first argument.
#[inline(always)]
fn file_of(registers: Ptr<false>) -> File {
    File::behind(registers.read(layout!(regs_args[0])))
}

/// (buffer, length), or (segments, count) for a vector or message call.
#[inline(always)]
pub fn data_of(registers: Ptr<false>, is_message: bool) -> [u64; 2] {
    let data: [u64; 2] = [
        registers.read(layout!(regs_args[1])),
        registers.read(layout!(regs_args[2])),
    ];
    if is_message {
        user::<[u64; 2]>(data[0].wrapping_add(MSGHDR_SEGMENTS))
    } else {
        data
    }
}

#[inline(always)]
fn note_write(number: u32, registers: Ptr<false>) {
    let file = file_of(registers);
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

/// With no prober's write to look at, the request is taken from the server's first read.
#[inline(always)]
fn note_read(number: u32, registers: Ptr<false>) {
    if let Some(state) = gate::followed(file_of(registers).socket_address())
        && state.client == sockets::ANY_CLIENT
        && state.reads == 0
    {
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
        note_write(number, registers);
    } else if layout!(follow_all) != 0 && (is_one_of!(number, read_calls: 0 1 2 3)) {
        note_read(number, registers);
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
