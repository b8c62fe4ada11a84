//! Fits a command to the page.

use textwrap::core::display_width;

use super::lines::WIDTH;
use crate::escape::printable;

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
