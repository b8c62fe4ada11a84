//! Styles, and fitting text to the width of the page.

use anstyle::{AnsiColor, Style};
use textwrap::{
    Options, WordSeparator, WordSplitter,
    core::{Word, display_width},
};

use crate::{escape::printable, render::view::claim::Sureness};

pub const WIDTH: usize = 100;

pub const STRONG: Style = Style::new().bold();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();

pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{text}{style:#}")
}

pub fn style_of(sureness: Sureness) -> Style {
    match sureness {
        Sureness::Measured => BAD,
        Sureness::Suspected | Sureness::Unknown => DOUBTFUL,
    }
}

pub fn strong(text: &str) -> String {
    let lines = wrap("", text);
    lines.lines().map(|it| paint(STRONG, it) + "\n").collect()
}

/// Each a paragraph, after `lead`.
pub fn paragraphs(lead: &str, texts: &[String]) -> String {
    texts.iter().map(|text| wrap(lead, text)).collect()
}

/// Cuts `text` to `width` columns.
pub fn clip(text: &str, width: usize) -> String {
    let mut clipped = printable(text);
    if display_width(&clipped) > width {
        while display_width(&clipped) >= width.max(1) {
            clipped.pop();
        }
        clipped.push('…');
    }
    clipped
}

/// The same, but keeps the end, which tells replicas and containers apart.
pub fn clip_start(text: &str, width: usize) -> String {
    let text = printable(text);
    if display_width(&text) <= width {
        return text;
    }
    let mut ends = text.char_indices().map(|(at, _)| &text[at..]);
    format!(
        "…{}",
        ends.find(|end| display_width(end) < width)
            .unwrap_or_default()
    )
}

/// `text` as whole lines that fit the page, the first after `lead` and the rest in line with it.
pub fn wrap(lead: &str, text: &str) -> String {
    let indent = " ".repeat(display_width(lead));
    let options = Options::new(WIDTH)
        .initial_indent(lead)
        .subsequent_indent(&indent);
    let options = options
        .word_splitter(WordSplitter::NoHyphenation)
        .word_separator(WordSeparator::Custom(words));
    textwrap::fill(&printable(text), options) + "\n"
}

/// A name too long for a line breaks after a slash, so that its parts can still be searched for.
/// A number stays with the word after it.
fn words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let is_number =
        |word: &str| word.ends_with(|c: char| c.is_ascii_digit()) && word.parse::<f64>().is_ok();
    let spaces = line.match_indices(' ').map(|(at, _)| at);
    let ends = spaces
        .filter(move |at| !(line[..*at].rsplit([' ', '(']).next()).is_some_and(is_number))
        .map(|at| at + 1);
    let mut start = 0;
    let words = (ends.chain([line.len()]))
        .filter_map(move |end| line.get(std::mem::replace(&mut start, end)..end));
    let parts = words.flat_map(|word| {
        let is_long = display_width(word) > WIDTH - 10;
        word.split_inclusive(move |c| is_long && c == '/')
    });
    Box::new(parts.map(Word::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn workload_text_stays_text() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), r"a\u{1b}[2J\n\u{202e}é");
        assert_eq!(clip("日本語のパス", 7), "日本語…");
    }
}
