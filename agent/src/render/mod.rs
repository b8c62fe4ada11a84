//! Turns reports into text. Styles are always written; the output stream strips them as needed.

mod advice;
mod compare;
mod html;
mod live;
mod patch;
mod strip;
mod table;
mod text;
mod words;

pub use self::{
    compare::comparison,
    html::html,
    live::{failure, status},
    patch::patch,
    text::text,
    words::{WIDTH, count, duration, percent, printable, shell_word, wrap},
};
