//! Numbers and names as a person reads them.

use crate::units::{MS, SECOND};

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

/// The first few names, and how many more there are.
pub fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 8;
    let more = names.len().saturating_sub(SHOWN);
    let mut shown = Vec::from_iter(names.take(SHOWN));
    shown.extend((more > 0).then(|| format!("{more} more")));
    match shown.split_last() {
        None => "none".into(),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
    }
}

pub fn capitalized(text: &str) -> String {
    let (initial, rest) = text.split_at_checked(1).unwrap_or(("", text));
    initial.to_uppercase() + rest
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
}
