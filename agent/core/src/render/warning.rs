//! A pod's report as the one line of a Kubernetes Event.

use super::view::{
    View,
    claim::{Claim, Sureness},
    section::Section,
};
use crate::{escape::printable, report::Report};

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;
/// So that the causes and a fix always have room after it.
const MAX_ANSWER_BYTES: usize = 360;
const MAX_CAUSES: usize = 2;
const MAX_CONTAINERS: usize = 2;

pub struct Warning {
    /// What exporters filter by, so these are a promise (docs/events.md).
    pub reason: &'static str,
    /// In the order in which they are read.
    parts: Vec<(Need, String)>,
}

/// What gives way first comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// Cut short if need be.
    Verdict,
    /// From here on, a part is whole or left out, as half a command could do harm.
    Fix,
    Command,
    Remark,
}

impl Warning {
    pub fn of(report: &Report) -> Self {
        let view = View::of(report);
        let mut parts = vec![(
            Need::Verdict,
            clip(&printable(&view.named_answer), MAX_ANSWER_BYTES),
        )];
        let hurt = Vec::from_iter(view.sections.iter().filter(|it| it.container.is_hurt()));
        for section in hurt.iter().take(MAX_CONTAINERS) {
            let whose = match (&section.container.latest.names.container, hurt.len()) {
                (Some(name), 2..) => format!(" in {name}"),
                _ => String::new(),
            };
            parts.extend(causes(section).map(|it| (Need::Verdict, format!("Cause{whose}: {it}."))));
            parts.extend(fixes(report, section, &whose));
        }
        let notes = view.notes.iter().filter(|it| !it.is_minor());
        parts.extend(notes.map(|it| {
            (
                Need::Remark,
                format!("Note: {}.", it.text.trim_end_matches('.')),
            )
        }));
        Self {
            reason: reason(report),
            parts,
        }
    }

    /// `ending` says where the incident is, and is always kept.
    pub fn note(&self, ending: &str) -> String {
        let ending = clip(&printable(ending), MAX_NOTE_BYTES / 3);
        let mut room = MAX_NOTE_BYTES - ending.len();
        let mut by_need = Vec::from_iter(self.parts.iter().enumerate());
        by_need.sort_by_key(|(_, (need, _))| *need);
        let mut kept = Vec::new();
        for (place, (need, text)) in by_need {
            let text = match need {
                Need::Verdict => clip(&printable(text), room.saturating_sub(1)),
                _ => printable(text),
            };
            match room.checked_sub(text.len() + 1) {
                Some(left) => room = left,
                // No command comes without its fix.
                None => break,
            }
            kept.push((place, text + " "));
        }
        kept.sort();
        String::from_iter(kept.into_iter().map(|(_, text)| text)) + &ending
    }
}

/// Throttling is named only where it is behind half of the failures or more.
fn reason(report: &Report) -> &'static str {
    let tally = &report.summary;
    let all = tally.timeouts_caused + tally.throttling_contributed;
    let suspected = tally.timeouts_caused_suspected + tally.throttling_contributed_suspected;
    let is_half = |some: u64| some > 0 && 2 * some >= tally.failed;
    match (is_half(all - suspected), is_half(all)) {
        (true, _) => "CPUThrottling",
        (_, true) => "CPUThrottlingSuspected",
        _ => "ProbeFailures",
    }
}

/// The commonest first, each with how sure it is.
fn causes(section: &Section) -> Option<String> {
    let mut counts: Vec<(&Claim, u64)> = Vec::new();
    let failures = Some(&section.failures).filter(|it| !it.are_near_misses)?;
    for group in &failures.groups {
        match counts.iter_mut().find(|(cause, _)| **cause == group.cause) {
            Some((_, count)) => *count += group.count,
            None => counts.push((&group.cause, group.count)),
        }
    }
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let phrase = |(cause, count): &(&Claim, u64)| {
        let sure = match cause.sureness {
            Sureness::Measured => " (measured)",
            Sureness::Suspected | Sureness::Unknown => "",
        };
        match counts.len() {
            1 => format!("{cause}{sure}"),
            _ => format!("{count} x {cause}{sure}"),
        }
    };
    let named = Vec::from_iter(counts.iter().take(MAX_CAUSES).map(phrase));
    (!named.is_empty()).then(|| named.join(", "))
}

fn fixes(report: &Report, section: &Section, whose: &str) -> Vec<(Need, String)> {
    let (fixes, mut parts) = (&section.fixes, Vec::new());
    let path = &section.container.latest.path;
    let has_advice = report.advice.iter().any(|it| it.cgroup == *path);
    // With no advice, the one step only points at the trial.
    let cures = (fixes.cures.iter()).filter(|_| has_advice || fixes.trial.is_none());
    for (place, step) in cures.enumerate() {
        let (label, need) = match (place, step.is_alternative) {
            (0, _) => ("Do this", Need::Fix),
            (_, true) => ("Or", Need::Command),
            (_, false) => ("And", Need::Fix),
        };
        let sentences = [Some(&step.gist), step.left_open.as_ref()];
        let text = Vec::from_iter(sentences.into_iter().flatten().cloned()).join(" ");
        parts.push((need, format!("{label}{whose}: {text}")));
        if let Some(paste) = &step.paste {
            let caveat = paste.caveat.map_or(String::new(), |it| format!(" {it}"));
            parts.push((Need::Command, format!("Run `{}`.{caveat}", paste.command)));
        }
    }
    if let Some(command) = fixes.trial.as_ref().and_then(|(_, ways)| ways.first()) {
        let need = if has_advice { Need::Command } else { Need::Fix };
        parts.push((need, format!("To settle the cause, run `{command}`.")));
    }
    parts.extend((fixes.stopgap()).map(|it| (Need::Remark, it)));
    parts
}

fn clip(text: &str, bytes: usize) -> String {
    match text.len() <= bytes {
        true => text.into(),
        false => text[..text.floor_char_boundary(bytes.saturating_sub(3))].to_owned() + "...",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Story;

    const ENDING: &str = "Incident: one.jsonl.";

    fn three(path: &str, throttled: u64, running: u64, blocked: u64) -> Report {
        let again = |story: Story, _| story.timeout(path, throttled, running, blocked);
        (0..3).fold(Story::throttled_pod(), again).report()
    }

    #[test]
    fn it_starts_as_the_report_does_and_has_the_fix_with_its_number() {
        let report = three("/healthz", 1300, 150, 0);
        let warning = Warning::of(&report);
        let note = warning.note(ENDING);
        let limit = report.advice.iter().find_map(|it| it.millicores).unwrap();
        assert_eq!(warning.reason, "CPUThrottling");
        assert!(note.starts_with(&View::of(&report).named_answer), "{note}");
        assert!(note.contains("Cause: throttling (measured)."), "{note}");
        assert!(note.contains(&format!(" to {limit}m")), "{note}");
        assert!(note.ends_with(ENDING), "{note}");
    }

    #[test]
    fn a_decoy_gets_its_own_cause() {
        let warning = Warning::of(&three("/healthz", 90, 5, 2000));
        let note = warning.note(ENDING);
        assert_eq!(warning.reason, "ProbeFailures");
        assert!(note.contains("Cause: blocked"), "{note}");
        assert!(!note.contains("Raise limits.cpu"), "{note}");
    }

    #[test]
    fn long_or_hostile_text_neither_overflows_nor_cuts_a_command() {
        for length in 0..400 {
            let text = "é\n\x1b".repeat(length / 4) + &"x".repeat(length % 4);
            let warning = Warning {
                reason: "",
                parts: vec![
                    (Need::Verdict, text.clone()),
                    (Need::Command, "`a whole command`".into()),
                    (Need::Verdict, text),
                ],
            };
            let note = warning.note(ENDING);
            assert!(note.len() <= MAX_NOTE_BYTES && note.ends_with(ENDING));
            assert!(!note.contains(char::is_control), "{note}");
            assert_eq!(note.matches('`').count() % 2, 0, "{note}");
        }
    }
}
