//! The path of any cgroup on the node, traced or not, by its id.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use super::hierarchy::Hierarchy;
use throttletrace_core::units::CgroupId;

/// Ids remembered as not found, so that each costs one walk of the tree.
const MAX_MISSING: usize = 4096;

#[derive(Default)]
pub struct Index {
    paths: HashMap<CgroupId, PathBuf>,
    missing: HashSet<CgroupId>,
}

impl Index {
    pub fn path(&mut self, hierarchy: &Hierarchy, cgroup: CgroupId) -> Option<&Path> {
        if !self.paths.contains_key(&cgroup) && !self.missing.contains(&cgroup) {
            self.paths = hierarchy.walk(Path::new("/")).into_iter().collect();
            if self.missing.len() >= MAX_MISSING {
                self.missing.clear();
            }
            self.missing
                .extend((!self.paths.contains_key(&cgroup)).then_some(cgroup));
        }
        self.paths.get(&cgroup).map(PathBuf::as_path)
    }
}
