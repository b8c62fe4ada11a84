//! How a prober keeps time. These are all the thresholds that decide what counts as a probe, and
//! what its outcome was.

use crate::units::{MS, SECOND};

/// kubelet's default timeout. All others are multiples of it.
pub const DEFAULT_TIMEOUT_NS: u64 = SECOND;
/// A pass that took more than this share of its timeout is a near miss.
pub const NEAR_MISS_PERCENT: u64 = 50;

/// A prober that is awake reads what has come, and heeds its timer, within this.
pub const AWAKE_NS: u64 = 50 * MS;
/// A prober closes within this of its reply or its timer. One that idles for longer is waiting.
pub const CLOSING_NS: u64 = 150 * MS;
/// kubelet, or its runtime, ends a probe this soon only for another reason than its timeout.
pub const EARLIEST_GIVE_UP_NS: u64 = 500 * MS;
/// How long after its timeout a probe may still be ended for it: conmon is up to 750 ms late.
pub const LATEST_GIVE_UP_NS: u64 = 850 * MS;
/// A SYN unanswered for this long has missed any usual timeout.
pub const SURELY_LATE_NS: u64 = 5 * SECOND;

/// How soon after taking a redirect the prober connects again.
pub const FOLLOW_NS: u64 = 500 * MS;
/// The same where the paths cannot be compared, so that another probe is not taken for it.
pub const FOLLOW_BLIND_NS: u64 = 50 * MS;

/// kubelet is known by its cgroup for this long after an HTTP probe. A restart gives it another.
pub const SAME_KUBELET_NS: u64 = 60 * SECOND;
/// kubelet's shortest period is 1 s.
pub const SHORTEST_PERIOD_NS: u64 = 800 * MS;
/// How far out of step, as a share of its period, an exec probe may start.
pub const OUT_OF_STEP_PERCENT: u64 = 10;
