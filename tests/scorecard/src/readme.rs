//! The README's figures of accuracy.

use anyhow::Result;
use throttletrace_tests::markdown::{table, write_docs};

use crate::cases::{self, Case};
use crate::first_sight;
use crate::score::{ALERT_PERCENT, Scored};
use crate::table::{answers, share, total};
use crate::trial::{Applied, Trial};

const README: &str = "../README.md";

pub fn write_verdicts(scored: &[Scored], trials: &[(&str, Trial)], cases: &[Case]) -> Result<()> {
    let all = total(scored, None);
    let passes = |(_, it): &&(_, Trial)| it.millicores.as_ref().is_some_and(Applied::passes);
    let passed = share(
        trials.iter().filter(passes).count() as u32,
        trials.len() as u32,
    );
    let rows = [
        [
            r#""Throttling or not?" is right, with "cannot tell" as a miss"#.into(),
            format!(
                "for {} probes; the rule \"over {ALERT_PERCENT}% of periods throttled\" is right for {}",
                share(all.right_by_us, all.failed),
                share(all.right_by_periods, all.failed),
            ),
        ],
        [
            "The [advised](docs/results/advice.md) limit or request passed every probe".into(),
            format!("in {passed} scenarios"),
        ],
    ];
    let head = format!("In {} scenarios", scored.len());
    let text = [
        cases::figures(cases, &first_sight::read()?),
        answers(scored),
        table(["What", &head], &rows),
    ]
    .join("\n");
    write_docs(README, "scorecard", &text)
}

pub fn write_try(figures: &str) -> Result<()> {
    write_docs(README, "try", figures)
}
