//! The command line of the scorecard.

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use signal_hook::consts::{SIGINT, SIGTERM};
use throttletrace_scorecard::cases::{self, Case};
use throttletrace_scorecard::experiment::Tried;
use throttletrace_scorecard::first_sight;
use throttletrace_scorecard::measure::{Keeping, Measurement, measure, retry};
use throttletrace_scorecard::record::{Record, Saved, captures_dir};
use throttletrace_scorecard::rhythm::Rhythm;
use throttletrace_scorecard::scenario::Scenario;
use throttletrace_scorecard::schedule::{self, Finished};
use throttletrace_scorecard::score::Scored;
use throttletrace_scorecard::stage::STOP;
use throttletrace_scorecard::third_party::Source;
use throttletrace_scorecard::toolchain::Toolchain;
use throttletrace_scorecard::trial::{Advised, Trial};
use throttletrace_scorecard::{ci, experiment, readme, rules, scenarios, table, trial};
use throttletrace_tests::{Unsupported, markdown, product, workload};

const RESULTS: &str = "results/scorecard.md";
const ADVICE: &str = "results/advice.md";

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

    /// Save each tape with its capture, truth and score [default: tests/scorecard/captures]
    #[arg(long, value_name = "DIR", require_equals = true)]
    save: Option<Option<PathBuf>>,

    /// Write the results to docs/results/ and the README
    #[arg(long, conflicts_with = "filters")]
    write_docs: bool,

    /// Score the verdicts, but do not apply the advice
    #[arg(long, conflicts_with = "write_docs")]
    verdicts_only: bool,

    /// Trace nothing, and apply the advice that the saved tapes get today
    #[arg(long, conflicts_with_all = ["ci", "verdicts_only", "write_docs", "tries", "replay"])]
    trials_only: bool,

    /// Search for the smallest limit that passes, even where one is saved
    #[arg(long, conflicts_with_all = ["ci", "verdicts_only", "replay"])]
    search: bool,

    /// Score `throttletrace try` instead; --save adds the results to its docs, and --save=DIR does
    /// not. Its captures are left in DIR, or else in the temporary folder
    #[arg(long = "try", conflicts_with_all = ["ci", "verdicts_only", "replay", "write_docs"])]
    tries: bool,

    /// The loads to try under [default: all]
    #[arg(long, value_delimiter = ',', requires = "tries")]
    load: Vec<Rhythm>,

    /// Stage nothing, and score the saved tapes [default: tests/scorecard/captures]
    #[arg(long, value_name = "DIR", require_equals = true)]
    #[arg(conflicts_with_all = ["ci", "verdicts_only"])]
    replay: Option<Option<PathBuf>>,

    /// List the scenarios that get worse without this threshold or guess, or without each
    #[arg(long, value_name = "NAME", require_equals = true, requires = "replay")]
    #[arg(conflicts_with_all = ["save", "write_docs"])]
    without: Option<Option<String>>,

    /// How many scenarios may run at once, where the CPUs allow
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,

    /// List the entries of the cache that xtask is to fill, each with its Debian packages
    #[arg(long, hide = true)]
    list_debian: bool,

    /// Be the Rust server
    #[arg(long, hide = true)]
    serve: bool,
}

fn main() -> Result<ExitCode> {
    workload::play_role_if_asked();
    let arguments = Arguments::parse();
    if arguments.serve {
        workload::server::start_from_env()?;
        std::io::stdin().lines().for_each(drop);
    } else if arguments.list_debian {
        let recipes = choose(&arguments)?
            .into_iter()
            .flat_map(|one| one.recipes());
        for source in recipes.flat_map(|recipe| recipe.sources) {
            if let Source::Debian(packages) = source {
                println!("{} {}", source.entry(), packages.join(" "));
            }
        }
    } else if arguments.list {
        choose(&arguments)?
            .iter()
            .for_each(|one| println!("{}", one.name));
    } else if let Some(dir) = folder(&arguments.replay) {
        if let Some(name) = &arguments.without {
            without(&arguments, &dir, name.as_deref())?;
        } else if !replay(&arguments, &dir)? {
            return Ok(ExitCode::FAILURE);
        }
    } else if !run(&arguments)? {
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}

fn choose(arguments: &Arguments) -> Result<Vec<Scenario>> {
    let mut chosen = scenarios::all();
    if arguments.tries {
        let mut rhythms = Rhythm::value_variants().to_vec();
        rhythms.retain(|it| arguments.load.is_empty() || arguments.load.contains(it));
        let under = |rhythm| chosen.iter().map(move |one| Scenario { rhythm, ..*one });
        chosen = rhythms.into_iter().flat_map(under).collect();
    }
    chosen.retain(|one| {
        let named = arguments.filters.iter().any(|part| one.name.contains(part));
        (named || arguments.filters.is_empty())
            && (one.in_ci || !arguments.ci)
            && (experiment::applies_to(one) || !arguments.tries)
    });
    ensure!(!chosen.is_empty(), "no scenario matches; see --list");
    for one in &mut chosen {
        one.applies_advice =
            scenarios::has_a_trial(one) && !(arguments.ci || arguments.verdicts_only);
    }
    Ok(chosen)
}

/// The folder of an option whose value may be left out.
fn folder(option: &Option<Option<PathBuf>>) -> Option<PathBuf> {
    option.clone().map(|dir| dir.unwrap_or_else(captures_dir))
}

fn replay(arguments: &Arguments, dir: &Path) -> Result<bool> {
    let (mut all, mut unscored, mut advice) = (Vec::new(), Vec::new(), Vec::new());
    let mut cases = Vec::new();
    for scenario in choose(arguments)? {
        let Some(mut saved) = Saved::read(dir, scenario.name)? else {
            unscored.push((scenario.name, "no tape is saved".into()));
            continue;
        };
        let tape = saved.tape(dir)?;
        let report = tape.report()?;
        // What was measured is kept, and the labels are the scenario's of today.
        let runs = [saved.record.limited, saved.record.unlimited];
        saved.record = Record::new(&scenario, saved.record.throttled_percent, runs);
        let scored = Scored::new(saved.record.clone(), &report.probes);
        saved.score = scored.score;
        if let Some(to) = folder(&arguments.save) {
            saved.write(&to, &tape)?;
        }
        cases.extend(Case::new(&scenario, &scored, &report, saved.trial.as_ref()));
        all.push(scored);
        let now = Advised::new(&report).millicores(&scenario);
        advice.extend(saved.trial.map(|trial| (scenario.name, now, trial)));
    }
    let scores = table::render(&all, &unscored);
    print!("{scores}");
    if !advice.is_empty() {
        print!("\n### Advice, not applied\n\n{}", trial::compare(&advice));
    }
    if arguments.save.is_some() {
        first_sight::keep(&cases)?;
    }
    if !cases.is_empty() {
        print!(
            "\n### The first advice\n\n{}",
            cases::render(&cases, &first_sight::read()?)
        );
    }
    if arguments.write_docs {
        // The machine and the trials are still those of the run that made the tapes.
        let old = markdown::read_docs(RESULTS, "scorecard")?;
        let setting = old.split("\n\n").next().unwrap_or_default();
        markdown::write_docs(RESULTS, "scorecard", &format!("{setting}\n\n{scores}"))?;
        let trials = Vec::from_iter(advice.into_iter().map(|(name, _, trial)| (name, trial)));
        write_advice(&all, &trials, &cases)?;
    }
    Ok(!all.is_empty() && !all.iter().any(Scored::misleads))
}

fn write_advice(all: &[Scored], trials: &[(&str, Trial)], cases: &[Case]) -> Result<()> {
    markdown::write_docs(ADVICE, "scorecard", &advice_tables(trials, cases)?)?;
    markdown::write_docs(ADVICE, "first-sight", &cases::rows(&first_sight::read()?))?;
    readme::write_verdicts(all, trials, cases)
}

fn advice_tables(trials: &[(&str, Trial)], cases: &[Case]) -> Result<String> {
    Ok(format!(
        "### The first advice\n\n{}\n### The limit, the request and the timeout\n\n{}",
        cases::render(cases, &first_sight::read()?),
        trial::render(trials)
    ))
}

fn without(arguments: &Arguments, dir: &Path, wanted: Option<&str>) -> Result<()> {
    let mut chosen = rules::all();
    let names = Vec::from_iter(chosen.iter().map(|(name, _)| *name)).join(", ");
    chosen.retain(|(name, _)| wanted.is_none_or(|wanted| wanted == *name));
    ensure!(
        !chosen.is_empty(),
        "there is no such rule; give one of {names}"
    );
    for scenario in choose(arguments)? {
        let Some(saved) = Saved::read(dir, scenario.name)? else {
            continue;
        };
        let tape = saved.tape(dir)?;
        let before = saved.rescore(&tape)?;
        for (name, values) in &chosen {
            for value in *values {
                if let Some(after) = rules::harm(name, *value, &saved, &tape, &before)? {
                    let at = if *value == 0 { "0" } else { "endless" };
                    let mut news = after
                        .shortfalls
                        .iter()
                        .filter(|it| !before.shortfalls.contains(it));
                    println!(
                        "{name} at {at}: {}: {}",
                        scenario.name,
                        news.next().map_or("", |it| it)
                    );
                }
            }
        }
    }
    Ok(())
}

fn run(arguments: &Arguments) -> Result<bool> {
    let chosen = choose(arguments)?;
    ensure!(
        rustix::process::geteuid().is_root(),
        "it needs root, to make cgroups and to trace"
    );
    product::binary()?;
    let tools = Toolchain::prepare(&chosen, !arguments.ci)?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&STOP))?;
    }
    let start = Instant::now();
    if arguments.tries {
        let captures = arguments
            .save
            .clone()
            .map(|dir| dir.unwrap_or_else(|| env::temp_dir().join("throttletrace-try")));
        let results = schedule::run(&chosen, arguments.jobs.into(), |scenario| {
            experiment::run(scenario, &tools, captures.as_deref())
        });
        let all_ran = results.iter().all(|(_, result)| result.is_ok());
        let tried = Vec::from_iter(results.into_iter().filter_map(|(_, result)| result.ok()));
        let is_sound = all_ran && !tried.iter().any(Tried::is_wrong);
        print!("{}", experiment::render(&tried));
        if arguments.save == Some(None) {
            let kept = experiment::keep(tried)?;
            let text = format!(
                "Measured on {}.\n\n{}",
                markdown::machine()?,
                experiment::render(&kept)
            );
            markdown::write_docs("results/try.md", "scorecard", &text)?;
            readme::write_try(&experiment::figures(&kept))?;
        }
        return Ok(is_sound);
    }
    let save = folder(&arguments.save);
    let keeping = Keeping {
        save: save.as_deref(),
        search: arguments.search,
    };
    let stage = if arguments.trials_only {
        retry
    } else {
        measure
    };
    let results = schedule::run(&chosen, arguments.jobs.into(), |scenario| {
        stage(scenario, &tools, keeping)
    });
    ensure!(!STOP.load(Ordering::Relaxed), "interrupted");
    if arguments.ci {
        return Ok(ci::report(&results));
    }
    publish(arguments, results, &setting(&tools, start.elapsed())?)
}

/// Returns whether every scenario that this machine can stage was staged, no verdict misled and the
/// advice met its goal.
fn publish(
    arguments: &Arguments,
    results: Vec<Finished<Measurement>>,
    setting: &str,
) -> Result<bool> {
    let all_ran = results.iter().all(|(_, result)| match result {
        Ok(measurement) => matches!(measurement, Measurement::Valid { .. }),
        Err(error) => error.is::<Unsupported>(),
    });
    let (mut all, mut unscored, mut trials) = (Vec::new(), Vec::new(), Vec::new());
    let mut cases = Vec::new();
    for (name, result) in results {
        match result {
            Ok(Measurement::Valid {
                scored,
                trial,
                case,
            }) => {
                cases.extend(case.map(|case| *case));
                all.push(*scored);
                trials.extend(trial.map(|trial| (name, *trial)));
            }
            Ok(Measurement::Invalid(why)) => unscored.push((name, format!("invalid: {why}"))),
            Err(error) if error.is::<Unsupported>() => {
                unscored.push((name, format!("skipped: {error:#}")))
            }
            Err(error) => unscored.push((name, format!("could not run: {error:#}"))),
        }
    }
    let text = format!("{setting}\n\n{}", table::render(&all, &unscored));
    print!("{text}");
    if arguments.save.is_some() {
        first_sight::keep(&cases)?;
    }
    if !(trials.is_empty() && cases.is_empty()) {
        print!("\n{}", advice_tables(&trials, &cases)?);
    }
    if arguments.write_docs {
        markdown::write_docs(RESULTS, "scorecard", &text)?;
        write_advice(&all, &trials, &cases)?;
    }
    let advice_holds = trial::meets_goal(&trials);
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
