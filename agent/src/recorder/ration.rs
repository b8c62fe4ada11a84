//! How many Warnings a container and a node may have. Pure.

use std::collections::BTreeMap;

use throttletrace_core::{
    event::Trigger,
    units::{SECOND, Time},
};

/// For a container's kills, and again for its runs of failures. kubelet's longest back-off is as
/// long, so a settled restart loop has each kill told.
const CONTAINER: Rate = Rate {
    at_once: 3,
    each_ns: 300 * SECOND,
};
/// A full node's pods can all fail and be killed.
const NODE: Rate = Rate {
    at_once: 500,
    each_ns: 2 * SECOND,
};
/// What repeats must leave of the node's share, for containers that have not been heard.
const KEPT_FOR_FIRSTS: u64 = NODE.at_once / 2;
/// Failures with less between them are one run.
const RUN_GAP_NS: u64 = 60 * SECOND;

#[derive(Clone, Copy)]
struct Rate {
    at_once: u64,
    each_ns: u64,
}

/// A token bucket, kept as the time at which it is full again.
#[derive(Clone, Copy, Default)]
struct Bucket(Time);

impl Bucket {
    /// With one taken, if that leaves `spare`.
    fn less_one(self, rate: Rate, spare: u64, now: Time) -> Option<Self> {
        let full = self.0.max(now).plus(rate.each_ns);
        (full.since(now) <= (rate.at_once - spare) * rate.each_ns).then_some(Self(full))
    }
}

#[derive(Default)]
pub struct NodeRation(Bucket);

/// For each container and kind of trouble: its bucket, and when it last came.
#[derive(Default)]
pub struct PodRation(BTreeMap<(String, Trigger), (Bucket, Time)>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grant {
    Post,
    /// The container has been heard lately.
    Repeat,
    NodeIsSpent,
}

impl PodRation {
    pub fn ask(
        &mut self,
        node: &mut NodeRation,
        container: &str,
        trigger: Trigger,
        now: Time,
    ) -> Grant {
        let (bucket, last) = self.0.entry((container.into(), trigger)).or_default();
        let since_ns = now.since(std::mem::replace(last, now));
        // A run that goes on leaves the rest for new ones.
        let spare = match trigger {
            Trigger::ProbeFailures if since_ns < RUN_GAP_NS => CONTAINER.at_once - 1,
            _ => 0,
        };
        let Some(own) = bucket.less_one(CONTAINER, spare, now) else {
            return Grant::Repeat;
        };
        let is_first = bucket.0 == Time(0);
        let spare = if is_first { 0 } else { KEPT_FOR_FIRSTS };
        // Spent either way, so that one run is not counted as lost at each failure.
        *bucket = own;
        match node.0.less_one(NODE, spare, now) {
            Some(left) => {
                node.0 = left;
                Grant::Post
            }
            None => Grant::NodeIsSpent,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which one container's trouble is posted.
    fn posted(trigger: Trigger, seconds: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let (mut node, mut pod) = (NodeRation::default(), PodRation::default());
        let is_posted =
            |second: &u64| pod.ask(&mut node, "app", trigger, Time(second * SECOND)) == Grant::Post;
        seconds.into_iter().filter(is_posted).collect()
    }

    #[test]
    fn a_run_that_goes_on_is_told_every_five_minutes_and_a_new_one_at_once() {
        let goes_on = (0..700).step_by(10);
        assert_eq!(posted(Trigger::ProbeFailures, goes_on), [0, 300, 600]);
        let twice = [0, 10, 20, 100, 110];
        assert_eq!(posted(Trigger::ProbeFailures, twice), [0, 100]);
    }

    #[test]
    fn a_restart_loop_is_told_three_times_and_then_every_five_minutes() {
        let kills = (0..700).step_by(30);
        assert_eq!(posted(Trigger::Restart, kills), [0, 30, 60, 300, 600]);
    }

    #[test]
    fn a_node_full_of_loops_is_bounded_and_a_newcomer_is_still_heard() {
        let mut node = NodeRation::default();
        let mut pods = Vec::from_iter((0..400).map(|_| PodRation::default()));
        let mut all = 0;
        for second in (0..3600).step_by(30) {
            let now = Time(second * SECOND);
            for pod in &mut pods {
                all += u64::from(pod.ask(&mut node, "app", Trigger::Restart, now) == Grant::Post);
            }
            let first = PodRation::default().ask(&mut node, "app", Trigger::Restart, now);
            assert_eq!(first, Grant::Post);
        }
        assert!((1500..=500 + 1800).contains(&all), "{all}");
    }
}
