//! The event stream as a file of JSON Lines.

mod incidents;
mod lines;
mod read;
mod records;
mod write;

pub use self::incidents::{Listing, Saved};
pub use self::lines::MAX_LINE_BYTES;
pub use self::read::{Flaws, read};
pub use self::write::Writer;
