//! What the programs share: the kernel's structs, the tables and the ring buffer.

pub mod clocks;
pub mod context;
pub mod counter;
pub mod files;
pub mod gate;
pub mod hook;
pub mod memory;
pub mod namespaces;
pub mod output;
pub mod pods;
pub mod ports;
pub mod registers;
pub mod scopes;
pub mod sock;
pub mod steal;
pub mod steps;
pub mod structs;
pub mod turns;
