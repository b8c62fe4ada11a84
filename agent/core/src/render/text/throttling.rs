//! A container's limits, how they bit, and its histograms.

use super::MAX_LIMITS;
use crate::event::INNER_LEVEL;
use crate::{
    render::{
        advice,
        words::{count, duration, percent, time_of_day, wrap},
    },
    report::{CgroupReport, HistogramReport, Level, LimitReport, Report},
    units::SECOND,
};

/// The usual marks, as a percentage of periods throttled.
const MAY_HURT_LATENCY: u128 = 5;
const MAY_FAIL_PROBES: u128 = 25;

pub fn throttling(report: &Report, cgroup: &CgroupReport) -> String {
    let mut out = String::new();
    if cgroup.stalled_ns == 0 && cgroup.kernel_throttled_ns.unwrap_or(0) == 0 {
        out += "  Not throttled.\n";
    } else {
        let share = u128::from(cgroup.throttled_periods) * 100 / u128::from(cgroup.periods.max(1));
        let reading = match share {
            MAY_FAIL_PROBES.. => "25% and over may fail probes",
            MAY_HURT_LATENCY.. => "5% and over may hurt latency, 25% may fail probes",
            _ => "below the 5% that may hurt latency",
        };
        let (throttled, all) = (cgroup.throttled_periods, cgroup.periods);
        out += &wrap(
            "  ",
            &format!(
                "Throttled in {} of periods ({throttled} of {all}): {reading}.",
                percent(throttled, all)
            ),
        );
        out.extend(advice::spending(cgroup).map(|line| wrap("  ", &line)));
        let precisely = |ns: u64| {
            if ns < SECOND {
                duration(ns)
            } else {
                format!("{:.3} s", ns as f64 / SECOND as f64)
            }
        };
        out += &wrap(
            "  ",
            &format!(
                "Stalled for {} of {}. Summed over CPUs: {} traced, {} by the kernel's counter{}.",
                duration(cgroup.stalled_ns),
                duration(cgroup.traced_ns(report)),
                precisely(cgroup.throttled_ns),
                cgroup
                    .kernel_throttled_ns
                    .map_or("unknown".into(), precisely),
                if cgroup.removed.is_some() {
                    " when last read"
                } else {
                    ""
                },
            ),
        );
    }
    let is_news = |found: &&LimitReport| {
        found.level != Level::Own || cgroup.limits.len() > 1 || !found.changes.is_empty()
    };
    out.extend(
        cgroup
            .limits
            .iter()
            .filter(is_news)
            .take(MAX_LIMITS)
            .map(level),
    );
    out
}

fn level(found: &LimitReport) -> String {
    let whose = match found.level {
        Level::Own if found.path.rsplit('/').next() == Some(INNER_LEVEL) => {
            "Its own limit on crun's inner cgroup".into()
        }
        Level::Own => "Its own limit".into(),
        Level::Pod => "The pod's limit".into(),
        Level::Above | Level::Below => format!("The limit of {}", found.path),
    };
    let changes = found.changes.iter().take(MAX_LIMITS).map(|change| {
        let what = change.limit.map_or("lifted".into(), |limit| {
            format!("set to {:.0}m", limit.millicores())
        });
        format!("; {what} at {}", time_of_day(&change.time))
    });
    let mut changes: String = changes.collect();
    if found.changes.len() > MAX_LIMITS {
        changes += &format!(
            "; {}",
            count((found.changes.len() - MAX_LIMITS) as u64, "later change")
        );
    }
    let share = percent(found.throttled_periods, found.periods);
    wrap(
        "  ",
        &format!(
            "{whose}, {:.0}m, was hit in {share} of periods{changes}.",
            found.limit.millicores()
        ),
    )
}

pub fn histograms(cgroup: &CgroupReport) -> String {
    let row = |name: &str, [count, p50, p99, max]: [String; 4]| {
        format!("  {name:13} {count:>8} {p50:>8} {p99:>8} {max:>8}\n")
    };
    let filled = [
        ("stalls", &cgroup.stall_histogram),
        ("probe latency", &cgroup.probe_histogram),
    ];
    let filled = filled
        .into_iter()
        .filter(|(_, histogram)| histogram.count > 0);
    let rows: String = filled
        .map(
            |(
                name,
                HistogramReport {
                    count,
                    p50_ns,
                    p99_ns,
                    max_ns,
                    ..
                },
            )| {
                row(
                    name,
                    [
                        count.to_string(),
                        duration(*p50_ns),
                        duration(*p99_ns),
                        duration(*max_ns),
                    ],
                )
            },
        )
        .collect();
    if rows.is_empty() {
        rows
    } else {
        row("", ["count", "p50", "p99", "max"].map(String::from)) + &rows
    }
}
