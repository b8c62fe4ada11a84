//! Which cgroups are traced, and which pod each belongs to.

use aya_ebpf::{macros::map, maps::HashMap};

use super::structs::{Group, MAX_DEPTH};
use crate::abi::{MAX_PODS, MAX_SCOPES, pod};

/// The cgroups that are traced and the pods among them, each with the [`pod`] of all below it.
#[map]
static SCOPES: HashMap<u64, u32> = HashMap::with_max_entries(MAX_SCOPES + MAX_PODS, 0);

const SLOTS: usize = 4096;

/// Recent answers: the low half of a cgroup's id, 16 bits of [`EDITION`], and its entry. A cgroup
/// never changes its parent and its id is not used again, so only a new name makes one stale.
static mut ANSWERS: [u64; SLOTS] = [0; SLOTS];
/// 0 until the agent has named every scope.
static mut EDITION: u64 = 0;

#[inline(always)]
fn edition() -> u64 {
    // SAFETY: an aligned word.
    unsafe { (&raw const EDITION).read_volatile() }
}

/// Forgets the answers so far, and allows new ones to be kept.
#[inline(always)]
pub fn revise() {
    // SAFETY: an aligned word, which only the agent's one thread writes.
    unsafe { (&raw mut EDITION).write_volatile(edition() + 1) };
}

#[inline(always)]
fn entry(cgroup: u64) -> u32 {
    // SAFETY: the map is preallocated, so the pointer outlives this copy.
    SCOPES.get_ptr(cgroup).map_or(0, |entry| unsafe { *entry })
}

#[inline(always)]
pub fn pod_of(home: u64) -> u32 {
    entry(home) % MAX_PODS
}

#[inline(always)]
pub fn name(home: u64, number: u32) {
    let _ = SCOPES.insert(home, number | (entry(home) & pod::IS_SCOPE), 0);
    revise();
}

#[inline(always)]
pub fn forget(cgroup: u64) {
    let _ = SCOPES.remove(cgroup);
}

impl<const TYPED: bool> Group<TYPED> {
    #[inline(always)]
    pub fn is_scope(self) -> bool {
        entry(self.id()) & pod::IS_SCOPE != 0
    }

    #[inline(always)]
    pub fn is_traced(self) -> bool {
        self.pod() != pod::NOT_TRACED
    }

    #[inline(always)]
    pub fn pod(self) -> u32 {
        self.answer() % MAX_PODS
    }

    /// The gate for a process that comes in. Straight below a scope, it may be in a pod with no name yet.
    #[inline(always)]
    pub fn gate(self) -> u32 {
        match self.answer() {
            number @ ..pod::IS_SCOPE => number,
            _ => pod::ANY,
        }
    }

    #[inline(always)]
    fn answer(self) -> u32 {
        // The edition is read first, as pods may be named during the walk.
        let (id, edition) = (self.id(), edition());
        let question = id << 32 | (edition & 0xffff) << 16;
        let slot = (&raw mut ANSWERS)
            .cast::<u64>()
            .wrapping_add(id as usize % SLOTS);
        // SAFETY: the slot is within the array, and is read and written as one word.
        let answer = unsafe { slot.read_volatile() } ^ question;
        // An autogroup has no id, and lies in the root.
        if answer <= 0xffff && id != 0 {
            return answer as u32;
        }
        let found = innermost_entry(Group(self.0.untyped()));
        if edition != 0 {
            // SAFETY: as for the read.
            unsafe { slot.write_volatile(question | u64::from(found)) };
        }
        found
    }
}

#[inline(never)]
fn innermost_entry(mut group: Group<false>) -> u32 {
    for _ in 0..MAX_DEPTH {
        if let Some(entry) = SCOPES.get_ptr(group.id()) {
            // SAFETY: as in `entry`.
            return unsafe { *entry };
        }
        group = group.parent();
        if group.0.is_null() {
            break;
        }
    }
    pod::NOT_TRACED
}
