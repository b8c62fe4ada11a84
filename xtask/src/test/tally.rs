//! Counts what passed, failed and was skipped, across all steps.

use std::env;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;

use super::libtest;
use crate::command::Transcript;

/// How the reason begins for a test that the product is known to fail.
pub const KNOWN_MISS: &str = "known miss";

#[derive(Default)]
pub struct Tally {
    /// Under CI the machine is meant to have everything, so a lack is a failure.
    strict: bool,
    passed: usize,
    failures: Vec<String>,
    skips: Vec<String>,
    known_misses: Vec<String>,
    /// Each scenario that a test had to stage again, and why.
    restaged: Vec<String>,
}

impl Tally {
    pub fn from_env() -> Self {
        Self {
            strict: env::var_os("CI").is_some(),
            ..Self::default()
        }
    }

    /// Runs a step that counts as one test, and returns what it made.
    pub fn step<T>(&mut self, title: &str, step: impl FnOnce() -> Result<T>) -> Option<T> {
        let result = timed(title, step);
        match &result {
            Ok(_) => self.passed += 1,
            Err(error) => self.fail(title, &format!("{error:#}")),
        }
        result.ok()
    }

    /// Runs a libtest harness, and counts each of its tests.
    pub fn suite(&mut self, title: &str, harness: impl FnOnce() -> Result<Transcript>) {
        match timed(title, harness) {
            Ok(transcript) => self.add_suite(title, &transcript),
            Err(error) => self.fail(title, &format!("{error:#}")),
        }
    }

    pub fn skip(&mut self, title: &str, reason: &str) {
        self.skips.push(format!("{title}: {reason}"));
    }

    /// Counts a step that this machine lacks something for.
    pub fn lack(&mut self, title: &str, reason: &str) {
        if self.strict {
            self.fail(
                title,
                &format!("{reason} (with CI set, this is not skipped)"),
            );
        } else {
            self.skip(title, reason);
        }
    }

    /// Prints every skip and failure, and then the totals.
    pub fn finish(self) -> ExitCode {
        println!();
        for (label, lines) in [
            ("skipped", &self.skips),
            (KNOWN_MISS, &self.known_misses),
            ("staged again", &self.restaged),
            ("FAILED", &self.failures),
        ] {
            lines.iter().for_each(|line| println!("{label}: {line}"));
        }
        println!("{}", self.totals());
        ExitCode::from(u8::from(!self.failures.is_empty()))
    }

    fn totals(&self) -> String {
        let (failed, skipped) = (self.failures.len(), self.skips.len());
        let totals = format!("{} passed, {failed} failed, {skipped} skipped", self.passed);
        match self.known_misses.len() {
            0 => totals,
            misses => format!("{totals}, {misses} known to miss"),
        }
    }

    fn fail(&mut self, title: &str, reason: &str) {
        self.failures.push(format!("{title}: {reason}"));
    }

    fn add_suite(&mut self, title: &str, transcript: &Transcript) {
        let results = libtest::parse(&transcript.stdout);
        self.passed += results.passed;
        for index in 0..results.failed {
            let failure = results.failures.get(index);
            self.fail(title, failure.map_or("a test; see above", String::as_str));
        }
        for index in 0..results.ignored {
            match results.reasons.get(index) {
                Some((name, reason)) if let Some(why) = reason.strip_prefix(KNOWN_MISS) => {
                    self.known_misses.push(format!("{title}: {name}{why}"));
                }
                Some((name, reason)) => self.skip(title, &format!("{name}: {reason}")),
                None => self.skip(title, "a test; see above"),
            }
        }
        let restaged = (transcript.stdout.lines()).filter_map(|it| it.strip_prefix("staged again"));
        (self.restaged).extend(restaged.map(|why| format!("{title}{why}")));
        // A harness that crashed or did not build has no count of its own.
        if results.failed == 0 && !transcript.status.success() {
            self.fail(
                title,
                &format!("it ended with {}; see above", transcript.status),
            );
        } else if results.passed + results.failed + results.ignored == 0 {
            self.fail(title, "no test ran");
        }
    }
}

fn timed<T>(title: &str, step: impl FnOnce() -> T) -> T {
    println!("\n== {title}");
    let start = Instant::now();
    let result = step();
    println!("== {title}: {} s", start.elapsed().as_secs());
    result
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::ExitStatus;

    use super::*;

    fn totals_after(stdout: &str, code: i32) -> String {
        let mut tally = Tally::default();
        let (stdout, status) = (stdout.to_owned(), ExitStatus::from_raw(code << 8));
        tally.add_suite("suite", &Transcript { stdout, status });
        tally.totals()
    }

    #[test]
    fn failed_tests_are_not_counted_again_for_the_exit_status() {
        let totals = totals_after("test result: FAILED. 3 passed; 2 failed; 1 ignored;", 101);
        assert_eq!(totals, "3 passed, 2 failed, 1 skipped");
    }

    #[test]
    fn a_crash_after_a_passing_harness_is_a_failure() {
        let totals = totals_after("test result: ok. 3 passed; 0 failed; 0 ignored;", 139);
        assert_eq!(totals, "3 passed, 1 failed, 0 skipped");
    }

    #[test]
    fn a_suite_that_runs_nothing_is_a_failure() {
        let totals = totals_after("test result: ok. 0 passed; 0 failed; 0 ignored;", 0);
        assert_eq!(totals, "0 passed, 1 failed, 0 skipped");
    }

    #[test]
    fn a_known_miss_is_neither_a_pass_nor_a_skip() {
        let output = "test a ... ignored (known miss: it is blamed)\n\
                      test result: ok. 3 passed; 0 failed; 1 ignored;";
        let totals = totals_after(output, 0);
        assert_eq!(totals, "3 passed, 0 failed, 0 skipped, 1 known to miss");
    }

    #[test]
    fn a_lack_is_a_failure_only_under_ci() {
        for (strict, expected) in [
            (false, "0 passed, 0 failed, 1 skipped"),
            (true, "0 passed, 1 failed, 0 skipped"),
        ] {
            let mut tally = Tally {
                strict,
                ..Tally::default()
            };
            tally.lack("guest", "there is no apt-get");
            assert_eq!(tally.totals(), expected);
        }
    }
}
