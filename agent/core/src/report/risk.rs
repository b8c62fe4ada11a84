//! A container that has come to no harm, and has little room left.

use serde::Serialize;

use super::{Container, ProbeReport};
use crate::units::SECOND;

/// The share of its limit from which a container is near it.
const NEAR: f64 = 0.8;

#[derive(Clone, Debug, Serialize)]
pub struct Risk {
    pub cgroup: String,
    /// While it was busiest.
    pub used_millicores: u64,
    pub limit_millicores: Option<u64>,
    /// Of the probe that came nearest to its timeout.
    pub slowest_probe_ns: Option<u64>,
    pub timeout_ns: Option<u64>,
    /// A higher limit would give it room.
    #[serde(skip)]
    pub is_of_the_limit: bool,
}

impl Risk {
    pub fn is_near(used_millicores: u64, limit_millicores: f64) -> bool {
        used_millicores as f64 >= limit_millicores * NEAR
    }
}

impl ProbeReport {
    pub fn was_held_up(&self) -> bool {
        self.overlap_ns > self.duration_ns / 2
    }

    /// Near its timeout, which may be the next whole second where it is not known.
    pub fn is_slow(&self) -> bool {
        self.near_miss
            || self.deadline_ns.is_none() && self.duration_ns > SECOND && self.was_held_up()
    }
}

impl Container<'_> {
    pub fn risk(&self) -> Option<Risk> {
        let used_millicores = self.instances.iter().map(|it| it.used_millicores()).max()?;
        let limit = self.latest.limit().map(|it| it.millicores());
        let is_near = limit.is_some_and(|limit| Risk::is_near(used_millicores, limit));
        let slowest = (self.probes.iter().copied()).max_by_key(|it| (it.is_slow(), it.duration_ns));
        let slow = slowest.filter(|it| it.is_slow());
        let is_at_risk =
            (is_near || slow.is_some()) && !self.is_hurt() && !self.latest.setup.is_tried;
        is_at_risk.then(|| Risk {
            cgroup: self.latest.path.clone(),
            used_millicores,
            limit_millicores: limit.map(|it| it.round() as u64),
            slowest_probe_ns: slowest.map(|it| it.duration_ns),
            timeout_ns: slowest.and_then(|it| it.deadline_ns),
            is_of_the_limit: is_near || slow.is_some_and(ProbeReport::was_held_up),
        })
    }
}
