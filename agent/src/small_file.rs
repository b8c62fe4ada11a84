//! Reads one of the kernel's small files again, without opening it again.

use std::{fs::File, os::unix::fs::FileExt};

/// The kernel gives all of such a file in one read.
const MAX_BYTES: usize = 2048;

pub fn content(file: &File) -> Option<String> {
    let mut buffer = [0; MAX_BYTES];
    let len = file.read_at(&mut buffer, 0).ok()?;
    Some(String::from_utf8_lossy(&buffer[..len]).into())
}
