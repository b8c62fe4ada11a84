//! Each form that a report takes. `view` decides what it says, and `terminal`, `html` and `json`
//! lay that out.

mod html;
pub mod json;
mod metrics;
mod patch;
mod terminal;
mod view;
mod warning;
mod words;

pub use self::{
    html::html,
    metrics::Exporter,
    patch::{patch, to_try},
    terminal::{
        brief::brief,
        compare::comparison,
        details::text,
        experiment,
        fleet::fleet,
        incidents::incident,
        lines::{WIDTH, wrap},
        live::{failure, status},
        screen::{Key, Screen},
        top,
    },
    view::{answer::answer, changes::sentences, notes::notes, verdict::evidence},
    warning::Warning,
    words::{count, duration, percent, some_of},
};
