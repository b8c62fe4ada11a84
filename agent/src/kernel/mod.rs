//! Loads the BPF programs and reads what they write.

mod btf;
mod hook_groups;
mod hooks;
mod layout;
mod link;
mod load;
pub mod memory;
mod pods;
pub mod preflight;
mod rehearsal;
mod skips;
mod symbols;
mod tap;
mod tiers;
mod tracer;

pub use self::{
    hooks::{Hooked, Wanted},
    load::Choice,
    tap::Tap,
    tiers::Tier,
    tracer::{Tracer, clock_ns, now},
};
