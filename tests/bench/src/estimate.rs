//! A figure with its 95% confidence interval, and how it stands against a target.

const RESAMPLES: usize = 2000;
/// Neighbours slow a machine for seconds at a time and never speed it up, so fast samples say most.
pub const QUIET: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        len => values[(len - 1) / 2].midpoint(values[len / 2]),
    }
}

/// The value that `share` of them lie below.
pub fn quantile(share: f64, values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let rank = (values.len().saturating_sub(1) as f64 * share).round();
    values.get(rank as usize).copied().unwrap_or(f64::NAN)
}

impl Estimate {
    /// By the percentile bootstrap. Whole rounds are drawn, so what was measured together stays so.
    pub fn of<T>(rounds: &[T], figure: impl Fn(&[&T]) -> f64) -> Self {
        let mut state = 7u64;
        let mut draw = || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1);
            &rounds[(state >> 33) as usize % rounds.len()]
        };
        let resample = |_| figure(&Vec::from_iter(rounds.iter().map(|_| draw())));
        let mut figures = Vec::from_iter((0..RESAMPLES).map(resample));
        figures.sort_by(f64::total_cmp);
        Self {
            value: figure(&Vec::from_iter(rounds)),
            low: figures[RESAMPLES / 40],
            high: figures[RESAMPLES - 1 - RESAMPLES / 40],
        }
    }

    pub fn median<T>(rounds: &[T], figure: impl Fn(&T) -> f64) -> Self {
        Self::of(rounds, |drawn| median(drawn.iter().map(|one| figure(one))))
    }

    pub fn show(self, decimals: usize, unit: &str) -> String {
        let Self { value, low, high } = self;
        format!("{value:.decimals$}{unit} ({low:.decimals$} to {high:.decimals$})")
    }

    /// `None` if the interval spans the target.
    pub fn meets(self, target: Target) -> Option<bool> {
        let meets = target.is_met_by(self.low);
        (meets == target.is_met_by(self.high)).then_some(meets)
    }
}

impl Target {
    pub fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtMost(most) => value <= most,
            Self::AtLeast(least) => value >= least,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_that_spans_its_target_is_inconclusive() {
        let found = Estimate::median(&Vec::from_iter((1..=21).map(f64::from)), |one| *one);
        assert_eq!(found.value, 11.0);
        let results = [3.0, 11.0, 19.0].map(|most| found.meets(Target::AtMost(most)));
        assert_eq!(results, [Some(false), None, Some(true)]);
    }

    #[test]
    fn one_disturbed_round_does_not_move_the_figure() {
        let found = Estimate::median(&[5.0, 5.0, 5.0, 900.0, 5.0, 5.0, 5.0, 5.0], |one| *one);
        assert_eq!((found.low, found.value, found.high), (5.0, 5.0, 5.0));
    }
}
