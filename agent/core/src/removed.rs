//! The cgroups that were removed last, so that late word of one does not bring it back.

use std::collections::{HashSet, VecDeque};

use crate::units::CgroupId;

const MAX_REMOVED: usize = 4096;

#[derive(Clone, Default)]
pub struct RemovedCgroups {
    ids: HashSet<CgroupId>,
    /// By departure. By id, a long-lived cgroup would be the first to be forgotten.
    order: VecDeque<CgroupId>,
}

impl RemovedCgroups {
    pub fn add(&mut self, cgroup: CgroupId) {
        if !self.ids.insert(cgroup) {
            return;
        }
        if self.order.len() == MAX_REMOVED
            && let Some(earliest) = self.order.pop_front()
        {
            self.ids.remove(&earliest);
        }
        self.order.push_back(cgroup);
    }

    pub fn contains(&self, cgroup: CgroupId) -> bool {
        self.ids.contains(&cgroup)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_full_the_first_to_leave_is_forgotten() {
        let mut removed = RemovedCgroups::default();
        (100..100 + MAX_REMOVED as u64).for_each(|id| removed.add(CgroupId(id)));
        removed.add(CgroupId(1));
        let known = [1, 100, 101].map(|id| removed.contains(CgroupId(id)));
        assert_eq!(known, [true, false, true]);
        assert_eq!(removed.ids.len(), MAX_REMOVED);
    }
}
