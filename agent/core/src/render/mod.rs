//! Every sentence of a report, and each form that it takes. Styles are always written; the output
//! stream strips them as needed.

mod advice;
mod answer;
mod brief;
mod changes;
mod command;
mod compare;
mod evidence;
pub mod experiment;
mod html;
mod incidents;
pub mod json;
mod live;
mod metrics;
mod notes;
mod patch;
mod requests;
mod restart;
mod screen;
mod spec_notes;
mod strip;
mod table;
mod text;
pub mod top;
mod words;

pub use self::{
    answer::answer,
    brief::brief,
    changes::{resize_command, sentences},
    compare::comparison,
    evidence::evidence,
    html::html,
    incidents::incident,
    live::{failure, status},
    metrics::Exporter,
    notes::{notes, some_of},
    patch::patch,
    screen::{Key, Screen},
    text::text,
    words::{WIDTH, count, duration, percent, wrap},
};
