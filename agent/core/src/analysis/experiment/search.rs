//! The search for the smallest limit that does. It starts just above the estimate, and takes longer
//! strides the further it has to go.

use super::Log;
use crate::report::Standing;

/// The search ends once a limit that does is within this factor of one that does not.
const CLOSE: f64 = 1.25;
/// The first step is this far above the estimate. One that passes leaves no queue behind.
const MARGIN: f64 = 1.15;
/// systemd rounds a limit up to this.
pub const GRAIN_MILLICORES: u64 = 10;

impl Log {
    fn steps(&self, wanted: &[Standing]) -> Vec<u64> {
        let steps = self.phases.iter().filter(|it| self.is_a_step(it));
        let chosen = steps.filter(|it| wanted.contains(&self.standing(it)));
        chosen.map(|it| it.millicores).collect()
    }

    /// The highest limit that did not do, and the lowest above it that did.
    pub(super) fn bracket(&self) -> (u64, u64) {
        let lower = self.lower().map(|it| it.millicores);
        let short = self.steps(&[Standing::Failed, Standing::Narrow]);
        let too_little = lower.chain(short).fold(self.plan.millicores, u64::max);
        let passed = self.steps(&[Standing::Passed]).into_iter();
        let enough = passed.filter(|it| *it > too_little);
        (too_little, enough.fold(self.plan.up_to, u64::min))
    }

    /// `None` once the bracket is close.
    pub(super) fn next_step(&self) -> Option<u64> {
        let (too_little, enough) = self.bracket();
        let (low, high, grain) = (too_little as f64, enough as f64, GRAIN_MILLICORES as f64);
        let stride = |steps: usize| CLOSE.powi(1 << steps.saturating_sub(1).min(8));
        let middle = (low * high).sqrt();
        let passed = self.steps(&[Standing::Passed]).len();
        let failed = self.steps(&[Standing::Failed, Standing::Narrow]).len();
        let (up, down) = (f64::ceil, f64::floor);
        let to_grain = |millicores: f64, way: fn(f64) -> f64| way(millicores / grain) * grain;
        let step = match (passed, failed) {
            (0, 0) => to_grain(self.estimate() as f64 * MARGIN, up)
                .max(to_grain(low * CLOSE, down))
                .min(to_grain(high / CLOSE, up)),
            // A stride too far down costs a rest as well, so these lengthen later.
            (_, 0) => to_grain(middle.max(high / stride(passed - 1)), up),
            (0, _) => to_grain(middle.min(low * stride(failed)), down),
            _ => to_grain(middle, f64::round),
        };
        let step = (step.max(to_grain(low + grain, down))).min(to_grain(high - grain, up));
        (high > low * CLOSE && low < step && step < high).then_some(step as u64)
    }
}
