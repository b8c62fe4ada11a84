//! The least that our hooks can cost: on each of the busy ones, a program that stores one byte.

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::RawTracePoint;
use throttletrace_tests::clock::sleep_ms;

use crate::stop;

static OBJECT: &[u8] =
    aya::include_bytes_aligned!("../../../agent/src/kernel/throttletrace-untyped.bpf.o");
const PROGRAM: &str = "interrupt_exit";
const RESTING: [&str; 6] = [
    "sched_switch",
    "netif_rx",
    "netif_receive_skb",
    "tcp_sendmsg_locked",
    "tcp_rcv_space_adjust",
    "inet_sock_set_state",
];
const ARMED: [&str; 2] = ["sched_waking", "sys_enter"];

/// The child's side.
pub fn serve(is_armed: bool) -> Result<()> {
    let mut ebpf = Ebpf::load(OBJECT)?;
    let program: &mut RawTracePoint = ebpf.program_mut(PROGRAM).context(PROGRAM)?.try_into()?;
    program.load()?;
    for hook in RESTING.iter().chain(ARMED.iter().filter(|_| is_armed)) {
        // Not every kernel has all of them.
        if let Err(error) = program.attach(hook) {
            eprintln!("{hook}: {error}");
        }
    }
    eprintln!("Tracing");
    while stop::check().is_ok() {
        sleep_ms(100);
    }
    Ok(())
}
