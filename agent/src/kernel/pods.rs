//! Gives each pod the number of its gate in the kernel.

use std::collections::{BTreeMap, BTreeSet};

use throttletrace_core::{
    record::abi::{MAX_PODS, pod},
    units::CgroupId,
};

pub struct Gate {
    pub number: u32,
    /// The kernel's count of its losses, as last read.
    pub lost: u32,
}

#[derive(Default)]
pub struct Gates {
    pub of: BTreeMap<CgroupId, Gate>,
    /// Numbers are given in a circle, so that a new pod seldom inherits a probe of an old one.
    last: u32,
}

impl Gates {
    /// `None` if all are taken. Such a pod shares [`pod::ANY`].
    pub fn free_number(&mut self) -> Option<u32> {
        let taken = BTreeSet::from_iter(self.of.values().map(|gate| gate.number));
        let mut circle = (self.last + 1..MAX_PODS).chain(0..=self.last);
        self.last = circle.find(|number| *number >= pod::FIRST && !taken.contains(number))?;
        Some(self.last)
    }
}
