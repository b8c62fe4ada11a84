//! The sockets and processes being followed. While there are none, most hooks return at once.

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::bpf_get_smp_processor_id,
    macros::map,
    maps::{HashMap, PerCpuArray},
};

use super::{
    counter::Counter,
    output::{QUIETLY, RECORDS, count_loss, now},
    pods,
};
use crate::abi::{Followed, FollowedRecord, MAX_FOLLOWED, kind, tcp};

/// Makes a key that is neither a process id nor a kernel address.
pub const AFTERMATH: u64 = 1 << 62;
/// As [`Followed::client`]: the connection is known only from the server's end.
pub const ANY_CLIENT: u64 = 1;

/// Keyed by a process's id or a socket's address, which never collide. A socket's ports would
/// not do: they are unset both at connect and after a reset.
#[map]
static FOLLOWED: HashMap<u64, Followed> = HashMap::with_max_entries(MAX_FOLLOWED, 0);

#[map]
static IDS_GIVEN: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

static COUNT: Counter = Counter::new();

#[inline(always)]
pub fn is_open() -> bool {
    COUNT.get() != 0
}

/// Whether what is left of the table must be kept for what is known to be traced.
#[inline(always)]
pub fn is_crowded() -> bool {
    COUNT.get() >= u64::from(MAX_FOLLOWED) / 4
}

/// A state with an id that no other has had.
#[inline(always)]
pub fn fresh(client: u64, pod: u32) -> Followed {
    // SAFETY: this CPU's own slot, and a helper that takes no arguments.
    let id = IDS_GIVEN.get_ptr_mut(0).map_or(0, |given| unsafe {
        *given = (*given).wrapping_add(1);
        *given << 16 | u64::from(bpf_get_smp_processor_id())
    });
    Followed {
        id,
        since: now(),
        client,
        buffer: [0; 2],
        reads: 0,
        writes: 0,
        pod,
        state: tcp::SYN_SENT,
        packets: 0,
        _pad: 0,
    }
}

#[inline(always)]
pub fn followed(key: u64) -> Option<&'static mut Followed> {
    // SAFETY: the map is preallocated, and a race on the two counters only moves their bound.
    FOLLOWED
        .get_ptr_mut(key)
        .map(|state| unsafe { &mut *state })
}

#[inline(always)]
pub fn follow(key: u64, state: &Followed) -> bool {
    let added = FOLLOWED.insert(key, state, BPF_NOEXIST.into()).is_ok();
    if added {
        COUNT.add(1);
        pods::hold(state.pod, 1);
    } else {
        count_loss();
    }
    added
}

#[inline(always)]
pub fn forget(key: u64) {
    // Only one caller can succeed, so the counts stay true.
    if let Some(pod) = followed(key).map(|state| state.pod)
        && FOLLOWED.remove(key).is_ok()
    {
        COUNT.add(-1);
        pods::hold(pod, -1);
    }
}

/// A socket's address is used again, so the id tells whether it is still the same one.
#[inline(always)]
pub fn forget_if_still(key: u64, id: u64) {
    if followed(key).is_some_and(|state| state.id == id) {
        forget(key);
    }
}

#[inline(always)]
pub fn describe(key: u64) {
    let Some(state) = followed(key) else { return };
    let record = FollowedRecord {
        kind: kind::FOLLOWED,
        _pad: 0,
        key,
        id: state.id,
        since: state.since,
    };
    // No loss if it does not fit, as the next sweep asks again.
    let _ = RECORDS.output::<FollowedRecord>(&record, QUIETLY);
}
