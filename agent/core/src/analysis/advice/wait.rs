//! Advice for probes that waited: behind other requests, or for something that no CPU setting mends.

use std::collections::BTreeMap;

use super::container::Container;
use crate::{
    event::Wait,
    report::{Advice, Cause, Grounds, Rule},
};

pub fn advise(container: &Container) -> Vec<Advice> {
    let mut surest_first = Vec::from_iter(container.failures());
    surest_first.sort_by_key(|probe| probe.certainty);
    // One for each kind of wait, and under `None` one for the queue.
    let mut found = BTreeMap::new();
    for probe in surest_first {
        let (key, grounds) = match (probe.root_cause(), probe.waited_for) {
            _ if (probe.evidence.as_ref()).is_some_and(|it| it.rule == Rule::NotAccepting) => {
                (None, Grounds::NotAccepting)
            }
            (Some(Cause::Overloaded), _) => (None, Grounds::Queue(None, probe.certainty)),
            (Some(Cause::Blocked | Cause::Mixed), Some(wait))
                if matches!(
                    wait.kind,
                    Wait::Dns | Wait::Pipe | Wait::Memory | Wait::Frozen | Wait::Disk
                ) =>
            {
                (Some(wait.kind), Grounds::Wait(wait))
            }
            (Some(Cause::Blocked), Some(wait)) if probe.queued_behind_requests => {
                (None, Grounds::Queue(Some(wait), probe.certainty))
            }
            _ => continue,
        };
        let advice = found.entry(key).or_insert_with(|| Advice {
            probe: Some(probe.title()),
            ..container.advice(grounds)
        });
        advice.mends += 1;
    }
    found.into_values().collect()
}
