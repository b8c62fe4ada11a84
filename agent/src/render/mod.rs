//! Turns reports into text. Styles are always written; the output stream strips them as needed.

mod advice;
#[cfg(target_os = "linux")]
pub mod board;
mod compare;
mod html;
mod incidents;
mod live;
#[cfg(target_os = "linux")]
mod metrics;
mod patch;
#[cfg(target_os = "linux")]
mod screen;
mod strip;
mod table;
mod text;
mod words;

pub use self::{
    compare::comparison,
    html::html,
    incidents::incidents,
    live::{failure, status},
    patch::patch,
    text::text,
    words::{WIDTH, count, duration, percent, printable, shell_word, wrap},
};
#[cfg(target_os = "linux")]
pub use self::{metrics::Exporter, screen::Screen};
