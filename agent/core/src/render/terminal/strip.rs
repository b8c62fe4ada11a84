//! The path of the worst failed probe, as one line of characters.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};

use super::lines::{BAD, DOUBTFUL, STRONG, WIDTH, paint, wrap};
use crate::{
    event::{Segment, Split, State},
    render::{view::failures, words::duration},
    report::{Doubt, ProbeReport, Report},
    units::{Span, Time},
};

/// The rest is the indent, the brackets and the deadline's mark.
const COLUMNS: usize = WIDTH - 6;
const DEADLINE: char = '|';

/// What a column can show. No state stands for stretches that were too short to be kept.
type Part = (Option<State>, char, &'static str, Style);

const PARTS: [Part; 6] = [
    (Some(State::Throttled), '#', "throttled", BAD),
    (Some(State::Queued), '~', "queued", DOUBTFUL),
    (
        Some(State::Running),
        '=',
        "running",
        AnsiColor::Green.on_default(),
    ),
    (
        Some(State::Blocked),
        '_',
        "blocked",
        AnsiColor::Blue.on_default(),
    ),
    (Some(State::Unknown), '?', "unknown", Style::new()),
    (None, '.', "short stretches", Style::new()),
];

pub fn worst_probe(report: &Report) -> String {
    let Some((probe, path)) = report.paths.worst(&report.probes) else {
        return String::new();
    };
    let deadline_at_ns = probe
        .deadline_ns
        .map(|ns| ns.saturating_add(path.timer_start_ns))
        // A failure that came well before its deadline would be squeezed into a corner.
        .filter(|ns| *ns / 2 <= probe.time.total_ns);
    let scale_ns = probe.time.total_ns.max(deadline_at_ns.unwrap_or(0));
    let column_of = |ns: u64| (ns as f64 / scale_ns as f64 * COLUMNS as f64).round() as usize;
    let cells = cells(
        &path.segments,
        probe.time.total_ns,
        column_of(probe.time.total_ns),
    );

    let mut bar: Vec<(char, Style)> = cells.iter().map(|part| (part.1, part.3)).collect();
    bar.resize(COLUMNS, (' ', Style::new()));
    let mut label = String::new();
    if let Some((at_ns, deadline_ns)) = deadline_at_ns.zip(probe.deadline_ns) {
        let column = column_of(at_ns).min(COLUMNS);
        bar.insert(column, (DEADLINE, STRONG));
        label = deadline_label(probe, column + "  [".len(), deadline_ns);
    }
    let mut painted = String::new();
    for run in bar.chunk_by(|a, b| a == b) {
        let text: String = run.iter().map(|(mark, _)| mark).collect();
        painted += &paint(run.first().map_or(Style::new(), |cell| cell.1), &text);
    }
    let mut cgroups = report.cgroups.iter();
    let container = cgroups.find(|it| it.id == probe.unit && report.cgroups.len() > 1);
    let heading = failures::longest(probe, container.map(|it| it.label()).as_deref());
    format!(
        "\n{}  [{painted}]\n{label}{}",
        wrap("", &heading),
        legend(probe.time.split, &cells)
    )
}

fn deadline_label(probe: &ProbeReport, column: usize, deadline_ns: u64) -> String {
    let assumed = probe.doubts.contains(&Doubt::AssumedDeadline);
    let assumed = if assumed { "assumed " } else { "" };
    let text = format!("{assumed}deadline, {}", duration(deadline_ns));
    if column + 2 + text.len() <= WIDTH {
        format!("{:column$}^ {text}\n", "")
    } else {
        format!("{:>column$}^\n", text + " ")
    }
}

/// Each column shows one of the states that lie in it: the one drawn least for its time so far.
/// Taking the commonest instead would hide a thread that runs for a tenth of every period.
fn cells(segments: &[Segment], total_ns: u64, columns: usize) -> Vec<&'static Part> {
    let edge = |column: usize| Time((total_ns as u128 * column as u128 / columns as u128) as u64);
    let mut owed = [0.0; PARTS.len()];
    let cell = |column| {
        let span = edge(column).to(edge(column + 1));
        let time_in = |state: Option<State>| {
            let own = segments
                .iter()
                .filter(|segment| state.is_none_or(|state| state == segment.state));
            own.filter_map(|segment| Span::new(Time(segment.at_ns), segment.len_ns).within(span))
                .map(Span::len_ns)
                .fold(0, u64::saturating_add)
        };
        let shares = PARTS.map(|(state, ..)| match state {
            Some(_) => time_in(state),
            None => span.len_ns().saturating_sub(time_in(None)),
        });
        for (owed, ns) in owed.iter_mut().zip(shares) {
            *owed += ns as f64 / span.len_ns().max(1) as f64;
        }
        let present = (0..PARTS.len()).filter(|index| shares[*index] > 0);
        let chosen = present.max_by(|a, b| owed[*a].total_cmp(&owed[*b]));
        let chosen = chosen.unwrap_or(PARTS.len() - 1);
        owed[chosen] -= 1.0;
        &PARTS[chosen]
    };
    (0..columns).map(cell).collect()
}

/// The totals are of the whole path, short stretches included.
fn legend(time: Split, cells: &[&Part]) -> String {
    let mut lines = vec![String::from(" ")];
    for (state, mark, name, _) in PARTS {
        let ns = state.map(|state| match state {
            State::Throttled => time.throttled_ns,
            State::Queued => time.queued_ns,
            State::Running => time.running_ns,
            State::Blocked => time.blocked_ns,
            State::Unknown => time.unknown_ns,
        });
        let entry = match ns {
            Some(ns @ 1..) => format!("{mark} {name} {}", duration(ns)),
            _ if cells.iter().any(|part| part.0 == state) => format!("{mark} {name}"),
            _ => continue,
        };
        match lines.last_mut() {
            Some(line) if line.len() + entry.len() + 3 <= WIDTH => {
                let _ = write!(line, " {entry}  ");
            }
            _ => lines.push(format!("  {entry}  ")),
        }
    }
    let ended = |line: &String| format!("{}\n", line.trim_end());
    lines.iter().map(ended).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        event::Probe,
        testing::{Story, late, seeded},
        units::MS,
    };

    /// Stretches in order, each with its milliseconds. One with no state is left out as too short.
    fn probe_of(stretches: &[(Option<State>, u64)]) -> Probe {
        let (mut time, mut segments) = (Split::default(), Vec::new());
        for &(state, ms) in stretches {
            segments.extend(state.map(|state| Segment {
                at_ns: time.total_ns(),
                len_ns: ms * MS,
                state,
                thread: None,
                wait: None,
                peer: None,
                behind_lock: false,
            }));
            time.add(state.unwrap_or(State::Running), ms * MS);
        }
        let mut probe = late(time);
        probe.critical_path.segments = segments;
        probe
    }

    fn drawn(story: Story) -> Vec<String> {
        let text = worst_probe(&story.report());
        let plain = anstream::adapter::strip_str(&text).to_string();
        plain.lines().skip(1).map(String::from).collect()
    }

    #[test]
    fn the_longest_failure_is_drawn_with_its_deadline() {
        let lines = drawn(
            Story::pod()
                .probe(probe_of(&[(Some(State::Queued), 1200)]))
                .probe(probe_of(&[
                    (Some(State::Throttled), 500),
                    (Some(State::Blocked), 1500),
                ])),
        );
        let [heading, bar, label, legend] = &lines[..] else {
            panic!("{lines:?}")
        };
        assert!(heading.contains("timeout, blocked."), "{heading}");
        assert!(
            bar.starts_with("  [####") && bar.ends_with("____]"),
            "{bar}"
        );
        assert_eq!(bar.find('|'), Some(3 + COLUMNS / 2));
        assert_eq!(bar.find('|'), label.find("^ deadline, 1 s"));
        assert_eq!(legend, "  # throttled 500 ms   _ blocked 1.50 s");
    }

    #[test]
    fn brief_runs_keep_their_share_of_the_bar() {
        let period = [(Some(State::Running), 10), (Some(State::Throttled), 90)];
        let lines = drawn(Story::pod().probe(probe_of(&period.repeat(30))));
        assert!(
            (8..=10).contains(&lines[1].matches('=').count()),
            "{lines:?}"
        );
    }

    #[test]
    fn a_gap_and_a_doubt_are_shown_as_such() {
        let mut probe = probe_of(&[(Some(State::Throttled), 1200), (None, 400)]);
        probe.critical_path.hang_up = Some(Default::default());
        let text = drawn(Story::pod().probe(probe)).join("\n");
        for expected in ["suspected", "....]", ". short stretches"] {
            assert!(text.contains(expected), "{text}");
        }
    }

    #[test]
    fn without_a_failure_nothing_is_drawn() {
        assert!(drawn(Story::pod().passing("/healthz", 900)).is_empty());
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn it_fits_the_page(
            stretches in prop::collection::vec((0..PARTS.len(), 1..900u64), 1..12),
        ) {
            let stretches: Vec<_> = stretches.iter().map(|&(part, ms)| (PARTS[part].0, ms)).collect();
            for line in drawn(Story::pod().probe(probe_of(&stretches))) {
                prop_assert!(line.chars().count() <= WIDTH, "{line}");
            }
        }
    }
}
