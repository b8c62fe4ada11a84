//! Commands to paste: the one that applies a piece of advice, and how any is fitted to the page.

use textwrap::core::display_width;

use super::{
    patch::{Draft, TEMPLATE, Way, object},
    words::WIDTH,
};
use crate::{
    escape::{printable, shell_word},
    event::Owner,
    report::{Advice, Container, Difference, Edit, Report},
};

pub struct Paste {
    pub command: String,
    pub caveat: Option<&'static str>,
}

/// `None` where no one command of kubectl is known to do it.
pub fn to_apply(report: &Report, container: &Container, advice: &Advice) -> Option<Paste> {
    let (names, setup) = (&container.latest.names, &container.latest.setup);
    let name = advice.edited.as_ref().or(names.container.as_ref())?;
    let kubectl = format!("kubectl -n {}", shell_word(names.namespace.as_ref()?));
    let flags = advice.edits.iter().map(|edit| match edit {
        Edit::Limit(to) => Some(format!(" --limits=cpu={to}m")),
        Edit::Request(to) => Some(format!(" --requests=cpu={to}m")),
        _ => None,
    });
    let resources: Option<String> = flags.collect();
    let draft = |in_place| {
        let mut draft = Draft::new(setup.whole_spec.as_ref(), in_place);
        draft.add(name, &advice.edits);
        Some(draft).filter(|it| !it.is_empty())
    };

    let is_disputed = report
        .gaps
        .specs
        .differences
        .iter()
        .any(|(label, difference)| {
            matches!(difference, Difference::Owner { .. }) && *label == container.latest.label()
        });
    let for_the_owner = || {
        let (owner, draft) = (
            setup.owner.as_ref().filter(|_| !is_disputed)?,
            draft(false)?,
        );
        let (way, workload) = (Way::of(owner), object(owner, '/'));
        let (patch, flag) = way.patch(&draft)?;
        let is_plain = way == Way::Merge(TEMPLATE) && draft.is_plain();
        let command = match resources.as_ref().filter(|_| is_plain) {
            Some(flags) => format!("set resources {workload} -c {}{flags}", shell_word(name)),
            None => format!(
                "patch {workload}{flag} -p {}",
                shell_word(&patch.to_string())
            ),
        };
        Some((command, draft.remarks.first().copied()))
    };
    let for_the_pod = || {
        // A static pod has a hash for its UID, and only its file on the node can change it.
        let is_static = names.pod_uid.as_ref().is_some_and(|uid| !uid.contains('-'));
        let pod = Owner {
            kind: "Pod".into(),
            name: (names.pod.clone()).filter(|_| !is_static && resources.is_some())?,
            group: None,
        };
        let patch = shell_word(&draft(true)?.merge_patch(&[]).to_string());
        let command = format!(
            "patch {} --subresource resize -p {patch}",
            object(&pod, ' ')
        );
        let caveat = "That resizes only this pod, so change its manifest too.";
        Some((command, Some(caveat)))
    };
    let (command, caveat) = for_the_owner().or_else(for_the_pod)?;
    Some(Paste {
        command: format!("{kubectl} {command}"),
        caveat,
    })
}

/// `command` as lines that fit the page, and that a shell reads the same.
pub fn lines(indent: usize, command: &str) -> String {
    let mut out = String::new();
    let mut line = " ".repeat(indent);
    // The end of a line may need room for a quote and a backslash.
    let fits = |line: &str, more: &str| display_width(line) + display_width(more) <= WIDTH - 2;
    for word in words(&printable(command)) {
        let room = (WIDTH - 2).checked_sub(display_width(word));
        if !fits(&line, word) && !line.trim().is_empty() {
            let fresh = " ".repeat(room.unwrap_or(indent + 2).min(indent + 2));
            out += &format!("{}\\\n", std::mem::replace(&mut line, fresh));
        }
        // A word that is longer than a line breaks after a comma or a slash, if it can.
        let mut rest = word;
        for (piece, is_quoted) in pieces(word) {
            let run = rest.split_inclusive([',', '/']).next();
            let may_start_run = line.ends_with([',', '/']);
            let next = run.filter(|run| may_start_run && fits("'", run));
            if !fits(&line, next.unwrap_or(piece)) {
                // Within a word, an indent would split it.
                let quote = if is_quoted { "'" } else { "" };
                out += &format!("{}{quote}\\\n", std::mem::replace(&mut line, quote.into()));
            }
            line += piece;
            rest = rest.strip_prefix(piece).unwrap_or_default();
        }
    }
    out + &line + "\n"
}

/// Each character, or a backslash with the one that it escapes, and whether a quote is open before it.
fn pieces(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let (mut rest, mut is_quoted) = (text, false);
    std::iter::from_fn(move || {
        let length = if rest.starts_with('\\') && !is_quoted {
            2
        } else {
            1
        };
        let end = rest
            .char_indices()
            .nth(length)
            .map_or(rest.len(), |(at, _)| at);
        let (piece, was_quoted);
        ((piece, rest), was_quoted) = (rest.split_at(end), is_quoted);
        is_quoted ^= piece == "'";
        (!piece.is_empty()).then_some((piece, was_quoted))
    })
}

/// Each with the space after it.
fn words(command: &str) -> Vec<&str> {
    let (mut words, mut start, mut end) = (Vec::new(), 0, 0);
    for (piece, is_quoted) in pieces(command) {
        end += piece.len();
        if piece == " " && !is_quoted || end == command.len() {
            words.extend(command.get(start..end));
            start = end;
        }
    }
    words
}
