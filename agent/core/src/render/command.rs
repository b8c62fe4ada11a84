//! Commands to paste: the one that applies a piece of advice, and how any is fitted to the page.

use serde_json::json;
use textwrap::core::display_width;

use super::{patch, words::WIDTH};
use crate::{
    escape::{printable, shell_word},
    report::{Advice, Container, Difference, Edit, Report},
};

pub struct Paste {
    pub command: String,
    pub caveat: Option<&'static str>,
}

/// The workloads whose pod template can be changed, and is at `spec.template`.
const TEMPLATED: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];

/// `None` where no one command of kubectl is known to do it.
pub fn to_apply(report: &Report, container: &Container, advice: &Advice) -> Option<Paste> {
    let (names, setup) = (&container.latest.names, &container.latest.setup);
    let name = names
        .container
        .as_ref()
        .filter(|_| !advice.edits.is_empty())?;
    let kubectl = format!("kubectl -n {}", shell_word(names.namespace.as_ref()?));
    let is_sidecar = setup.spec.as_ref().is_some_and(|spec| spec.sidecar);
    let flags = advice.edits.iter().map(|edit| match edit {
        Edit::Limit(to) => Some(format!(" --limits=cpu={to}m")),
        Edit::Request(to) => Some(format!(" --requests=cpu={to}m")),
        _ => None,
    });
    let resources: Option<String> = flags.collect();
    let spec = patch::pod_spec(&advice.edits, name, is_sidecar)?;

    let is_disputed = report
        .gaps
        .specs
        .differences
        .iter()
        .any(|(label, difference)| {
            matches!(difference, Difference::Owner { .. }) && *label == container.latest.label()
        });
    let owner = setup.owner.as_ref().filter(|_| !is_disputed);
    let Some(owner) = owner.filter(|it| TEMPLATED.contains(&it.kind.as_str())) else {
        // A static pod has a hash for its UID, and only its file on the node can change it.
        let is_static = names.pod_uid.as_ref().is_some_and(|uid| !uid.contains('-'));
        let pod = shell_word(names.pod.as_ref().filter(|_| !is_static)?);
        let body = shell_word(&json!({ "spec": spec }).to_string());
        return resources.map(|_| Paste {
            command: format!("{kubectl} patch pod {pod} --subresource resize -p {body}"),
            caveat: Some("That resizes only this pod, so change its manifest too."),
        });
    };
    let workload = shell_word(&format!("{}/{}", owner.kind.to_lowercase(), owner.name));
    let body = shell_word(&json!({ "spec": { "template": { "spec": spec } } }).to_string());
    let name = shell_word(name);
    Some(Paste {
        command: match resources.filter(|_| !is_sidecar) {
            Some(flags) => format!("{kubectl} set resources {workload} -c {name}{flags}"),
            None => format!("{kubectl} patch {workload} -p {body}"),
        },
        caveat: (advice.edits.iter().any(patch::lacks_query))
            .then_some("Add any query or headers that the probe needs, as a capture keeps none."),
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
