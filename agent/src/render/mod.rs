//! Turns reports into text. Styles are always written; the output stream strips them as needed.

mod live;
mod table;
mod text;
mod words;

pub use self::{
    live::{failure, status},
    text::text,
    words::{WIDTH, count, duration, percent, printable, wrap},
};
