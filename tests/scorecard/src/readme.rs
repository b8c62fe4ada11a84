//! The README's figures of accuracy.

use anyhow::Result;
use throttletrace_tests::markdown::{table, write_docs};

use crate::score::{ALERT_PERCENT, Scored};
use crate::table::{answers, share, total};
use crate::trial::{Applied, Trial};
use crate::{scenario::Group, scenarios};

const README: &str = "../README.md";

pub fn write_verdicts(scored: &[Scored], trials: &[(&str, Trial)]) -> Result<()> {
    let all = total(scored, None);
    let is_third_party = |name: &str| {
        let mut all = scenarios::all().into_iter();
        all.any(|it| it.name == name && it.groups().contains(&Group::ThirdParty))
    };
    let advice = |wanted: &dyn Fn(&str) -> bool| {
        let chosen = trials.iter().filter(|(name, _)| wanted(name));
        let passes = |(_, it): &&(_, Trial)| it.millicores.as_ref().is_some_and(Applied::passes);
        share(
            chosen.clone().filter(passes).count() as u32,
            chosen.count() as u32,
        )
    };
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
            format!(
                "in {} scenarios, and in {} on third-party servers",
                advice(&|_| true),
                advice(&is_third_party),
            ),
        ],
    ];
    let head = format!("In {} scenarios", scored.len());
    let text = format!("{}\n{}", answers(scored), table(["What", &head], &rows));
    write_docs(README, "scorecard", &text)
}

pub fn write_try(figures: &str) -> Result<()> {
    write_docs(README, "try", figures)
}
