//! The turns of an event loop, while a probe is in flight.

use aya_ebpf::{
    macros::{fentry, map},
    maps::PerCpuArray,
    programs::FEntryContext,
};

use crate::{
    abi::{SchedRecord, kind, turn},
    gate,
    output::send_sched,
    scheduler,
    structs::with_current,
};

#[repr(C)]
struct Turn {
    tid: u32,
    how: u32,
    at: u64,
}

/// The last that was sent from this CPU.
#[map]
static TURNED: PerCpuArray<Turn> = PerCpuArray::with_max_entries(1, 0);

/// A spinning loop is reported no more often than this.
const GAP_NS: u64 = 1_000_000;

/// `how` is one of [`turn`].
#[inline(never)]
pub fn stream(how: u32) {
    with_current!(|task| {
        if task.group().is_traced() {
            send_if_news(&scheduler::record(kind::LOOP_TURN, task, how));
        }
    });
}

#[inline(always)]
fn send_if_news(record: &SchedRecord) {
    // SAFETY: this CPU's own slot.
    let Some(last) = TURNED.get_ptr_mut(0).map(|last| unsafe { &mut *last }) else {
        return;
    };
    let (tid, how, at) = (record.tid, record.detail, record.at);
    if (last.tid, last.how) != (tid, how) || at.wrapping_sub(last.at) > GAP_NS {
        *last = Turn { tid, how, at };
        send_sched(record);
    }
}

/// These spare every other system call the `sys_enter` hook. Each function needs its own program.
macro_rules! on_entry {
    ($($how:ident: $($program:ident)+;)+) => {$($(
        #[fentry]
        pub fn $program(_: FEntryContext) -> i32 {
            if gate::is_open() {
                stream(turn::$how);
            }
            0
        }
    )+)+};
}

on_entry! {
    EPOLL: on_epoll_wait on_epoll_pwait on_epoll_pwait2 on_io_uring;
    POLL: on_poll on_ppoll on_select on_pselect6;
    ACCEPT: on_accept on_accept4;
}
