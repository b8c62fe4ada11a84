//! The report on one screen: the answer, the change to make, the evidence. `--details` has the rest.

mod evidence;
mod steps;

use super::{
    answer::{answer, named_answer, of_containers},
    changes::try_commands,
    command, experiment,
    notes::notes,
    requests, restart,
    text::strong,
    words::{STRONG, count, duration, paint, percent, wrap},
};
use crate::report::{Container, Report};

const MAX_HURT: usize = 4;
const MAX_LISTED: usize = 12;
/// Notes that cannot change how the answer is read. Any other is shown.
const MINOR_NOTES: [&str; 4] = [
    "unplaced_windows",
    "from_inside",
    "undecided",
    "probes_omitted",
];
/// The width of the margin, where the labels are.
const MARGIN: usize = 9;

pub fn brief(report: &Report) -> String {
    let all = Container::all(report);
    let is_news = |it: &&Container| it.is_hurt() || it.latest.setup.is_tried;
    let (mut hurt, mut others): (Vec<_>, Vec<_>) = all.iter().partition(is_news);
    // Where none is hurt, the one that came nearest shows its figures.
    if hurt.is_empty() && !others.is_empty() {
        hurt.push(others.remove(0));
    }

    let mut out = strong(&match &report.experiment {
        Some(_) => answer(report),
        None => named_answer(report),
    });
    out.extend(requests::remarks(report).iter().map(|it| wrap("", it)));
    out.extend(report.experiment.as_ref().map(experiment::text));
    for container in hurt.iter().take(MAX_HURT) {
        out += "\n";
        let is_tried = container.latest.setup.is_tried;
        if hurt.len() > 1 && !is_tried {
            out += &strong(&of_containers(&[container]));
        } else if all.len() > 1 && !is_news(container) {
            out += &strong(&container.latest.label());
        }
        out += &steps::steps(report, container);
        // The phases are the evidence, and figures summed over their limits would mislead.
        if !is_tried {
            out += &labelled("Because", &evidence::evidence(report, container));
        }
    }
    if let Some(rest @ [_, ..]) = hurt.get(MAX_HURT..) {
        out += &format!("\n{}", labelled("Also hit", &list(report, rest)));
    }
    if !others.is_empty() {
        out += &format!("\n{}", labelled("Others", &list(report, &others)));
    }

    out += "\n";
    let (minor, major): (Vec<_>, Vec<_>) =
        (notes(report).into_iter()).partition(|note| MINOR_NOTES.contains(&note.code));
    out.extend(major.iter().map(|it| labelled("Note", &indented(&it.text))));
    out + &more(report, minor.len()) + &trials(report)
}

/// A paragraph beside the margin.
fn indented(text: &str) -> String {
    wrap(&" ".repeat(MARGIN), text)
}

/// Writes `label` in the margin of the first line.
fn labelled(label: &str, lines: &str) -> String {
    let gap = " ".repeat(MARGIN.saturating_sub(label.len()));
    match lines.strip_prefix(&" ".repeat(MARGIN)) {
        Some(rest) => format!("{}{gap}{rest}", paint(STRONG, label)),
        None => lines.into(),
    }
}

/// A line for each.
fn list(report: &Report, containers: &[&Container]) -> String {
    let line = |container: &&Container| {
        let tally = container.tally();
        let mut facts = vec![match tally.decided() {
            0 if tally.probes > 0 => "no probe with a known result".into(),
            0 => "no probe seen".into(),
            seen => format!("{} of {} failed", tally.failed, count(seen, "probe")),
        }];
        facts.extend((tally.near_misses > 0).then(|| format!("{} nearly did", tally.near_misses)));
        facts.extend(container.restarts.last().map(|it| restart::reason(it)));
        facts.push(match container.periods() {
            (0, _) if container.sum(|it| it.stalled_ns) == 0 => "not throttled".into(),
            (0, _) => "throttled briefly".into(),
            (some, all) => format!("throttled in {} of periods", percent(some, all)),
        });
        let label = container.latest.label();
        indented(&format!("{label}: {}.", facts.join(", "))) + &evidence::ports(report, container)
    };
    let mut out = String::from_iter(containers.iter().take(MAX_LISTED).map(line));
    if let more @ 1.. = containers.len().saturating_sub(MAX_LISTED) {
        out += &indented(&format!("{more} more are in --json."));
    }
    out
}

/// What a report that cannot tell ends with.
fn trials(report: &Report) -> String {
    let proposals = report.experiments.iter().take(MAX_HURT);
    let mut commands = Vec::from_iter(proposals.map(try_commands));
    // With several containers, one way for each is enough.
    if commands.len() > 1 {
        commands.iter_mut().for_each(|ways| ways.truncate(1));
    }
    let text = match &commands[..] {
        [] => return String::new(),
        [ways] if ways.len() > 1 => {
            "Either command raises the limit for a few minutes, compares, and puts it back:"
        }
        _ => "This raises the limit for a few minutes, compares, and puts it back:",
    };
    let lines = commands
        .iter()
        .flatten()
        .map(|it| command::lines(MARGIN + 2, it));
    labelled("Settle", &indented(text)) + &String::from_iter(lines)
}

fn more(report: &Report, minor_notes: usize) -> String {
    let start = report.start.get(..19).unwrap_or_default().replace('T', " ");
    let notes = match minor_notes {
        0 => String::new(),
        some => format!(" ({})", count(some as u64, "minor note")),
    };
    let traced = duration(report.duration_ns);
    let text = format!("Traced for {traced} from {start} UTC. More: --details{notes}, --html FILE");
    wrap("", &text)
}
