//! A container's use of CPU over time, coarsely enough to keep for every one.

use crate::units::{SECOND, Span, Time};

/// At this many, every other reading is let go.
const MAX_READINGS: usize = 1024;

/// Readings of the running total, at least a second apart.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub readings: Vec<(Time, u64)>,
    halvings: u32,
}

impl Usage {
    pub fn add(&mut self, at: Time, total_ns: u64) {
        let step_ns = SECOND << self.halvings.min(32);
        if (self.readings.last()).is_none_or(|(last, _)| at.since(*last) >= step_ns) {
            if self.readings.len() == MAX_READINGS {
                self.readings = self.readings.iter().copied().step_by(2).collect();
                self.halvings += 1;
            }
            self.readings.push((at, total_ns));
        }
    }

    pub fn span(&self) -> Option<Span> {
        Some(self.readings.first()?.0.to(self.readings.last()?.0))
    }

    /// It is taken to rise evenly from one reading to the next.
    fn total_ns(&self, at: Time) -> Option<f64> {
        let next = self.readings.partition_point(|it| it.0 < at);
        let (end, most) = *self.readings.get(next)?;
        if end == at {
            return Some(most as f64);
        }
        let (start, least) = *self.readings.get(next.checked_sub(1)?)?;
        let share = at.since(start) as f64 / end.since(start) as f64;
        Some(least as f64 + share * most.saturating_sub(least) as f64)
    }

    /// `None` unless all of `span` was read.
    pub fn millicores(&self, span: Span) -> Option<u64> {
        let used_ns = self.total_ns(span.end)? - self.total_ns(span.start)?;
        (span.len_ns() > 0).then(|| (used_ns * 1e3 / span.len_ns() as f64).round() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::MS;

    #[test]
    fn a_day_fits_and_still_gives_the_rate() {
        let mut usage = Usage::default();
        (0..86_400).for_each(|second| usage.add(Time(second * SECOND), second * 250 * MS));
        assert!(usage.readings.len() <= MAX_READINGS);
        let from = |second| usage.millicores(Span::new(Time(second * SECOND), 7 * SECOND));
        assert_eq!(
            [from(0), from(50_001), from(90_000)],
            [Some(250), Some(250), None]
        );
    }
}
