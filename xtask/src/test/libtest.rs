//! Reads what a libtest harness printed.

#[derive(Debug, Default, PartialEq)]
pub struct Results {
    pub passed: usize,
    pub failed: usize,
    pub ignored: usize,
    /// Each failed test's name, with the start of its message.
    pub failures: Vec<String>,
    /// Each ignored test's name and reason.
    pub reasons: Vec<(String, String)>,
}

/// Adds up every harness in `output`. The counts are the harnesses' own.
pub fn parse(output: &str) -> Results {
    let mut results = Results::default();
    let mut in_failure_list = false;
    for line in output.lines() {
        if let Some(summary) = line.strip_prefix("test result: ") {
            results.passed += count(summary, " passed");
            results.failed += count(summary, " failed");
            results.ignored += count(summary, " ignored");
        } else if let Some(skip) = ignored(line) {
            results.reasons.push(skip);
        }
        // The list is more dependable than `... FAILED`, which a test's own output can split.
        match line.strip_prefix("    ") {
            Some(name) if in_failure_list => results.failures.push(failure(output, name)),
            _ => in_failure_list = line == "failures:",
        }
    }
    results
}

/// A CI service may show only the end of the log, so the summary has to say why a test failed.
fn failure(output: &str, name: &str) -> String {
    const MOST_CHARS: usize = 400;
    let heading = format!("---- {name} ");
    let section = output.lines().skip_while(|it| !it.starts_with(&heading));
    let lines = (section.skip(1)).take_while(|it| !it.starts_with("---- ") && *it != "failures:");
    let message = Vec::from_iter(lines.flat_map(str::split_whitespace)).join(" ");
    format!("{name}: {message:.MOST_CHARS$}")
}

fn count(summary: &str, label: &str) -> usize {
    summary
        .split(';')
        .find_map(|part| part.strip_suffix(label)?.rsplit(' ').next()?.parse().ok())
        .unwrap_or(0)
}

fn ignored(line: &str) -> Option<(String, String)> {
    let (name, outcome) = line.strip_prefix("test ")?.split_once(" ... ")?;
    let reason = match outcome.strip_prefix("ignored")? {
        "" => "no reason given",
        // libtest puts it after a comma, and libtest-mimic in brackets.
        rest => rest
            .strip_prefix(", ")
            .or_else(|| rest.strip_prefix(" (")?.strip_suffix(')'))?,
    };
    Some((name.trim().to_owned(), reason.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn harnesses_are_added_up_with_names_and_reasons() {
        let output = "\
test windows::exact ... ok
test probes::ipv6   ... ignored (there is no ::1)
test slow ... ignored, takes an hour
test result: ok. 1 passed; 0 failed; 2 ignored; 0 measured; 3 filtered out; finished in 1.00s
test causes::sleep ... some noise
FAILED

failures:

---- causes::sleep ----
    an indented message

failures:
    causes::sleep

test result: FAILED. 12 passed; 1 failed; 0 ignored; 0 measured; 0 filtered out; finished in 2s
";
        let expected = Results {
            passed: 13,
            failed: 1,
            ignored: 2,
            failures: vec!["causes::sleep: an indented message".into()],
            reasons: vec![
                ("probes::ipv6".into(), "there is no ::1".into()),
                ("slow".into(), "takes an hour".into()),
            ],
        };
        assert_eq!(parse(output), expected);
    }
}
