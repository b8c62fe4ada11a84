//! Each pod's gate and budget, so that one pod's flood costs no other its records.

use aya_ebpf::{macros::map, maps::LruHashMap};

use super::{
    counter::Counter,
    output::{RECORDS, flags_at, quarters_of_the_ring, waiting},
    scopes,
    structs::{Group, with_current},
};
use crate::abi::{MAX_DESTINATIONS, MAX_PODS, Server, pod};

/// With so much of the ring filled, only pods that have had no more than their share may send.
const CROWDED_QUARTERS: u64 = 2;
/// The last quarter is kept for windows and sockets, which matter more than switches.
const FULL_QUARTERS: u64 = 3;
/// Records that a pod may send each time that the ring is crowded: about 256 KiB.
const SHARE: u64 = 4096;

#[repr(C)]
struct Pod {
    /// The sockets and processes that are followed for it.
    open: Counter,
    lost: Counter,
    /// Sent since the ring was last seen with room. A race on it only moves the bound.
    in_a_crowd: u64,
    is_muted: u64,
}

// SAFETY: every field is an integer.
static mut PODS: [Pod; MAX_PODS as usize] = unsafe { core::mem::zeroed() };

/// The pod's cgroup, as the agent found it for an earlier probe.
#[map]
static DESTINATIONS: LruHashMap<Server, u64> = LruHashMap::with_max_entries(MAX_DESTINATIONS, 0);

#[inline(always)]
fn of(number: u32) -> &'static mut Pod {
    // The barrier keeps the bound on the very register that is used.
    let index = core::hint::black_box(number as usize) % MAX_PODS as usize;
    // SAFETY: the index is within the array, and each field is a word that stands by itself.
    unsafe { &mut *(&raw mut PODS).cast::<Pod>().add(index) }
}

#[inline(always)]
pub fn hold(number: u32, change: i64) {
    of(number).open.add(change);
}

#[inline(always)]
pub fn mute(number: u32, is_muted: u64) {
    of(number).is_muted = is_muted;
}

#[inline(always)]
pub fn losses(number: u32) -> u64 {
    of(number).lost.get()
}

#[inline(always)]
pub fn teach(destination: &Server, home: u64) {
    let _ = DESTINATIONS.insert(destination, home, 0);
}

/// The cgroup and the number of the pod that a probe is going to.
#[inline(always)]
pub fn at(destination: &Server) -> (u64, u32) {
    // SAFETY: the map is preallocated, so the pointer outlives this copy.
    let home = DESTINATIONS
        .get_ptr(destination)
        .map(|home| unsafe { *home });
    match home.map(|home| (home, scopes::pod_of(home))) {
        Some((pod::FOREIGN_HOME, _)) => (pod::FOREIGN_HOME, pod::NOT_TRACED),
        // A pod that has gone may have left its address to another.
        None | Some((_, pod::NOT_TRACED)) => (pod::UNKNOWN_HOME, pod::ANY),
        Some(known) => known,
    }
}

impl<const TYPED: bool> Group<TYPED> {
    /// Its pod, if a probe of that is in flight; otherwise [`pod::NOT_TRACED`].
    #[inline(always)]
    pub fn probed_pod(self) -> u32 {
        let number = self.pod();
        if number != pod::NOT_TRACED && of(number).open.get() | of(pod::ANY).open.get() != 0 {
            number
        } else {
            pod::NOT_TRACED
        }
    }
}

/// [`Group::probed_pod`] of the running task.
#[inline(always)]
pub fn probed_now() -> u32 {
    with_current!(|task| task.group().probed_pod())
}

/// The flags to send one of a pod's records with, if its budget allows that.
#[inline(always)]
pub fn admit(number: u32) -> Option<u64> {
    let pod = of(number);
    if pod.is_muted == 0 {
        let waiting = waiting();
        let is_crowded = waiting > quarters_of_the_ring(CROWDED_QUARTERS);
        pod.in_a_crowd = (pod.in_a_crowd + 1) * u64::from(is_crowded);
        if pod.in_a_crowd <= SHARE && waiting <= quarters_of_the_ring(FULL_QUARTERS) {
            return Some(flags_at(waiting));
        }
    }
    count_loss(number);
    None
}

#[inline(always)]
pub fn count_loss(number: u32) {
    of(number).lost.add(1);
    of(pod::NOT_TRACED).lost.add(1);
}

#[inline(always)]
pub fn send<T>(number: u32, record: &T) {
    if admit(number).is_some_and(|flags| RECORDS.output::<T>(record, flags).is_err()) {
        count_loss(number);
    }
}
