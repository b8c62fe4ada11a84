//! The event stream as bytes, which are JSON Lines.

mod lines;
mod logs;
mod preamble;
mod read;
mod sequence;
mod wrong_file;

pub use self::{
    lines::{MAX_LINE_BYTES, decoded},
    preamble::Preamble,
    read::{Flaws, read, read_header},
    sequence::{Numbering, Sequence, number_of},
};
