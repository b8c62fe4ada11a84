//! Measures what throttletrace costs, beside its peers (docs/cost.md).

mod agent;
mod debian;
mod empty;
mod estimate;
mod fleet;
mod flood;
mod healthy;
mod node;
mod phantom;
mod ping_pong;
mod readme;
mod replay;
mod requests;
mod results;
mod stage;
mod stop;
mod switches;
mod tracer;
mod web;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use throttletrace_tests::{markdown, workload};

use self::debian::Debian;
use self::results::Results;
use self::switches::Switches;
use self::tracer::Tracer;

const RESULTS: &str = "results/cost.md";

/// Measures what throttletrace costs, beside its peers. Needs root and a quiet machine.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", max_term_width = 100)]
struct Arguments {
    /// Measure only these
    parts: Vec<Part>,

    /// How often to repeat each measurement; switches are measured three times as often
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,

    /// Write the results to docs/results/cost.md, and their summary to the README
    #[arg(long, conflicts_with = "parts")]
    write_docs: bool,

    /// Measure switches with the function hooks, in a guest, instead
    #[arg(long, conflicts_with = "parts")]
    guest: bool,

    /// Measure the recorder on a full node instead, for this many seconds in each case
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "600")]
    #[arg(conflicts_with_all = ["parts", "guest"])]
    recorder: Option<u64>,

    /// Measure the recorder's tiers on a healthy node instead, for this many seconds
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "600")]
    #[arg(conflicts_with_all = ["parts", "guest", "recorder", "requests"])]
    healthy: Option<u64>,

    /// Measure what --requests costs instead
    #[arg(long, conflicts_with_all = ["parts", "guest", "recorder"])]
    requests: bool,

    /// Measure the plugin's `top` over a large stand-in cluster instead
    #[arg(long, conflicts_with_all = ["parts", "guest", "recorder", "requests"])]
    fleet: bool,

    /// Where Debian's packages are unpacked
    #[arg(long, hide = true)]
    debian: Option<PathBuf>,

    #[arg(long, hide = true)]
    ping_pong: Option<bool>,

    #[arg(long, hide = true)]
    empty_hooks: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Switches,
    Nginx,
    Agent,
    Flood,
    Report,
}

fn main() -> Result<()> {
    workload::play_role_if_asked();
    let arguments = Arguments::parse();
    if let Some(over_loopback) = arguments.ping_pong {
        return ping_pong::serve(over_loopback);
    }
    ensure!(
        rustix::process::geteuid().is_root(),
        "it needs root, to make cgroups and to trace"
    );
    stop::listen()?;
    if let Some(is_armed) = arguments.empty_hooks {
        return empty::serve(is_armed);
    }
    let (mark, text) = match (arguments.guest, arguments.recorder) {
        (true, _) => ("guest", in_a_guest(arguments.rounds.into())?),
        (_, Some(seconds)) => ("recorder", node::measure(seconds)?),
        _ if arguments.fleet => ("fleet", fleet::measure()?),
        _ if let Some(seconds) = arguments.healthy => ("healthy", healthy::measure(seconds)?),
        _ if arguments.requests => {
            let rounds = arguments.rounds.into();
            ("requests", requests::measure(&debian(&arguments)?, rounds)?)
        }
        _ => ("bench", measure(&arguments)?),
    };
    let text = format!("Measured on {}.\n\n{text}", markdown::machine()?);
    print!("{text}");
    if arguments.write_docs {
        let page = if arguments.fleet { "fleet.md" } else { RESULTS };
        markdown::write_docs(page, mark, &text)?;
        readme::write()?;
    }
    Ok(())
}

fn in_a_guest(rounds: usize) -> Result<String> {
    let (debian, mut results) = (Debian("/".into()), Results::default());
    let tracers = [
        Tracer::Ours { hooks: "functions" },
        Tracer::Runqlat(&debian),
        Tracer::Recorder,
        Tracer::Ours {
            hooks: "tracepoints",
        },
    ];
    Switches::measure(&tracers, rounds)?.judge(&mut results);
    Ok(results.render())
}

fn debian(arguments: &Arguments) -> Result<Debian> {
    (arguments.debian.clone().map(Debian)).context("run `cargo xtask bench`")
}

fn measure(arguments: &Arguments) -> Result<String> {
    let debian = debian(arguments)?;
    let tracers = [
        Tracer::Ours { hooks: "auto" },
        Tracer::Runqlat(&debian),
        Tracer::Recorder,
        Tracer::Bpftrace(&debian),
        Tracer::Empty { is_armed: false },
    ];
    let (rounds, mut results) = (arguments.rounds.into(), Results::default());
    let wants = |part| arguments.parts.is_empty() || arguments.parts.contains(&part);
    if wants(Part::Switches) {
        let tracers = [&tracers[..], &[Tracer::Empty { is_armed: true }]].concat();
        Switches::measure(&tracers, 3 * rounds)?.judge(&mut results);
    }
    if wants(Part::Nginx) {
        web::measure(&debian, &tracers, rounds, &mut results)?;
    }
    if wants(Part::Agent) {
        agent::measure(rounds, &mut results)?;
    }
    if wants(Part::Flood) {
        flood::measure(&mut results)?;
    }
    if wants(Part::Report) {
        replay::measure(rounds, &mut results)?;
    }
    Ok(results.render())
}
