//! The least that our hooks can cost: on each of the busy ones, a program that stores one byte.

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::RawTracePoint;
use throttletrace_tests::clock::sleep_ms;

use crate::stop;

static OBJECT: &[u8] =
    aya::include_bytes_aligned!("../../../agent/src/kernel/throttletrace-untyped.bpf.o");
const PROGRAM: &str = "interrupt_exit";
const HOOKS: [&str; 9] = [
    "sched_switch",
    "sched_waking",
    "softirq_entry",
    "softirq_exit",
    "netif_rx",
    "tcp_probe",
    "tcp_rcv_space_adjust",
    "inet_sock_set_state",
    "sys_enter",
];

/// The child's side. `with_calls` is for the last hook.
pub fn serve(with_calls: bool) -> Result<()> {
    let mut ebpf = Ebpf::load(OBJECT)?;
    let program: &mut RawTracePoint = ebpf.program_mut(PROGRAM).context(PROGRAM)?.try_into()?;
    program.load()?;
    for hook in &HOOKS[..HOOKS.len() - usize::from(!with_calls)] {
        program.attach(hook)?;
    }
    eprintln!("Tracing");
    while stop::check().is_ok() {
        sleep_ms(100);
    }
    Ok(())
}
