//! Reads the event stream back from its bytes, which are JSON Lines.

mod lines;
mod preamble;
mod read;

pub use self::{
    lines::MAX_LINE_BYTES,
    preamble::Preamble,
    read::{Flaws, read},
};
