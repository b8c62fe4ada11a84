//! A capture from under real crun and conmon. `cargo xtask e2e --job crun --keep` records it.

use anyhow::{Context, Result};
use throttletrace_tests::crun::{CHECKS, PODS, Truth};

use crate::truth;

#[test]
fn the_report_agrees_with_conmon_wherever_that_lives() -> Result<()> {
    let (report, truth): (_, Truth) = (truth::replay("crun")?, truth::read("crun", "truth")?);
    for pod in PODS {
        for (title, check) in CHECKS {
            check(&report, &truth, pod).with_context(|| format!("conmon {}: {title}", pod.0))?;
        }
    }
    Ok(())
}
