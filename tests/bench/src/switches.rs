//! What each tracer adds to a context switch.

use anyhow::Result;
use aya::sys::{Stats, enable_stats};
use throttletrace_tests::markdown::table;

use crate::estimate::{Estimate, QUIET, Target, median, quantile};
use crate::ping_pong::PingPong;
use crate::stage::Stage;
use crate::tracer::Tracer;
use crate::{Results, stop};

const SAMPLE_MS: u64 = 150;
/// The time in programs varies with the machine's speed too, so one sample would decide nothing.
const STATISTICS_PASSES: usize = 7;
const CASES: [&str; 4] = [
    "Resting, traced pod",
    "Resting, bystander",
    "Armed, late pod",
    "Armed, bystander",
];

/// Nanoseconds a switch, for each of `CASES`.
type Sample = [f64; 4];

struct Round {
    /// Of the traced pod and the bystander, after each tracer.
    untraced: Vec<[f64; 2]>,
    traced: Vec<Sample>,
}

fn untraced(rounds: &[&Round], case: usize) -> f64 {
    let samples = rounds.iter().flat_map(|round| &round.untraced);
    quantile(QUIET, samples.map(|sample| sample[case % 2]))
}

fn traced(rounds: &[&Round], tracer: usize, case: usize) -> f64 {
    quantile(QUIET, rounds.iter().map(|round| round.traced[tracer][case]))
}

fn added(rounds: &[&Round], tracer: usize, case: usize) -> f64 {
    traced(rounds, tracer, case) - untraced(rounds, case)
}

struct Players([PingPong; 2]);

impl Players {
    /// `figure` is given the player to run.
    fn sample(
        &mut self,
        stage: &mut Stage,
        figure: impl Fn(&mut PingPong) -> Result<f64>,
    ) -> Result<Sample> {
        let mut both = || Ok([figure(&mut self.0[0])?, figure(&mut self.0[1])?]);
        let [traced, bystander] = both()?;
        let [probed, beside] = stage.in_a_probe(2 * SAMPLE_MS + 150, both)?;
        Ok([traced, bystander, probed, beside])
    }

    fn untraced(&mut self) -> Result<[f64; 2]> {
        Ok([time(&mut self.0[0])?, time(&mut self.0[1])?])
    }
}

fn time(player: &mut PingPong) -> Result<f64> {
    Ok(player.play(SAMPLE_MS, None)?.ns_per_switch)
}

pub struct Switches {
    names: Vec<String>,
    rounds: Vec<Round>,
    /// For each tracer, the time in its programs by the kernel's statistics.
    in_hooks: Vec<Sample>,
    /// For each tracer, the programs that run for a switch, and for a bystander's round trip.
    runs: Vec<(Sample, f64)>,
}

impl Switches {
    pub fn measure(tracers: &[Tracer], rounds: usize) -> Result<Self> {
        let mut stage = Stage::new()?;
        let mut players = Players([
            PingPong::start(&stage.traced)?,
            PingPong::start(&stage.bystander)?,
        ]);
        let mut found = Self {
            names: Vec::from_iter(tracers.iter().map(|tracer| tracer.name())),
            rounds: Vec::new(),
            in_hooks: Vec::new(),
            runs: Vec::new(),
        };
        for _ in 0..rounds {
            let (mut untraced, mut traced) = (Vec::new(), Vec::new());
            for tracer in tracers {
                stop::check()?;
                let attached = tracer.start(&mut stage)?;
                traced.push(players.sample(&mut stage, time)?);
                attached.stop()?;
                untraced.push(players.untraced()?);
            }
            found.rounds.push(Round { untraced, traced });
        }
        // The statistics slow every program, so they are on only for these last passes.
        let _statistics = enable_stats(Stats::RunTime)?;
        let mut talker = (stage.network).enter(|| PingPong::over_loopback(&stage.bystander))?;
        for tracer in tracers {
            let attached = tracer.start(&mut stage)?;
            let runs = |player: &mut PingPong| {
                let before = attached.runs()?;
                let switches = player.play(SAMPLE_MS, None)?.switches;
                Ok((attached.runs()? - before) as f64 / switches as f64)
            };
            let for_a_trip = 2.0 * runs(&mut talker)?;
            found
                .runs
                .push((players.sample(&mut stage, runs)?, for_a_trip));
            attached.stop()?;
        }
        let mut passes = vec![Vec::new(); tracers.len()];
        for _ in 0..rounds.min(STATISTICS_PASSES) {
            for (tracer, samples) in tracers.iter().zip(&mut passes) {
                stop::check()?;
                // Started anew, as a recorder would now know that probe, and not find it late.
                let attached = tracer.start(&mut stage)?;
                samples.push(players.sample(&mut stage, |player| {
                    let before = attached.hook_ns()?;
                    let switches = player.play(SAMPLE_MS, None)?.switches;
                    Ok((attached.hook_ns()? - before) as f64 / switches as f64)
                })?);
                attached.stop()?;
            }
        }
        found.in_hooks = Vec::from_iter(passes.iter().map(|samples| {
            std::array::from_fn(|case| median(samples.iter().map(|sample| sample[case])))
        }));
        Ok(found)
    }

    /// What the first tracer adds, as a share of what the second does.
    fn ratio(&self, case: usize) -> Estimate {
        Estimate::of(&self.rounds, |drawn| {
            added(drawn, 0, case) / added(drawn, 1, case)
        })
    }

    fn table(&self) -> String {
        let rows = self.names.iter().enumerate().map(|(tracer, name)| {
            let cell = |case: usize| {
                let added = Estimate::of(&self.rounds, |drawn| added(drawn, tracer, case));
                format!("{}; {:.0}", added.show(0, ""), self.in_hooks[tracer][case])
            };
            [name.clone(), cell(0), cell(1), cell(2), cell(3)]
        });
        let [a, b, c, d] = CASES;
        format!(
            "Untraced, a switch takes {} over {} rounds. Each cell has the nanoseconds added to that,\n\
             and after the semicolon the nanoseconds in BPF programs by the kernel's statistics.\n\n{}",
            Estimate::of(&self.rounds, |drawn| untraced(drawn, 0)).show(0, " ns"),
            self.rounds.len(),
            table(["Tracer", a, b, c, d], &Vec::from_iter(rows))
        )
    }

    fn table_of_runs(&self) -> String {
        let rows = self
            .names
            .iter()
            .zip(&self.runs)
            .map(|(name, (runs, trip))| {
                let [a, b, c, d] = runs.map(|count| format!("{count:.2}"));
                [name.clone(), a, b, c, d, format!("{trip:.2}")]
            });
        let [a, b, c, d] = CASES;
        let head = [
            "Programs run by",
            a,
            b,
            c,
            d,
            "Resting, bystander's round trip",
        ];
        format!(
            "For each switch, and in the last column for a round trip over loopback, with its two switches.\n\n{}",
            table(head, &Vec::from_iter(rows))
        )
    }

    /// The first tracer is ours, the second runqlat and the third the recorder.
    pub fn judge(&self, results: &mut Results) {
        for (case, most) in [(0, 0.2), (1, 0.5), (2, 0.8), (3, 1.0)] {
            let by_kernel = self.in_hooks[0][case] / self.in_hooks[1][case];
            let what = format!("{}: cost per switch, of runqlat's", CASES[case]);
            let target = Target::AtMost(most);
            results.judge(&what, self.ratio(case), (2, ""), target, Some(by_kernel));
        }
        let ([_, for_a_switch, ..], for_a_trip) = self.runs[2];
        for (what, runs) in [("switch", for_a_switch), ("round trip", for_a_trip)] {
            let what = format!("Idle: programs run for a bystander's {what}");
            results.row(&what, format!("{runs:.2}"), "under 0.1", runs < 0.1);
        }
        results.section("Context switches", &self.table());
        results.section("Runs of programs", &self.table_of_runs());
    }
}
