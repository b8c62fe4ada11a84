//! Loads the BPF programs and reads what they write.

pub mod abi;
mod btf;
mod hooks;
mod layout;
pub mod preflight;
pub mod record;
mod tracer;

pub use self::{
    hooks::{Choice, Hooked},
    tracer::{Tracer, now},
};
