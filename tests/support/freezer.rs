//! Stops a cgroup's processes, as a runtime does to pause a container.

use anyhow::Result;

use crate::cgroup::{Cgroup, Hierarchy};
use crate::clock::wait_until;

pub struct Freezer(Cgroup);

/// Thaws when dropped, as v1 lets no frozen process be killed.
pub struct Frozen<'a>(&'a Freezer);

impl Freezer {
    /// Call it before any process is added to `cgroup`.
    pub fn new(cgroup: &mut Cgroup, hierarchy: Hierarchy) -> Result<Self> {
        cgroup.twin(hierarchy).map(Self)
    }

    /// Returns once every thread has stopped.
    pub fn freeze(&self) -> Result<Frozen<'_>> {
        let frozen = Frozen(self);
        self.set(true)?;
        let (file, text) = match self.0.is_v2() {
            true => ("cgroup.events", "frozen 1"),
            false => ("freezer.state", "FROZEN"),
        };
        wait_until("it is frozen", || Ok(self.0.read(file)?.contains(text)))?;
        Ok(frozen)
    }

    fn set(&self, frozen: bool) -> Result<()> {
        match (self.0.is_v2(), frozen) {
            (true, _) => self.0.write("cgroup.freeze", u8::from(frozen)),
            (false, true) => self.0.write("freezer.state", "FROZEN"),
            (false, false) => self.0.write("freezer.state", "THAWED"),
        }
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.0.set(false) {
            eprintln!("left a cgroup frozen: {error:#}");
        }
    }
}
