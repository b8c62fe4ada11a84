//! Gives back the memory that only the start, or a flood, needed.

#![allow(unsafe_code, reason = "C functions with no wrapper")]

/// Has large buffers unmapped when they are freed. By itself glibc raises both thresholds as it
/// goes, and [`release_heap`] cannot reach the end of a second thread's arena.
pub fn keep_little() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks what it touches.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// glibc would keep what was freed for good.
pub fn release_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks what it touches.
    unsafe {
        libc::malloc_trim(0);
    }
}
