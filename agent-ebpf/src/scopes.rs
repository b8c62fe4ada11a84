//! Which cgroups are traced.

use aya_ebpf::{macros::map, maps::HashMap};

use crate::{
    abi::MAX_SCOPES,
    structs::{Group, MAX_DEPTH},
};

/// Ids of the cgroups that are traced, each with everything below it.
#[map]
static SCOPES: HashMap<u64, u8> = HashMap::with_max_entries(MAX_SCOPES, 0);

const SLOTS: usize = 4096;
const TRACED: u64 = 1;

/// Recent answers, each a cgroup's id shifted left, with [`TRACED`]. They cannot go stale: a
/// cgroup never changes its parent, and its id is never used again.
static mut ANSWERS: [u64; SLOTS] = [0; SLOTS];
static mut IS_COMPLETE: u64 = 0;

/// The agent has named every scope, so answers can be kept from now on.
#[inline(always)]
pub fn complete() {
    // SAFETY: an aligned word.
    unsafe { (&raw mut IS_COMPLETE).write_volatile(1) };
}

#[inline(always)]
pub fn forget(cgroup: u64) {
    let _ = SCOPES.remove(cgroup);
}

impl<const TYPED: bool> Group<TYPED> {
    #[inline(always)]
    pub fn is_scope(self) -> bool {
        SCOPES.get_ptr(self.id()).is_some()
    }

    #[inline(always)]
    pub fn is_traced(self) -> bool {
        let id = self.id();
        let slot = (&raw mut ANSWERS)
            .cast::<u64>()
            .wrapping_add(id as usize % SLOTS);
        // SAFETY: the slot is within the array, and is read and written as one word.
        let answer = unsafe { slot.read_volatile() };
        // An autogroup has no id.
        if answer >> 1 == id && id != 0 {
            return answer & TRACED != 0;
        }
        // SAFETY: an aligned word. It is read first, as scopes may be added during the walk.
        let may_keep = unsafe { (&raw const IS_COMPLETE).read_volatile() } != 0;
        let is_traced = lies_in_a_scope(Group(self.0.untyped()));
        if may_keep && id != 0 {
            // SAFETY: as for the read.
            unsafe { slot.write_volatile(id << 1 | u64::from(is_traced)) };
        }
        is_traced
    }
}

#[inline(never)]
fn lies_in_a_scope(mut group: Group<false>) -> bool {
    for _ in 0..MAX_DEPTH {
        if group.is_scope() {
            return true;
        }
        group = group.parent();
        if group.0.is_null() {
            break;
        }
    }
    false
}
