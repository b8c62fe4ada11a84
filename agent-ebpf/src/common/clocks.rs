//! Whether a thread that is interrupted was reading the time, as one that spins until a deadline is.

use super::{
    memory::{layout, user},
    registers::{NO_CALL, own_registers},
    structs::Task,
};

/// The vDSO's code lies in its first two pages. If it has only one, the next holds no code.
const VDSO_BYTES: u64 = 8192;
const CLOCK_PROCESS_CPUTIME_ID: i32 = 2;
const CLOCK_THREAD_CPUTIME_ID: i32 = 3;

/// Negative ids name the clock of some process or thread. A register that holds an address is none.
#[inline(always)]
fn is_cpu_clock(register: u64) -> bool {
    let id = register as i32;
    (id == CLOCK_PROCESS_CPUTIME_ID || id == CLOCK_THREAD_CPUTIME_ID || id < 0)
        && matches!((register >> 32) as u32, 0 | u32::MAX)
}

/// Of the running thread, by the registers with which it came into the kernel.
#[inline(never)]
pub fn is_reading_wall_clock() -> bool {
    let registers = own_registers();
    let number: u32 = registers.read(layout!(regs_number));
    if number == layout!(clock_calls[0]) {
        return !is_cpu_clock(registers.read(layout!(regs_first_as_given)));
    } else if number != NO_CALL {
        return number == layout!(clock_calls[1]);
    }
    let memory = Task::current().0.follow(layout!(task_memory));
    let next: u64 = registers.read(layout!(regs_instruction));
    if next.wrapping_sub(memory.read(layout!(memory_vdso))) >= VDSO_BYTES || next == 0 {
        return false;
    }
    // The vDSO passes a CPU-time clock on to the kernel, with its id in the first register. That is
    // gone after the call, or once a hardened vDSO clears its registers: 0 is CLOCK_REALTIME.
    let last = user::<u32>(next.wrapping_sub(4));
    !is_cpu_clock(registers.read(layout!(regs_args[0])))
        && last & layout!(leaving_opcodes[0]) != layout!(leaving_opcodes[1])
        && last & layout!(leaving_opcodes[2]) != layout!(leaving_opcodes[3])
}
