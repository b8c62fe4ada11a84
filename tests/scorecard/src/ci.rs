//! Treats scenarios as tests.

use std::env;

use throttletrace_tests::Unsupported;

use crate::measure::Measurement;
use crate::schedule::Finished;

/// Prints a line for each and a tally, and returns whether none failed. A scenario passes if
/// the report has every probe, and each that failed has the right cause.
pub fn report(results: &[Finished<Measurement>]) -> bool {
    let [mut passed, mut failed, mut skipped] = [const { Vec::new() }; 3];
    for (name, result) in results {
        let (tally, text) = match result {
            Ok(Measurement::Valid { scored, .. }) => {
                let score = scored.score;
                if score.right() == score.failed && score.miscounted() == 0 {
                    (&mut passed, "ok".into())
                } else {
                    (
                        &mut failed,
                        format!("FAILED: {}", scored.shortfalls.join("; ")),
                    )
                }
            }
            Ok(Measurement::Invalid(why)) => (&mut failed, format!("FAILED: never staged: {why}")),
            Err(error) if error.is::<Unsupported>() && env::var_os("CI").is_none() => {
                (&mut skipped, format!("ignored, {error:#}"))
            }
            Err(error) => (&mut failed, format!("FAILED: {error:#}")),
        };
        tally.push(name);
        println!("test {name} ... {text}");
    }
    // As libtest prints it, so that `cargo xtask test` can add it up.
    if !failed.is_empty() {
        println!("\nfailures:");
        failed.iter().for_each(|name| println!("    {name}"));
    }
    let [passed, failed, skipped] = [passed, failed, skipped].map(|names| names.len());
    let result = if failed == 0 { "ok" } else { "FAILED" };
    println!("test result: {result}. {passed} passed; {failed} failed; {skipped} ignored");
    failed == 0
}
