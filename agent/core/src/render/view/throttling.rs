//! A container's limits, how they bit, and who spent the quota.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    event::{INNER_LEVEL, Limit},
    render::words::{capitalized, count, duration, percent, time_of_day},
    report::{CgroupReport, Container, Level, LimitReport, Report, SpenderReport, Spread},
    units::SECOND,
};

const MAX_LISTED: usize = 4;
/// The usual marks, as a percentage of periods throttled.
const MAY_HURT_LATENCY: u128 = 5;
const MAY_FAIL_PROBES: u128 = 25;

fn share_of(was_throttled: bool, (some, all): (u64, u64)) -> String {
    match some {
        0 if was_throttled => "throttled briefly".into(),
        0 => "not throttled".into(),
        _ => format!("throttled in {} of periods", percent(some, all)),
    }
}

pub fn share(container: &Container) -> String {
    share_of(container.was_throttled(), container.periods())
}

pub fn under_its_limit(container: &Container) -> String {
    let latest = container.latest;
    let limit = limit(latest, |it| format!("a limit of {:.0}m", it.millicores()));
    let changed = match latest.limits.iter().any(|it| !it.changes.is_empty()) {
        true => " (changed while tracing)",
        false => "",
    };
    format!("{}, with {limit}{changed}.", capitalized(&share(container)))
}

fn limit(cgroup: &CgroupReport, words: impl Fn(Limit) -> String) -> String {
    match cgroup.limit() {
        Some(limit) => words(limit),
        None if cgroup.limits.is_empty() => "no CPU limit".into(),
        None => "limits below it".into(),
    }
}

/// With its quota, period and burst.
pub fn limit_in_full(cgroup: &CgroupReport) -> String {
    let us = |us: u64| duration(us.saturating_mul(1000));
    limit(cgroup, |it| {
        let burst = match it.burst_us {
            0 => String::new(),
            some => format!(", burst {}", us(some)),
        };
        let (quota, period) = (us(it.quota_us), us(it.period_us));
        format!(
            "limit {:.0}m ({quota} per {period}{burst})",
            it.millicores()
        )
    })
}

/// Its stalls and its probes' times, each with its name, if there were any.
pub fn spreads(container: &Container) -> [Option<(&'static str, Spread)>; 2] {
    [
        (container.spread(|it| &it.stall_histogram)).map(|it| ("Stalls", it)),
        (container.spread(|it| &it.probe_histogram)).map(|it| ("Probes", it)),
    ]
}

/// For how long, over all its instances.
pub fn stalled(report: &Report, container: &Container) -> Option<String> {
    let stalled_ns = container.sum(|it| it.stalled_ns);
    let (stalled, traced) = (
        duration(stalled_ns),
        duration(container.sum(|it| it.traced_ns(report))),
    );
    (stalled_ns > 0)
        .then(|| format!("Stalled for {stalled} of the {traced} that it was seen to run."))
}

/// Of one instance.
pub fn in_full(report: &Report, cgroup: &CgroupReport) -> Vec<String> {
    let (some, all) = cgroup.own_periods();
    let share = capitalized(&share_of(cgroup.was_throttled(), (some, all)));
    let reading = match u128::from(some) * 100 / u128::from(all.max(1)) {
        MAY_FAIL_PROBES.. => "25% and over may fail probes",
        MAY_HURT_LATENCY.. => "5% and over may hurt latency, 25% may fail probes",
        _ => "below the 5% that may hurt latency",
    };
    let mut sentences = vec![match some {
        0 => share + ".",
        _ => format!("{share} ({some} of {all}): {reading}."),
    }];
    if cgroup.was_throttled() {
        sentences.extend(spending(cgroup));
        sentences.push(totals(report, cgroup));
    }
    let is_news = |found: &&LimitReport| {
        found.level != Level::Own || cgroup.limits.len() > 1 || !found.changes.is_empty()
    };
    let levels = cgroup.limits.iter().filter(is_news);
    sentences.extend(levels.take(MAX_LISTED).map(level));
    sentences
}

fn totals(report: &Report, cgroup: &CgroupReport) -> String {
    let precisely = |ns: u64| match ns {
        ..SECOND => duration(ns),
        _ => format!("{:.3} s", ns as f64 / SECOND as f64),
    };
    format!(
        "Stalled for {} of {}. Summed over CPUs: {} traced, {} by the kernel's counter{}.",
        duration(cgroup.stalled_ns),
        duration(cgroup.traced_ns(report)),
        precisely(cgroup.throttled_ns),
        (cgroup.kernel_throttled_ns).map_or("unknown".into(), precisely),
        cgroup.removed.as_ref().map_or("", |_| " when last read"),
    )
}

fn level(found: &LimitReport) -> String {
    let whose = match found.level {
        Level::Own if found.path.rsplit('/').next() == Some(INNER_LEVEL) => {
            "Its own limit on crun's inner cgroup"
        }
        Level::Own => "Its own limit",
        Level::Pod => "The pod's limit",
        Level::Above | Level::Below => &format!("The limit of {}", found.path),
    };
    let changes = found.changes.iter().take(MAX_LISTED).map(|change| {
        let what = (change.limit).map_or("lifted".into(), |it| {
            format!("set to {:.0}m", it.millicores())
        });
        format!("; {what} at {}", time_of_day(&change.time))
    });
    let mut changes = String::from_iter(changes);
    if let more @ 1.. = found.changes.len().saturating_sub(MAX_LISTED) {
        changes += &format!("; {}", count(more as u64, "later change"));
    }
    let (limit, share) = (
        found.limit.millicores(),
        percent(found.throttled_periods, found.periods),
    );
    format!("{whose}, {limit:.0}m, was hit in {share} of periods{changes}.")
}

fn spender(spender: &SpenderReport) -> String {
    let (Some(process), Some(thread)) = (&spender.process, &spender.thread) else {
        return "short-lived or unlisted threads".into();
    };
    let name = match spender.work {
        Some(chore) => return format!("{} in {process}", chore.phrase()),
        None if thread == process => process.clone(),
        None => format!("{thread} ({process})"),
    };
    match (spender.threads, spender.processes) {
        (_, many @ 2..) => format!("{many} processes of {name}"),
        (many @ 2.., _) => format!("{many} threads of {name}"),
        _ => name,
    }
}

/// The largest shares. The threads of one chore have one together.
fn shares(all: &[SpenderReport]) -> String {
    let mut sums: BTreeMap<String, u64> = BTreeMap::new();
    for one in all {
        let sum = sums.entry(spender(one)).or_default();
        *sum = sum.saturating_add(one.cpu_ns);
    }
    let total_ns = SpenderReport::total_ns(all);
    let mut main = Vec::from_iter(sums.into_iter().filter(|(_, ns)| *ns > total_ns / 20));
    main.sort_by_key(|(_, ns)| Reverse(*ns));
    let share = |(whom, ns): &(String, u64)| format!("{} to {whom}", percent(*ns, total_ns));
    Vec::from_iter(main.iter().take(MAX_LISTED).map(share)).join(", ")
}

pub fn spent_on(all: &[SpenderReport]) -> Option<String> {
    let whom = Some(shares(all)).filter(|it| !it.is_empty())?;
    Some(format!(
        "Of the quota, {}.",
        whom.replacen(" to ", " went to ", 1)
    ))
}

/// Who spent the quota, and how early.
pub fn spending(cgroup: &CgroupReport) -> Option<String> {
    let whom = shares(&cgroup.spenders);
    let when = cgroup.quota_spent_after_ns.map(duration);
    Some(match (when, whom.is_empty()) {
        (None, _) => return spent_on(&cgroup.spenders),
        (Some(when), true) => format!("The quota was spent in the first {when}."),
        (Some(when), false) => {
            format!("The quota was spent in the first {when} of those periods: {whom}.")
        }
    })
}
