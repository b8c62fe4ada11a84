//! Captures as files: writing one, and finding the recorder's in a folder.

pub mod by_node;
mod incidents;
pub mod spool;
mod write;

pub use self::{
    incidents::{Listing, Saved},
    write::Writer,
};
