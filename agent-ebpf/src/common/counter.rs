//! A count that all CPUs share.

use core::cell::UnsafeCell;

pub struct Counter(UnsafeCell<u64>);

// SAFETY: an aligned word, which is only ever changed atomically.
unsafe impl Sync for Counter {}

impl Counter {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(0))
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: as above.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn add(&self, change: i64) {
        // SAFETY: as above. Rust's BPF target has no fetch_add, so the instruction is written out.
        unsafe {
            core::arch::asm!(
                "lock *(u64 *)({count} + 0) += {change}",
                count = in(reg) self.0.get(),
                change = in(reg) change,
            );
        }
    }
}
