//! Loads the BPF programs and reads what they write.

pub mod abi;
mod btf;
mod hooks;
mod layout;
mod load;
pub mod memory;
mod needs;
pub mod preflight;
pub mod record;
mod skips;
mod symbols;
mod tracer;

pub use self::{
    hooks::{Hooked, Wanted},
    load::Choice,
    tracer::{Tracer, clock_ns, now},
};
