//! Numbers and names as a person reads them.

use anstyle::{AnsiColor, Style};
use textwrap::{
    Options, WordSeparator, WordSplitter,
    core::{Word, display_width},
};

use crate::escape::printable;
use crate::units::{MS, SECOND};

pub const WIDTH: usize = 100;

pub const STRONG: Style = Style::new().bold();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();

pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{text}{style:#}")
}

pub fn duration(ns: u64) -> String {
    let (ms, seconds) = (ns as f64 / MS as f64, ns as f64 / SECOND as f64);
    match ns {
        0 => "0 ms".into(),
        _ if ns < MS / 20 => format!("{} µs", ns.div_ceil(1000)),
        _ if ns.is_multiple_of(SECOND) || seconds >= 600.0 => format!("{seconds:.0} s"),
        _ if ms < 9.95 && !ns.is_multiple_of(MS) => format!("{ms:.1} ms"),
        _ if ms < 999.5 => format!("{ms:.0} ms"),
        _ if seconds < 9.995 => format!("{seconds:.2} s"),
        _ => format!("{seconds:.1} s"),
    }
}

/// Such as "60 to 180 ms".
pub fn range(least_ns: u64, most_ns: u64) -> String {
    let (least, most) = (duration(least_ns), duration(most_ns));
    match (least.split_once(' '), most.split_once(' ')) {
        _ if least == most => least,
        (Some((number, unit)), Some((_, same))) if unit == same => format!("{number} to {most}"),
        _ => format!("{least} to {most}"),
    }
}

/// Rounded down, so that it never reaches a mark that the true share does not.
pub fn percent(part: u64, whole: u64) -> String {
    match u128::from(part) * 100 / u128::from(whole.max(1)) {
        0 if part > 0 => "under 1%".into(),
        share => format!("{share}%"),
    }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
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

/// The time of day in an RFC 3339 time, to the millisecond.
pub fn time_of_day(time: &str) -> &str {
    time.get(11..23).unwrap_or("?")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_about_three_digits() {
        let shown = [
            0,
            12_000,
            400_000,
            20 * MS,
            88_400_000,
            999_700_000,
            SECOND,
            1_304 * MS,
            61_240 * MS,
        ]
        .map(duration);
        assert_eq!(
            shown,
            [
                "0 ms", "12 µs", "0.4 ms", "20 ms", "88 ms", "1.00 s", "1 s", "1.30 s", "61.2 s"
            ]
        );
    }

    #[test]
    fn workload_text_stays_text() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), r"a\u{1b}[2J\n\u{202e}é");
        assert_eq!(clip("日本語のパス", 7), "日本語…");
    }
}
