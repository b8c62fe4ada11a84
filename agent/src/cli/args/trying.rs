//! The flags of `try`, on a node and in the plugin, and the question that it asks.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::{Result, ensure};
use clap::Args;

use super::values::parse_duration;
use crate::{cli::console, cluster::spec::millicores};
use throttletrace_core::event::Goal;

const PHASES: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3600);
/// A sample of the requests says nothing of a rarer one.
const PERCENTILES: std::ops::RangeInclusive<f64> = 50.0..=99.9;

#[derive(Args)]
pub struct Trying {
    /// The highest limit to try, such as 1500m or 2; never more than the node has free
    /// [default: 4 times the limit, and at least 2]
    #[arg(long, value_name = "CPU", value_parser = parse_cpu)]
    pub up_to: Option<u64>,

    /// How long to hold each limit; it should span at least three probes
    #[arg(long, value_name = "TIME", value_parser = parse_phase, default_value = "30s")]
    pub phase: Duration,

    /// Find the smallest limit at which the requests of --requests meet this, such as p99=200ms
    #[arg(long, value_parser = parse_goal, requires = "ports")]
    pub goal: Option<Goal>,

    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,

    /// Print the plan, check that it would be allowed, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

fn parse_cpu(text: &str) -> Result<u64, String> {
    let quantity = millicores(text).filter(|millicores| *millicores > 0);
    quantity.ok_or("give a quantity of CPU, such as 1500m or 2".into())
}

fn parse_phase(text: &str) -> Result<Duration, String> {
    let phase = parse_duration(text)
        .ok()
        .filter(|phase| PHASES.contains(phase));
    phase.ok_or("give a time from 1s to 1h, such as 30s".into())
}

fn parse_goal(text: &str) -> Result<Goal, String> {
    let parse = || {
        let (percentile, within) = text.trim().strip_prefix(['p', 'P'])?.split_once('=')?;
        // A bare number could be meant in seconds or in milliseconds.
        let within = humantime::parse_duration(within.trim()).ok()?;
        Some(Goal {
            percentile: percentile
                .trim()
                .parse()
                .ok()
                .filter(|it| PERCENTILES.contains(it))?,
            within_ns: within.as_nanos().try_into().ok().filter(|ns| *ns > 0)?,
        })
    };
    parse().ok_or(
        "give a percentile from p50 to p99.9 and a time with its unit, such as p99=200ms".into(),
    )
}

impl Trying {
    pub fn phase_ns(&self) -> u64 {
        self.phase.as_nanos() as u64
    }

    /// Shows `plan`, and fails unless the user agrees to it. False for a dry run.
    pub fn ask(&self, plan: &str) -> Result<bool> {
        if self.dry_run {
            let _ = writeln!(
                anstream::stdout(),
                "{plan}\nThis was a dry run, so nothing was changed."
            );
            return Ok(false);
        }
        console::say(plan);
        if self.yes {
            return Ok(true);
        }
        ensure!(
            io::stdin().is_terminal(),
            "there is no terminal to ask on, so nothing was changed\nAdd --yes to go ahead with this plan."
        );
        let _ = write!(io::stderr(), "Go ahead? [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(
            matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
            "the answer was not yes, so nothing was changed"
        );
        Ok(true)
    }
}
