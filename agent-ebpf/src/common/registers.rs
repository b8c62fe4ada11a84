//! The running task's system call, by the registers with which it came into the kernel.

use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs};

use super::{
    hook::Arguments,
    memory::{Ptr, layout, user},
    structs::Task,
};

/// In place of a call's number, for a thread that an exception or interrupt brought into the kernel.
pub const NO_CALL: u32 = u32::MAX;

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
pub fn find_registers(ctx: &Arguments) {
    // SAFETY: an aligned word, to which every writer gives the same value.
    unsafe {
        if layout!(has_task_regs) == 0 && (&raw const REGISTERS_AT).read_volatile() == 0 {
            let registers = Ptr::<true>::new(ctx.arg(0)).untyped().address();
            let stack: u64 = Task::current().0.read(layout!(task_stack));
            (&raw mut REGISTERS_AT).write_volatile(registers.wrapping_sub(stack));
        }
    }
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
