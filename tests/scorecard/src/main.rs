//! The command line of the scorecard.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use signal_hook::consts::{SIGINT, SIGTERM};
use throttletrace_scorecard::measure::Measurement;
use throttletrace_scorecard::record::{Saved, captures_dir};
use throttletrace_scorecard::scenario::Scenario;
use throttletrace_scorecard::schedule::{self, Finished};
use throttletrace_scorecard::score::Scored;
use throttletrace_scorecard::toolchain::Toolchain;
use throttletrace_scorecard::{ci, scenarios, stage, table, trial};
use throttletrace_tests::{markdown, product, workload};

/// Scores throttletrace's verdicts against scenarios whose truth is measured. Needs root.
#[derive(Parser)]
#[command(bin_name = "cargo xtask scorecard", max_term_width = 100)]
struct Arguments {
    /// Run only the scenarios whose names contain one of these
    filters: Vec<String>,

    /// List the scenarios
    #[arg(long)]
    list: bool,

    /// Run a few robust scenarios as tests, with only Rust and Python
    #[arg(long, conflicts_with_all = ["save", "write_docs"])]
    ci: bool,

    /// Save each capture with its truth and score [default: tests/scorecard/captures]
    #[arg(long, value_name = "DIR", require_equals = true)]
    save: Option<Option<PathBuf>>,

    /// Write the results to docs/scorecard.md and docs/advice.md
    #[arg(long, conflicts_with = "filters")]
    write_docs: bool,

    /// Score the verdicts, but do not apply the advice
    #[arg(long, conflicts_with_all = ["save", "write_docs"])]
    verdicts_only: bool,

    /// How many scenarios may run at once
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,

    /// Be the Rust server
    #[arg(long, hide = true)]
    serve: bool,

    /// Enter a cgroup, then run the other arguments as a command
    #[arg(long, hide = true)]
    enter: bool,
}

fn main() -> Result<ExitCode> {
    workload::play_role_if_asked();
    let arguments = Arguments::parse();
    if arguments.enter {
        stage::process::enter(&arguments.filters)?;
    } else if arguments.serve {
        workload::server::start_from_env()?;
        std::io::stdin().lines().for_each(drop);
    } else if arguments.list {
        choose(&arguments)?
            .iter()
            .for_each(|one| println!("{}", one.name));
    } else if !run(&arguments)? {
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn choose(arguments: &Arguments) -> Result<Vec<Scenario>> {
    let mut chosen = scenarios::all();
    chosen.retain(|one| {
        let named = arguments.filters.iter().any(|part| one.name.contains(part));
        (named || arguments.filters.is_empty()) && (one.in_ci || !arguments.ci)
    });
    ensure!(!chosen.is_empty(), "no scenario matches; see --list");
    for one in &mut chosen {
        one.applies_advice = scenarios::ADVICE_TRIALS.contains(&one.name)
            && !(arguments.ci || arguments.verdicts_only);
    }
    Ok(chosen)
}

fn run(arguments: &Arguments) -> Result<bool> {
    let chosen = choose(arguments)?;
    ensure!(
        rustix::process::geteuid().is_root(),
        "it needs root, to make cgroups and to trace"
    );
    product::binary()?;
    let tools = Toolchain::prepare(&chosen, !arguments.ci)?;
    // Running scenarios must unwind, to remove their cgroups.
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    let start = Instant::now();
    let results = schedule::run(&chosen, &tools, arguments.jobs.into(), &stop);
    ensure!(!stop.load(Ordering::Relaxed), "interrupted");
    if arguments.ci {
        return Ok(ci::report(&results));
    }
    publish(arguments, results, &setting(&tools, start.elapsed())?)
}

/// Returns whether every scenario ran, no verdict misled and all advice held.
fn publish(arguments: &Arguments, results: Vec<Finished>, setting: &str) -> Result<bool> {
    let dir = arguments
        .save
        .clone()
        .map(|dir| dir.unwrap_or_else(captures_dir));
    let all_ran = results.iter().all(|(_, result)| result.is_ok());
    let (mut all, mut unscored, mut trials) = (Vec::new(), Vec::new(), Vec::new());
    for (name, result) in results {
        match result {
            Ok(Measurement::Valid {
                scored,
                capture,
                trial,
            }) => {
                if let Some(dir) = &dir {
                    let (record, score) = (scored.record.clone(), scored.score);
                    Saved {
                        record,
                        score,
                        trial,
                    }
                    .write(dir, &capture)?;
                }
                all.push(*scored);
                trials.extend(trial.map(|trial| (name, trial)));
            }
            Ok(Measurement::Invalid(why)) => unscored.push((name, format!("invalid: {why}"))),
            Err(error) => unscored.push((name, format!("could not run: {error:#}"))),
        }
    }
    let text = format!("{setting}\n\n{}", table::render(&all, &unscored));
    print!("{text}");
    if !trials.is_empty() {
        print!("\n### Advice, applied\n\n{}", trial::render(&trials));
    }
    if arguments.write_docs {
        markdown::write_docs("scorecard.md", "scorecard", &text)?;
        markdown::write_docs("advice.md", "scorecard", &trial::render(&trials))?;
    }
    let advice_holds = trials.iter().all(|(_, trial)| trial.holds());
    Ok(all_ran && advice_holds && !all.iter().any(Scored::misleads))
}

/// The machine and tools that the figures are from.
fn setting(tools: &Toolchain, took: Duration) -> Result<String> {
    Ok(format!(
        "Measured in {} s on {}, with `--hooks {}`.\nTools: {}.",
        took.as_secs(),
        markdown::machine()?,
        product::hooks(),
        tools.versions.join(", "),
    ))
}
