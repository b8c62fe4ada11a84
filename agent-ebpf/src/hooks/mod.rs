//! The programs, one file for each family of hooks.

mod control;
mod goroutines;
mod interrupts;
mod lookups;
mod packets;
mod processes;
mod refills;
mod requests;
mod scheduler;
mod sleeps;
mod sockets;
mod syscalls;
mod transfers;
mod transitions;
mod upstreams;
mod verify;
mod windows;
