//! Counts what passed, failed and was skipped, across all steps.

use std::env;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;

use super::libtest;
use crate::command::Transcript;

/// More failures than this in one suite are not put down to a noisy machine.
const MAX_SECOND_TRIES: usize = 3;

#[derive(Default)]
pub struct Tally {
    /// Under CI the machine is meant to have everything, so a lack is a failure.
    strict: bool,
    passed: usize,
    failures: Vec<String>,
    skips: Vec<String>,
    second_tries: Vec<String>,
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
        self.count(title, result)
    }

    /// Counts a comparison that has already been made.
    pub fn check(&mut self, title: &str, result: Result<()>) {
        let verdict = if result.is_ok() { "ok" } else { "FAILED" };
        println!("check {title} ... {verdict}");
        self.count(title, result);
    }

    /// Runs a libtest harness, and counts each of its tests.
    pub fn suite(&mut self, title: &str, harness: impl FnOnce() -> Result<Transcript>) {
        match timed(title, harness) {
            Ok(transcript) => self.add_suite(title, &transcript),
            Err(error) => self.fail(title, &format!("{error:#}")),
        }
    }

    /// The same for live tests, of which a few get a second try. `harness` is given their names.
    pub fn live_suite(&mut self, title: &str, harness: impl Fn(&[String]) -> Result<Transcript>) {
        let before = self.failures.len();
        let mut failed = Vec::new();
        self.suite(title, || {
            harness(&[]).inspect(|first| failed = libtest::parse(&first.stdout).failed_names)
        });
        if !(1..=MAX_SECOND_TRIES).contains(&failed.len())
            || failed.len() != self.failures.len() - before
        {
            return;
        }
        let again = timed(&format!("{title}, second try"), || harness(&failed));
        let has_passed = |again: Transcript| {
            again.status.success() && libtest::parse(&again.stdout).passed >= failed.len()
        };
        if again.is_ok_and(has_passed) {
            self.passed += failed.len();
            self.second_tries.extend(self.failures.drain(before..));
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

    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Prints every skip and failure, and then the totals.
    pub fn finish(self) -> ExitCode {
        println!();
        for skip in &self.skips {
            println!("skipped: {skip}");
        }
        for test in &self.second_tries {
            println!("passed only at the second try: {test}");
        }
        for failure in &self.failures {
            println!("FAILED: {failure}");
        }
        println!("{}", self.totals());
        ExitCode::from(u8::from(self.has_failures()))
    }

    fn totals(&self) -> String {
        let (failed, skipped) = (self.failures.len(), self.skips.len());
        format!("{} passed, {failed} failed, {skipped} skipped", self.passed)
    }

    fn count<T>(&mut self, title: &str, result: Result<T>) -> Option<T> {
        match &result {
            Ok(_) => self.passed += 1,
            Err(error) => self.fail(title, &format!("{error:#}")),
        }
        result.ok()
    }

    fn fail(&mut self, title: &str, reason: &str) {
        self.failures.push(format!("{title}: {reason}"));
    }

    fn add_suite(&mut self, title: &str, transcript: &Transcript) {
        let results = libtest::parse(&transcript.stdout);
        self.passed += results.passed;
        for index in 0..results.failed {
            let name = results.failed_names.get(index);
            self.fail(title, name.map_or("a test; see above", String::as_str));
        }
        for index in 0..results.ignored {
            match results.reasons.get(index) {
                Some((name, reason)) => self.skip(title, &format!("{name}: {reason}")),
                None => self.skip(title, "a test; see above"),
            }
        }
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
    fn a_live_test_fails_unless_its_second_try_passes() {
        const FAILED: &str = "failures:\n    a::b\n\ntest result: FAILED. 3 passed; 1 failed;";
        for (second, code, expected) in [
            ("test result: ok. 1 passed;", 0, "4 passed, 0 failed"),
            ("test result: ok. 0 passed;", 0, "3 passed, 1 failed"),
            (FAILED, 101, "3 passed, 1 failed"),
        ] {
            let mut tally = Tally::default();
            tally.live_suite("suite", |only| {
                let (stdout, code) = match only {
                    [] => (FAILED, 101),
                    _ => (second, code),
                };
                let (stdout, status) = (stdout.into(), ExitStatus::from_raw(code << 8));
                Ok(Transcript { stdout, status })
            });
            assert_eq!(tally.totals(), format!("{expected}, 0 skipped"));
            assert_eq!(tally.second_tries.len() + tally.failures.len(), 1);
        }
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
