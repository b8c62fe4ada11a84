//! The BPF programs of throttletrace. The agent loads only those that suit the kernel.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![allow(unsafe_code, reason = "BPF reaches the kernel through raw pointers")]

#[path = "../../agent/core/src/record/abi.rs"]
mod abi;
mod common;
mod hooks;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

// The verifier rejects this loop, so a program that could panic never loads.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
