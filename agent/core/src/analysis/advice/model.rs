//! Replays one probe's path under another limit (docs/advice.md).

use crate::{
    analysis::{
        outcome::Decision,
        verdict::{self, Reply},
    },
    event::{Anchor, Probe, State},
    report::{ProbeReport, Recorded},
    units::MS,
};

/// A probe may come at any point of a period, so each replay tries this many.
const PHASES: usize = 11;
/// Shorter sleeps are not told from the work around them.
const LEAST_SLEEP_NS: u64 = MS;

/// `own_path` is its container's cgroup.
pub fn recorded(probe: &Probe, decision: &Decision, own_path: &str) -> Recorded {
    let critical_path = &probe.critical_path;
    let whole = critical_path.anchor == Anchor::Reply && !critical_path.interrupted;
    let untimed_ns = u64::from(decision.timed_from_read) * probe.read_ns.unwrap_or(0);
    let (mut sleeps, mut awake_ns) = (Vec::new(), 0u64);
    for segment in &critical_path.segments {
        match segment.state {
            State::Blocked if segment.len_ns >= LEAST_SLEEP_NS => {
                sleeps.push((std::mem::take(&mut awake_ns), segment.len_ns))
            }
            State::Throttled | State::Blocked => {}
            _ => awake_ns = awake_ns.saturating_add(segment.len_ns),
        }
    }
    // If it was answered with no read seen, that came while the recorder was idle.
    let unseen_turn_ns = (probe.exec.is_none() && probe.reply_ns.is_some() && probe.idle_ns > 0)
        .then_some(probe.idle_ns);
    Recorded {
        good_reply_ns: Reply::of(probe)
            .is_good()
            .then(|| critical_path.time.total_ns().saturating_sub(untimed_ns)),
        bad_reply: whole && probe.has_bad_reply(),
        behind_own_threads: (critical_path.rivals.first())
            .is_some_and(|rival| std::path::Path::new(&rival.path).starts_with(own_path)),
        sleeps,
        turn_ns: verdict::turn_ns(probe).or(unseen_turn_ns),
        used_ns: verdict::used_ns(probe),
        port: probe.exec.and_then(|exec| exec.port),
        ..Recorded::default()
    }
}

/// A path as turns of work and sleep, with the rate at which its container drew on the quota.
/// Times are nanoseconds and rates are cores.
pub struct Model {
    turns: Vec<(f64, f64)>,
    period: f64,
    /// The draw while the handler was awake, and while it was not.
    busy: f64,
    rest: f64,
    cpus: f64,
}

impl Model {
    /// `average` is the container's use over its traced life.
    pub fn fit(probe: &ProbeReport, average: f64, cpus: u32) -> Self {
        let time = probe.time.split;
        let sleeps = &probe.recorded.sleeps;
        let awake = (time.unthrottled_ns().saturating_sub(time.blocked_ns) as f64).max(1e3);
        let own = time.running_ns as f64 / awake;
        let limit = probe.recorded.limit.map(|(_, limit)| limit);
        let mut turns = Vec::from_iter(sleeps.iter().map(|&(a, b)| (a as f64, b as f64)));
        // A capture keeps only the longest segments, so the rest goes at the end.
        let (placed, slept) = turns
            .iter()
            .fold((0.0, 0.0), |sum, turn| (sum.0 + turn.0, sum.1 + turn.1));
        turns.push((0.0, (time.blocked_ns as f64 - slept).max(0.0)));
        turns.push(((awake - placed).max(1e3), 0.0));
        let mut model = Self {
            turns,
            period: limit.map_or(1e8, |limit| limit.period_us.max(1) as f64 * 1e3),
            busy: average + own.max(1e-3),
            rest: average,
            cpus: if cpus == 0 { f64::MAX } else { cpus.into() },
        };
        if let Some(limit) = limit.filter(|_| time.throttled_ns > 0) {
            // The rest of the container drew no faster than would spend the quota as early as it did.
            let free_ns = probe.duration_ns.saturating_sub(probe.overlap_ns).max(1);
            let cores = limit.millicores() / 1e3;
            let most = (cores * probe.duration_ns as f64 / free_ns as f64).min(model.cpus);
            model.calibrate(cores, probe.time.total_ns as f64, own, most);
        }
        model
    }

    /// Finds the highest draw under which the recorded limit gives the recorded time.
    fn calibrate(&mut self, cores: f64, total: f64, own: f64, most_rest: f64) {
        let (mut low, mut high) = (own.max(1e-3), 1e5f64);
        for _ in 0..20 {
            self.busy = (low * high).sqrt();
            self.rest = (self.busy - own).min(most_rest);
            if self.times(cores)[PHASES / 2] <= total {
                low = self.busy;
            } else {
                high = self.busy;
            }
        }
    }

    /// From the luckiest start to the unluckiest.
    fn times(&self, cores: f64) -> [f64; PHASES] {
        let phase = |index: usize| self.period * index as f64 / PHASES as f64;
        let mut times = std::array::from_fn(|index| self.run(cores, phase(index)));
        times.sort_by(f64::total_cmp);
        times
    }

    fn run(&self, cores: f64, mut at: f64) -> f64 {
        let (period, quota) = (self.period, cores * self.period);
        let (mut elapsed, mut left) = (0.0, (quota - self.rest * at).max(0.0));
        for &(work, sleep) in &self.turns {
            let now = (left / self.busy).min(period - at);
            if work <= now || cores >= self.cpus {
                (elapsed, at, left) = (elapsed + work, at + work, left - self.busy * work);
            } else {
                let each = (quota / self.busy).min(period);
                let whole_periods = ((work - now) / each).ceil() - 1.0;
                let last = work - now - whole_periods * each;
                elapsed += period - at + whole_periods * period + last;
                (at, left) = (last, quota - self.busy * last);
            }
            (elapsed, at) = (elapsed + sleep, at + sleep);
            left = if at < period {
                left - self.rest * sleep
            } else {
                at %= period;
                quota - self.rest * at
            }
            .max(0.0);
        }
        elapsed
    }

    /// The usual time and the longest. `None` is no limit.
    pub fn predict_ns(&self, millicores: Option<u64>) -> (u64, u64) {
        let cores = millicores.map_or(self.cpus, |millicores| millicores.max(1) as f64 / 1e3);
        let times = self.times(cores);
        (times[PHASES / 2] as u64, times[PHASES - 1] as u64)
    }

    /// The smallest limit at which it meets the deadline wherever in a period it starts.
    pub fn least_millicores(&self, deadline_ns: u64) -> Option<u64> {
        let passes = |millicores| self.predict_ns(Some(millicores)).1 <= deadline_ns;
        let (mut low, mut high) = (0, (self.cpus.min(self.busy.max(1.0)) * 1e3).ceil() as u64);
        if !passes(high) {
            return None;
        }
        while high - low > 1 {
            let middle = low.midpoint(high);
            if passes(middle) {
                high = middle;
            } else {
                low = middle;
            }
        }
        Some(high)
    }
}
