//! A unit's totals, and whether they agree with the kernel's counters.

use super::{CgroupTotals, CgroupTree, READING_NS};
use crate::{
    analysis::histogram::Histogram,
    event::Role,
    report::{CgroupReport, Level, LimitReport},
    units::Time,
};

/// cgroup v2 counts in whole microseconds.
const ROUNDING_NS: u64 = 2_000;

/// What the traced total should be.
struct Expected {
    counter_ns: u64,
    /// `None` where no counter covers the same span.
    range_ns: Option<(u64, u64)>,
}

impl CgroupTree {
    fn expected(&self, account: &CgroupTotals) -> Option<Expected> {
        if let Some(ns) = account.rise(|counters| counters.local_ns) {
            return Some(Expected {
                counter_ns: ns,
                range_ns: Some((ns, ns)),
            });
        }
        // With no cpu.stat.local each level counts only its own limit, and their windows overlap.
        let levels: Vec<u64> = self
            .chain(account)
            .filter_map(|level| level.rise(|c| Some(c.throttled_ns)))
            .collect();
        let (own_ns, most_ns) = (
            account.rise(|c| Some(c.throttled_ns))?,
            levels.iter().copied().max()?,
        );
        let sum_ns = levels.into_iter().fold(0, u64::saturating_add);
        let same_span = own_ns == sum_ns || (!account.cgroup.new && account.removed.is_none());
        Some(Expected {
            counter_ns: most_ns,
            range_ns: same_span.then_some((most_ns, sum_ns)),
        })
    }

    /// To within 0.1%. `last_reading` is when the counters of live cgroups were last read.
    fn agrees(&self, account: &CgroupTotals, last_reading: Time) -> Option<bool> {
        let (least_ns, most_ns) = self.expected(account)?.range_ns?;
        let unread = |(end, _): &&(Time, u64)| {
            account.removed.is_some() || end.plus(READING_NS) > last_reading
        };
        let unread_ns = account
            .unconfirmed
            .iter()
            .filter(unread)
            .map(|(_, len)| *len)
            .fold(0, u64::saturating_add);
        let slack_ns = most_ns / 1000 + ROUNDING_NS;
        Some(
            account.traced_ns.saturating_add(slack_ns) >= least_ns
                && account.traced_ns.saturating_sub(unread_ns) <= most_ns.saturating_add(slack_ns),
        )
    }

    fn limits(&self, unit: &CgroupTotals) -> Vec<LimitReport> {
        let above = self.chain(unit).map(|level| match level.cgroup.role {
            _ if level.cgroup.id == unit.cgroup.id => (level, Level::Own),
            Role::Pod => (level, Level::Pod),
            _ => (level, Level::Above),
        });
        let inner = self.innermost(unit.cgroup.id);
        let below = self.members(unit).map(|member| match member.cgroup.id {
            id if id == inner => (member, Level::Own),
            _ => (member, Level::Below),
        });
        (above.chain(below))
            .filter_map(|(account, level)| {
                Some(LimitReport {
                    id: account.cgroup.id,
                    path: account.cgroup.path.clone(),
                    level,
                    limit: account.limit?,
                    periods: account.rise_during(unit, |c| c.periods),
                    throttled_periods: account.rise_during(unit, |c| c.throttled_periods),
                    kernel_throttled_ns: account.rise_during(unit, |c| c.throttled_ns),
                    changes: account.changes.clone(),
                })
            })
            .collect()
    }

    /// The throttling half of a unit's report.
    pub fn report(&self, unit: &CgroupTotals, last_reading: Time) -> CgroupReport {
        let counted = self.counted(unit);
        let mut stalls = Histogram::default();
        counted
            .iter()
            .for_each(|account| stalls.merge(&account.stalls));
        let sum = |of: &dyn Fn(&CgroupTotals) -> Option<u64>| {
            counted
                .iter()
                .try_fold(0u64, |sum, account| Some(sum.saturating_add(of(account)?)))
        };
        let agreement: Option<Vec<bool>> = counted
            .iter()
            .map(|account| self.agrees(account, last_reading))
            .collect();

        let limits = self.limits(unit);
        let over_all = limits
            .iter()
            .filter(|found| found.level != Level::Below)
            .map(|found| found.limit);
        let tightest = over_all.min_by(|a, b| a.millicores().total_cmp(&b.millicores()));
        let share =
            |found: &LimitReport| found.throttled_periods as f64 / found.periods.max(1) as f64;
        let worst = limits
            .iter()
            .rev()
            .max_by(|a, b| share(a).total_cmp(&share(b)));
        CgroupReport {
            id: unit.cgroup.id,
            path: unit.cgroup.path.clone(),
            names: unit.cgroup.names.clone(),
            removed: unit.removed.clone(),
            quota_us: tightest.map(|limit| limit.quota_us),
            period_us: tightest.map(|limit| limit.period_us),
            burst_us: tightest.map(|limit| limit.burst_us),
            windows: sum(&|account| Some(account.windows)).unwrap_or(0),
            throttled_ns: sum(&|account| Some(account.traced_ns)).unwrap_or(0),
            kernel_throttled_ns: sum(&|account| Some(self.expected(account)?.counter_ns)),
            agrees_with_kernel: agreement.map(|each| each.into_iter().all(|agrees| agrees)),
            cpu_usage_ns: unit.rise(|counters| counters.usage_ns),
            periods: worst.map_or(0, |worst| worst.periods),
            throttled_periods: worst.map_or(0, |worst| worst.throttled_periods),
            stall_histogram: stalls.report(),
            limits,
            ..CgroupReport::default()
        }
    }
}
