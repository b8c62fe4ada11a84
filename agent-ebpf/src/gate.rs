//! Counts the probe sockets being followed. At zero, most hooks return after one load.

static mut OPEN_SOCKETS: u64 = 0;

#[inline(always)]
pub fn is_open() -> bool {
    // SAFETY: an aligned word, which is only ever changed atomically.
    unsafe { (&raw const OPEN_SOCKETS).read_volatile() != 0 }
}

#[inline(always)]
pub fn add(sockets: i64) {
    // SAFETY: as above. Rust's BPF target has no fetch_add, so the instruction is written out.
    unsafe {
        core::arch::asm!(
            "lock *(u64 *)({counter} + 0) += {sockets}",
            counter = in(reg) &raw mut OPEN_SOCKETS,
            sockets = in(reg) sockets,
        );
    }
}
