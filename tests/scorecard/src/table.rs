//! The results as Markdown.

use throttletrace_tests::markdown::table;
use throttletrace_tests::report::Cause;

use crate::scenario::{Group, Truth};
use crate::score::{ALERT_PERCENT, Score, Scored};

const GROUPS: [(&str, Option<Group>); 8] = [
    ("All scenarios", None),
    ("Our own servers", Some(Group::OwnServers)),
    ("Third-party servers", Some(Group::ThirdParty)),
    ("Probes of public charts", Some(Group::Charts)),
    (
        "Those named `first-`, after tuning",
        Some(Group::FirstSight),
    ),
    ("Busy Go and Node", Some(Group::BusyGoOrNode)),
    ("Exec probes", Some(Group::Exec)),
    ("Cases from the field", Some(Group::FieldCases)),
];

/// `unscored` has the name of each scenario that could not be scored, and the reason.
pub fn render(scored: &[Scored], unscored: &[(&str, String)]) -> String {
    let mut sections = vec![
        format!(
            "### Figures\n\n{}\n{}\n{}",
            figures(scored),
            answers(scored),
            rules(scored)
        ),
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
            "### Wrong, missed, undecided or only suspected\n\nWith the report's words for the first such probe.\n\n{shortfalls}"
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

/// Those that have a scenario.
fn groups(scored: &[Scored]) -> impl Iterator<Item = (&'static str, Option<Group>)> {
    let has = |group| scored.iter().any(|one| one.record.is_in(group));
    (GROUPS.into_iter()).filter(move |(_, group)| group.is_none_or(has))
}

pub fn total(scored: &[Scored], group: Option<Group>) -> Score {
    let chosen = (scored.iter()).filter(|one| group.is_none_or(|group| one.record.is_in(group)));
    chosen.map(|one| one.score).sum()
}

pub fn share(part: u32, whole: u32) -> String {
    match (part * 1000).checked_div(whole) {
        Some(permille) => format!("{part} of {whole} ({}.{}%)", permille / 10, permille % 10),
        None => "none".into(),
    }
}

fn figures(scored: &[Scored]) -> String {
    let all = total(scored, None);
    let [replies, busy] =
        [Group::Replies, Group::BusyGoOrNode].map(|group| total(scored, Some(group)));
    let count = |which: fn(&Scored) -> bool| scored.iter().filter(|one| which(one)).count();
    let (scenarios, suspected) = (scored.len(), all.right_suspected + all.wrong_suspected);
    let rows = [
        (
            "Scenarios scored",
            format!("{scenarios}, with {} decoys", count(Scored::is_decoy)),
            "",
        ),
        ("Wrong and `measured`", all.wrong_measured.to_string(), "0"),
        (
            "Other causes blamed on throttling, suspicions included",
            share(all.false_blames, all.other_causes),
            "under 3%",
        ),
        (
            "Right cause as `measured`, where the server replies in the end",
            share(replies.right_measured, replies.failed),
            "95%",
        ),
        (
            "Busy Go and Node: right cause as `measured`",
            share(busy.right_measured, busy.failed),
            "75%",
        ),
        (
            "`suspected` verdicts that are right",
            share(all.right_suspected, suspected),
            "90%",
        ),
        (
            r#""Throttling or not?" right, with "cannot tell" as a miss"#,
            share(all.right_by_us, all.failed),
            "95%",
        ),
        (
            "Timeouts caused by throttling, attributed to it or suspected of it",
            share(all.attributed, all.throttled_timeouts),
            "",
        ),
        (
            "`without_limit` contains the time measured with no limit",
            share(all.intervals_right, all.intervals),
            "",
        ),
        (
            "The wait is named, where the scenario says which",
            share(all.waits_named, all.waits),
            "",
        ),
        (
            "Scenarios whose probes are the prober's exactly",
            format!(
                "{} of {scenarios}",
                count(|one| one.score.miscounted() == 0)
            ),
            "all",
        ),
    ];
    let rows = rows.map(|(what, value, goal)| [what.into(), value, goal.into()]);
    table(["Figure", "Result", "Goal"], &rows)
}

pub fn answers(scored: &[Scored]) -> String {
    let rows = groups(scored).map(|(name, group)| {
        let score = total(scored, group);
        let of_failed = |count: u32| match (count * 100).checked_div(score.failed) {
            Some(percent) if count > 0 => format!("{count} ({percent}%)"),
            _ => count.to_string(),
        };
        [
            name.into(),
            score.failed.to_string(),
            of_failed(score.right_measured),
            of_failed(score.right_suspected),
            of_failed(score.cannot_tell),
            of_failed(score.wrong_suspected),
            of_failed(score.wrong_measured),
        ]
    });
    let head = [
        "Failed probes",
        "All",
        "Certain and right",
        "Suspected and right",
        "Cannot tell",
        "Suspected and wrong",
        "Certain and wrong",
    ];
    table(head, &Vec::from_iter(rows))
}

fn rules(scored: &[Scored]) -> String {
    let rows = groups(scored).map(|(name, group)| {
        let score = total(scored, group);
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
        &Vec::from_iter(rows),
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
            by_certainty(score.cannot_tell, 0),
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
        "Cannot tell",
        "Wrong",
        "Periods",
        "Overlap",
    ];
    format!("{legend}\n\n{}", table(head, &Vec::from_iter(rows)))
}
