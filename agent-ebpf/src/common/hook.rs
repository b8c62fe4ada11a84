//! The kinds of program, and how each gets at its arguments.

use aya_ebpf::EbpfContext;
#[cfg(not(feature = "untyped"))]
pub use aya_ebpf::{
    macros::btf_tracepoint as tracepoint, programs::BtfTracePointContext as Arguments,
};
#[cfg(feature = "untyped")]
pub use aya_ebpf::{
    macros::raw_tracepoint as tracepoint, programs::RawTracePointContext as Arguments,
};

use super::memory::{Ptr, layout};

/// A kprobe's `pt_regs`. aya's accessors would tie the object to one architecture.
#[derive(Clone, Copy)]
pub struct Registers(Ptr<false>);

impl Registers {
    #[inline(always)]
    pub fn of(ctx: &impl EbpfContext) -> Self {
        Self(Ptr::new(ctx.as_ptr() as u64))
    }

    /// Functions and system calls take their first arguments in the same registers.
    #[inline(always)]
    pub fn arguments(self) -> [u64; 2] {
        [
            self.0.read(layout!(regs_args[0])),
            self.0.read(layout!(regs_args[1])),
        ]
    }
}
