//! The results as Markdown.

use throttletrace_tests::markdown::table;

use crate::scenario::{Group, Truth};
use crate::score::{ALERT_PERCENT, Score, Scored};
use crate::verdicts::Cause;

/// `unscored` has the name of each scenario that could not be scored, and the reason.
pub fn render(scored: &[Scored], unscored: &[(&str, String)]) -> String {
    let mut sections = vec![
        format!("### Figures\n\n{}\n{}", figures(scored), rules(scored)),
        format!("### Scenarios\n\n{}", scenarios(scored)),
    ];
    let shortfalls = String::from_iter(scored.iter().filter_map(|one| {
        let (name, count) = (&one.record.name, one.shortfalls.len());
        let first = one.shortfalls.first()?;
        Some(format!(
            "- `{name}` ({count} of {}): {first}\n",
            one.score.failed
        ))
    }));
    if !shortfalls.is_empty() {
        sections.push(format!(
            "### Wrong, missed or only suspected\n\nWith the report's words for the first such probe.\n\n{shortfalls}"
        ));
    }
    if !unscored.is_empty() {
        let lines = unscored
            .iter()
            .map(|(name, why)| format!("- `{name}`: {why}\n"));
        sections.push(format!("### Not scored\n\n{}", String::from_iter(lines)));
    }
    sections.join("\n")
}

fn total(scored: &[Scored], groups: &[Group]) -> Score {
    let chosen = scored
        .iter()
        .filter(|one| groups.contains(&one.record.group));
    chosen.map(|one| one.score).sum()
}

fn share(part: u32, whole: u32) -> String {
    match (part * 1000).checked_div(whole) {
        Some(permille) => format!("{part} of {whole} ({}.{}%)", permille / 10, permille % 10),
        None => "none".into(),
    }
}

fn figures(scored: &[Scored]) -> String {
    let [exec, busy, spin] = [Group::Exec, Group::BusyGoOrNode, Group::WallClockSpin]
        .map(|group| total(scored, &[group]));
    let main = total(scored, &[Group::Main, Group::Exec]);
    let both: Score = [main, busy].into_iter().sum();
    let decoys = scored.iter().filter(|one| one.is_decoy()).count();
    let agreeing = scored
        .iter()
        .filter(|one| one.score.miscounted() == 0)
        .count();
    let row = |what: &str, value: String, goal: &str| [what.into(), value, goal.into()];
    table(
        ["Figure", "Result", "Goal"],
        &[
            row(
                "Scenarios scored",
                format!("{}, with {decoys} decoys", scored.len()),
                "",
            ),
            row(
                "Wrong `measured` verdicts, wall-clock spin aside",
                both.wrong_measured.to_string(),
                "0",
            ),
            row(
                "Timeouts caused by throttling, attributed to it",
                share(both.attributed, both.throttled_timeouts),
                "98%",
            ),
            row(
                "Right cause as `measured`, outside busy Go and Node",
                share(main.right_measured, main.failed),
                "95%",
            ),
            row(
                "The same, for exec probes alone",
                share(exec.right_measured, exec.failed),
                "",
            ),
            row(
                "Busy Go and Node: right cause",
                share(busy.right(), busy.failed),
                "",
            ),
            row(
                "Busy Go and Node: right cause as `measured`",
                share(busy.right_measured, busy.failed),
                "",
            ),
            row(
                "Wall-clock spin: right cause",
                share(spin.right(), spin.failed),
                "",
            ),
            row(
                "Scenarios whose failed probes are the prober's exactly",
                format!("{agreeing} of {}", scored.len()),
                "all",
            ),
        ],
    )
}

fn rules(scored: &[Scored]) -> String {
    let rows = [
        (
            "All scenarios",
            &[
                Group::Main,
                Group::Exec,
                Group::BusyGoOrNode,
                Group::WallClockSpin,
            ][..],
        ),
        ("Busy Go and Node", &[Group::BusyGoOrNode]),
    ]
    .map(|(name, groups)| {
        let score = total(scored, groups);
        let of_failed = |right| share(right, score.failed);
        [
            name.into(),
            of_failed(score.right_by_us),
            of_failed(score.right_by_periods),
            of_failed(score.right_by_overlap),
        ]
    });
    let periods = format!("Over {ALERT_PERCENT}% of periods");
    table(
        [
            "Throttling or not?",
            "throttletrace",
            &periods,
            "Overlapped a window",
        ],
        &rows,
    )
}

fn scenarios(scored: &[Scored]) -> String {
    let rows = scored.iter().map(|Scored { record, score, .. }| {
        let truth = match record.truth {
            Truth::Limit(cause) if cause != Cause::Throttling => {
                format!("{cause} by limit")
            }
            Truth::Limit(cause) | Truth::Other(cause) => cause.to_string(),
            Truth::Harmless => "no failure".into(),
        };
        let by_certainty = |measured, suspected| match (measured, suspected) {
            (0, 0) => String::new(),
            (measured, 0) => format!("{measured}"),
            (0, suspected) => format!("{suspected}?"),
            (measured, suspected) => format!("{measured} + {suspected}?"),
        };
        [
            record.name.clone(),
            truth,
            format!("{}%", record.throttled_percent),
            score.failed.to_string(),
            (score.failed - score.missed + score.invented).to_string(),
            by_certainty(score.right_measured, score.right_suspected),
            by_certainty(score.wrong_measured, score.wrong_suspected),
            score.right_by_periods.to_string(),
            score.right_by_overlap.to_string(),
        ]
    });
    let legend = "Throttled is the share of periods. The rest count probes: those that failed by the prober's record\n\
        and by ours, our right and wrong causes (`?` is `suspected`), and each simple rule's right answers.";
    let head = [
        "Scenario",
        "Truth",
        "Throttled",
        "Failed",
        "Ours",
        "Right",
        "Wrong",
        "Periods",
        "Overlap",
    ];
    format!("{legend}\n\n{}", table(head, &Vec::from_iter(rows)))
}
