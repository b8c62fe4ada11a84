//! When records were lost, and whose.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::{
    spans::SpanSet,
    units::{CgroupId, Span, Time},
};

/// Runs of hooks that the kernel left out. Most are of sockets and calls that are no probe's.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub all: u64,
    /// At most so many changes of a socket's state went unseen.
    pub changes: u64,
}

#[derive(Default)]
pub struct Losses {
    /// When hooks were skipped.
    pub skips: SpanSet,
    /// Of records that may have been about any pod.
    common: SpanSet,
    /// The same with its own added, for each pod that has lost some lately.
    pods: HashMap<CgroupId, SpanSet>,
}

impl Losses {
    pub fn add(&mut self, home: Option<CgroupId>, span: Span) {
        match home {
            Some(home) => (self.pods.entry(home).or_insert_with(|| self.common.clone())).add(span),
            None => (self.pods.values_mut().chain([&mut self.common])).for_each(|it| it.add(span)),
        }
    }

    pub fn of(&self, home: Option<CgroupId>) -> &SpanSet {
        (home.and_then(|home| self.pods.get(&home))).unwrap_or(&self.common)
    }

    pub fn forget_before(&mut self, time: Time) {
        self.skips.forget_before(time);
        self.common.forget_before(time);
        self.pods.retain(|_, spans| {
            spans.forget_before(time);
            !spans.is_empty()
        });
    }
}
