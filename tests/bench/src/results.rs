//! Each figure against its target, and the tables behind them.

use throttletrace_tests::markdown::table;

use crate::estimate::{Estimate, Target};

#[derive(Default)]
pub struct Results {
    rows: Vec<[String; 4]>,
    sections: String,
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "missed" }
}

impl Results {
    pub fn row(&mut self, what: &str, figure: String, target: &str, met: bool) {
        (self.rows).push([what.into(), figure, target.into(), verdict(met).into()]);
    }

    /// `by_kernel` is the same figure from the kernel's BPF statistics, which decide a tie.
    /// They must also bear out a success, as noise can make a tracer seem to cost nothing.
    pub fn judge(
        &mut self,
        what: &str,
        found: Estimate,
        (decimals, unit): (usize, &str),
        target: Target,
        by_kernel: Option<f64>,
    ) {
        let is_borne_out = by_kernel.is_none_or(|value| target.is_met_by(value));
        let by_time = found.meets(target).filter(|met| !met || is_borne_out);
        let result = match (by_time, by_kernel) {
            (Some(met), _) => verdict(met).into(),
            (None, None) => "inconclusive".into(),
            (None, Some(value)) => format!(
                "inconclusive; {} by the kernel's {value:.decimals$}{unit}",
                verdict(is_borne_out)
            ),
        };
        let target = match target {
            Target::AtMost(most) => format!("at most {most}{unit}"),
            Target::AtLeast(least) => format!("at least {least}{unit}"),
        };
        (self.rows).push([what.into(), found.show(decimals, unit), target, result]);
    }

    pub fn section(&mut self, title: &str, text: &str) {
        self.sections += &format!("\n### {title}\n\n{text}");
    }

    pub fn render(&self) -> String {
        table(["What", "Figure", "Target", "Result"], &self.rows) + &self.sections
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(value: f64, by_kernel: f64) -> String {
        let (mut results, low, high) = (Results::default(), value, value);
        let (found, target) = (Estimate { value, low, high }, Target::AtMost(1.0));
        results.judge("", found, (1, ""), target, Some(by_kernel));
        results.rows[0][3].clone()
    }

    #[test]
    fn a_target_is_met_only_if_the_kernel_agrees() {
        assert_eq!(result(0.5, 0.6), "met");
        assert_eq!(
            result(-1.2, 2.2),
            "inconclusive; missed by the kernel's 2.2"
        );
        assert_eq!(result(1.5, 0.6), "missed");
    }
}
