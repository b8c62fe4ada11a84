//! The event stream as a file of JSON Lines.

mod read;
#[cfg(target_os = "linux")]
mod write;

pub use self::read::{Flaws, read};
#[cfg(target_os = "linux")]
pub use self::write::Writer;
