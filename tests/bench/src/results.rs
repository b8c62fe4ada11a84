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
    pub fn judge(
        &mut self,
        what: &str,
        found: Estimate,
        (decimals, unit): (usize, &str),
        target: Target,
        by_kernel: Option<f64>,
    ) {
        let result = match (found.meets(target), by_kernel) {
            (Some(met), _) => verdict(met).into(),
            (None, None) => "inconclusive".into(),
            (None, Some(value)) => format!(
                "inconclusive; {} by the kernel's {value:.decimals$}{unit}",
                verdict(target.is_met_by(value))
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
