//! The event stream as bytes, which are JSON Lines.

mod flaws;
mod lines;
mod logs;
mod parser;
mod preamble;
mod read;
mod record;
mod sequence;
mod upgrade;
mod wrong_file;

pub use self::{
    flaws::Flaws,
    lines::{Line, MAX_LINE_BYTES, decoded},
    parser::{BadHeader, Parsed, Parser},
    preamble::Preamble,
    read::{read, read_header},
    sequence::{Numbering, number_of},
};

/// In one report.
pub const MAX_CAPTURES: usize = 256;
