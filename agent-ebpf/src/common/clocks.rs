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
    // The vDSO passes a CPU-time clock on to the kernel. On the way there its id is still in
    // place, and an interrupt that was held back during the call comes right after it.
    let [mask, system_call] = [layout!(call_opcode[0]), layout!(call_opcode[1])];
    !is_cpu_clock(registers.read(layout!(regs_args[0])))
        && user::<u32>(next.wrapping_sub(4)) & mask != system_call
}
