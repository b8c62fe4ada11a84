//! The event stream as a file of JSON Lines.

mod incidents;
mod read;
mod write;

pub use self::incidents::{Listing, Saved};
pub use self::read::{Flaws, MAX_LINE_BYTES, read};
pub use self::write::Writer;
