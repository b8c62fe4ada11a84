//! What `--requests` takes from nginx at full load, beside the same trace without it and no trace.

use anyhow::{Result, ensure};
use aya::sys::{Stats, enable_stats};
use throttletrace_tests::markdown::table;
use throttletrace_tests::product::Running;

use crate::agent::cpu_ns;
use crate::debian::Debian;
use crate::estimate::{Estimate, Target};
use crate::stage::Stage;
use crate::tracer::{Attached, our_command};
use crate::web::{self, BUSY_CPUS, TRACED_PORT};
use crate::{Results, stop};

const TARGET: Target = Target::AtLeast(97.0);
/// With their places in `web`'s cases. The slower comes first, as the odds are slow to shorten.
const CASES: [(&str, usize); 2] = [("No keep-alive", 1), ("Keep-alive", 0)];

#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Untraced,
    Traced,
    Timed,
}

const TURNS: [Turn; 3] = [Turn::Untraced, Turn::Traced, Turn::Timed];

#[derive(Clone, Copy, Default)]
struct Second {
    requests: f64,
    /// As a percentage of twice nginx's CPU time, for it and wrk. 0 while the kernel's statistics are off.
    in_hooks: f64,
}

/// By turn, then by case.
type Round = [[Second; CASES.len()]; TURNS.len()];

fn start(stage: &Stage, turn: Turn) -> Result<Attached> {
    let mut command = our_command(stage, "auto")?;
    if turn == Turn::Timed {
        command.args(["--requests", &TRACED_PORT.to_string()]);
    }
    let running = Running::tracing(&mut command)?;
    stage.system.add(running.pid())?;
    Ok(Attached(running, None))
}

/// The order of the turns changes with `number`.
fn round(debian: &Debian, stage: &mut Stage, nginx: u32, number: usize) -> Result<Round> {
    let mut round = Round::default();
    for turn in (0..TURNS.len()).map(|index| TURNS[(index + number) % TURNS.len()]) {
        stop::check()?;
        let tracer = (turn != Turn::Untraced).then(|| start(stage, turn));
        let tracer = tracer.transpose()?;
        let hook_ns = || tracer.as_ref().map_or(Ok(0), Attached::hook_ns);
        // In its first second the tracer is still finding the pod's ports, and the odds.
        web::load(debian, stage, CASES[0].1)?;
        for (second, (_, case)) in round[turn as usize].iter_mut().zip(CASES) {
            let before = (hook_ns()?, cpu_ns(nginx)?);
            second.requests = web::load(debian, stage, case)?.per_second;
            let busy_ns = BUSY_CPUS * (cpu_ns(nginx)? - before.1) as f64;
            second.in_hooks = 100.0 * (hook_ns()? - before.0) as f64 / busy_ns;
        }
        if let Some(Attached(running, None)) = tracer {
            let timed = running.report()?.json["requests"][0]["count"].as_u64();
            ensure!(
                (timed > Some(0)) == (turn == Turn::Timed),
                "{timed:?} timed"
            );
        }
    }
    Ok(round)
}

pub fn measure(debian: &Debian, rounds: usize) -> Result<String> {
    let mut stage = Stage::new()?;
    let (nginx, _dir) = web::nginx(debian, &stage, &stage.traced, TRACED_PORT)?;
    let mut play = |rounds| -> Result<Vec<Round>> {
        (0..rounds)
            .map(|number| round(debian, &mut stage, nginx.pid(), number))
            .collect()
    };
    let all = play(rounds)?;
    // The statistics slow the hooks, so they have rounds of their own.
    let _statistics = enable_stats(Stats::RunTime)?;
    let counted = play(TURNS.len())?;

    let (mut results, mut rows) = (Results::default(), Vec::new());
    for (case, (name, _)) in CASES.into_iter().enumerate() {
        let of = |round: &Round, turn: Turn| round[turn as usize][case];
        let share = |turn, base| {
            Estimate::median(&all, |it| {
                100.0 * of(it, turn).requests / of(it, base).requests
            })
        };
        let in_hooks = |turn| Estimate::median(&counted, |it| of(it, turn).in_hooks).value;
        for (base, other) in [
            (Turn::Traced, "a plain trace"),
            (Turn::Untraced, "no trace"),
        ] {
            let what = format!("{name}: throughput, of that with {other}");
            let by_kernel = 100.0 - (in_hooks(Turn::Timed) - in_hooks(base));
            let found = share(Turn::Timed, base);
            results.judge(&what, found, (1, "%"), TARGET, Some(by_kernel));
        }
        rows.push([
            name.into(),
            Estimate::median(&all, |it| of(it, Turn::Untraced).requests).show(0, "/s"),
            share(Turn::Traced, Turn::Untraced).show(1, "%"),
            format!("{:.2}%", in_hooks(Turn::Traced)),
            format!("{:.2}%", in_hooks(Turn::Timed)),
        ]);
    }
    let head = [
        "Case",
        "No trace",
        "A plain trace, of that",
        "Its CPU in BPF",
        "With `--requests`",
    ];
    let (judged, behind) = (results.render(), table(head, &rows));
    Ok(format!("There were {rounds} rounds.\n\n{judged}\n{behind}"))
}
