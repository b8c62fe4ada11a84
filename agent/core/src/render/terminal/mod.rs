//! Lays the view out as lines. Styles are always written; the output stream strips them as needed.

pub mod brief;
mod command;
pub mod compare;
pub mod details;
pub mod experiment;
pub mod fleet;
pub mod incidents;
pub mod lines;
pub mod live;
pub mod screen;
mod strip;
mod table;
pub mod top;
mod workload;
