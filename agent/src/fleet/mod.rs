//! The plugin's `top` and `incidents`: which pods were meant, and what each node's recorder says.

mod inventory;
mod recorders;
mod wanted;

pub use self::{recorders::Recorder, wanted::Wanted};
