//! Whose server is at an address. Many pods have the same port, and the others' traffic must not
//! fill the table of connections or thin the sample.

use aya_ebpf::{macros::map, maps::LruHashMap};

use crate::{abi::Server, common::output::now};

/// Until when each server is passed over. The loader sets the size.
#[map]
static SERVERS: LruHashMap<Server, u64> = LruHashMap::with_max_entries(1, 0);

/// Short, as the address may pass to a traced server.
const PASSED_OVER_NS: u64 = 1_000_000_000;
/// A traced thread has answered there, so it is never passed over, even if others share it.
const TRACED: u64 = 0;

#[inline(always)]
fn passed_over_until(server: &Server) -> Option<u64> {
    // SAFETY: the map is preallocated, so the pointer outlives this copy.
    SERVERS.get_ptr(server).map(|until| unsafe { *until })
}

#[inline(always)]
pub fn is_passed_over(server: &Server, at: u64) -> bool {
    passed_over_until(server).is_some_and(|until| at < until)
}

#[inline(never)]
pub fn note_writer(server: &Server, is_traced: bool) {
    if passed_over_until(server) != Some(TRACED) {
        let until = match is_traced {
            true => TRACED,
            false => now().wrapping_add(PASSED_OVER_NS),
        };
        let _ = SERVERS.insert(server, until, 0);
    }
}
