//! Every sentence of a report, and each form that it takes. Styles are always written; the output
//! stream strips them as needed.

mod advice;
mod compare;
mod html;
mod incidents;
mod live;
mod metrics;
mod patch;
mod screen;
mod strip;
mod table;
mod text;
pub mod top;
mod words;

pub use self::{
    compare::comparison,
    html::html,
    incidents::incident,
    live::{failure, status},
    metrics::Exporter,
    patch::patch,
    screen::{Key, Screen},
    text::text,
    words::{WIDTH, count, duration, percent, wrap},
};
