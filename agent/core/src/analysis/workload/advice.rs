//! One value of each setting for all of a workload's pods, as they have one template.

use std::collections::HashMap;

use crate::{
    analysis::advice::keep_what_was_raised,
    report::{Advice, Basis, Container, Edit, Fix, Grounds, Level, Shape},
    units::SECOND,
};

/// The traces of several nodes end within this of each other.
const TOGETHER_NS: u64 = 20 * SECOND;

/// Advice with the same key changes the same setting.
fn key(advice: &Advice) -> impl PartialEq + '_ {
    let level = match &advice.grounds {
        Grounds::Limit(grounds) => Some(grounds.level),
        _ => None,
    };
    let kind = std::mem::discriminant(&advice.grounds);
    (kind, level, &advice.probe, &advice.edited)
}

/// For each setting, the advice that asks most: what is enough for the worst is enough for all.
/// Settings stay in the order in which they first come, but for a longer timeout, which is last.
pub fn one_value(all: &[&Advice]) -> Vec<Advice> {
    let mut merged: Vec<Advice> = Vec::new();
    for advice in all {
        let Some(place) = merged.iter().position(|it| key(it) == key(advice)) else {
            // It is an alternative only to the advice that came before it in its own list.
            let follows_its_own = merged.last().is_some_and(|it| it.cgroup == advice.cgroup);
            merged.push(Advice {
                alternative: advice.alternative && follows_its_own,
                ..(*advice).clone()
            });
            continue;
        };
        let known = &mut merged[place];
        let (mends, alternative) = (known.mends + advice.mends, known.alternative);
        if (advice.millicores, advice.seconds) > (known.millicores, known.seconds) {
            known.clone_from(advice);
        }
        (known.mends, known.alternative) = (mends, alternative);
    }
    merged.sort_by_key(|it| it.fix == Fix::Timeout);
    merged
}

/// `None` for no limit.
pub fn limit_of(container: &Container) -> Option<u64> {
    // The runtime sets a limit between making the cgroup and starting its process.
    let started = container
        .instances
        .iter()
        .rfind(|it| it.setup.started.is_some());
    let limit = started.unwrap_or(&container.latest).limit();
    limit.map(|it| it.millicores().round() as u64)
}

pub fn have_the_same_settings(one: &Container, other: &Container) -> bool {
    let specs = one.spec().zip(other.spec());
    limit_of(one) == limit_of(other) && specs.is_none_or(|(one, other)| one == other)
}

pub struct Advised<'a> {
    pub lead: &'a Container<'a>,
    pub advice: Vec<Advice>,
    pub patterns: Vec<Shape>,
}

/// `namesakes` are one container of each pod, the most harmed first. `advice` is by cgroup.
pub fn advise<'a>(
    namesakes: &[&'a Container<'a>],
    advice: &HashMap<&str, Vec<&Advice>>,
) -> Option<Advised<'a>> {
    let until = |it: &Container| it.latest.setup.pod_seen_until;
    let last = namesakes.iter().map(|it| until(it)).max()?;
    let is_present = |it: &&&Container| last.since(until(it)) <= TOGETHER_NS;
    let present = Vec::from_iter(namesakes.iter().filter(is_present).copied());
    // A pod that is being replaced as tracing ends does not speak for the template.
    let staying = Vec::from_iter(
        present
            .iter()
            .copied()
            .filter(|it| !it.latest.setup.pod_is_gone),
    );
    let present = if staying.is_empty() { present } else { staying };
    let (current, outdated): (Vec<&Container>, Vec<_>) = (namesakes.iter())
        .partition(|it| present.iter().any(|now| have_the_same_settings(it, now)));
    let lead = *current.first()?;

    let own = |it: &&Container| advice.get(&*it.latest.path);
    if let [only] = namesakes {
        let advice = own(only)
            .into_iter()
            .flatten()
            .map(|it| (*it).clone())
            .collect();
        return Some(Advised {
            lead,
            advice,
            patterns: Vec::new(),
        });
    }
    let mut lists = Vec::from_iter(current.iter().filter_map(own));
    // A pool's size goes with the limit that it was sized for, so the highest limit's list leads.
    let limits = |list: &[&Advice]| {
        let limits = list.iter().filter(|it| it.fix == Fix::CpuLimit);
        limits.filter_map(|it| it.millicores).max()
    };
    lists.sort_by_key(|it| std::cmp::Reverse(limits(it)));
    let mut merged = one_value(&Vec::from_iter(lists.into_iter().flatten().copied()));

    let (mut probes, mut failed) = (0, 0);
    for tally in current.iter().map(|it| it.tally()) {
        (probes, failed) = (probes + tally.decided(), failed + tally.failed);
    }
    let highest = present
        .iter()
        .try_fold(0, |most, it| Some(limit_of(it)?.max(most)));
    merged.retain_mut(|advice| {
        advice.cgroup.clone_from(&lead.latest.path);
        advice.pod.clone_from(&lead.latest.names.pod);
        fit_the_limit(advice, failed, highest)
    });

    keep_what_was_raised(&mut merged);

    let mut patterns = Vec::new();
    if outdated.iter().any(|it| it.is_hurt()) {
        let pods = current.len() as u64;
        patterns.push(Shape::SettingsChanged {
            pods,
            probes,
            failed,
        });
    }
    if present.iter().any(|it| limit_of(it) != highest) {
        patterns.push(Shape::LimitsDiffer {
            highest_millicores: highest,
        });
    }
    Some(Advised {
        lead,
        advice: merged,
        patterns,
    })
}

/// Counts what the limit leaves of all `failed`, and never lowers that of a pod with the `highest`.
/// Returns whether the advice stands.
fn fit_the_limit(advice: &mut Advice, failed: u64, highest: Option<u64>) -> bool {
    let Grounds::Limit(grounds) = &mut advice.grounds else {
        return true;
    };
    grounds.others = grounds
        .others
        .min(failed)
        .max(failed.saturating_sub(advice.mends));
    let (Level::Own, None, Some(advised)) = (grounds.level, &advice.edited, advice.millicores)
    else {
        return true;
    };
    if let Some(highest) = highest.filter(|it| *it > advised) {
        (advice.millicores, grounds.basis) = (Some(highest), Basis::Replica);
        (advice.starting_point, advice.floor) = (false, false);
        for edit in &mut advice.edits {
            if let Edit::Limit(to) | Edit::Request(to) = edit
                && *to == advised
            {
                *to = highest;
            }
        }
    }
    highest.is_some()
}
