//! The pure half of throttletrace: from the kernel's records to the words of a report.
//!
//! It has no clock, file system, kernel or network. It is no interface either: only the
//! `throttletrace` program uses it, and any release may change any of it.
//!
//! Data flows one way: [`record`], [`reduce`], [`event`] (which [`capture`] reads back from a
//! file), [`analysis`], [`report`], [`render`].

pub mod analysis;
pub mod backlog;
pub mod capture;
pub mod escape;
pub mod event;
pub mod family;
pub mod go;
mod prober;
pub mod record;
pub mod reduce;
pub mod removed;
pub mod render;
pub mod report;
pub mod spans;
#[cfg(test)]
mod testing;
pub mod thresholds;
pub mod units;
