//! Stalls, overlap and histograms against what the workloads saw on their own clocks.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::{Cgroup, Limit, Sandbox};
use throttletrace_tests::clock::{MS, Span, sleep_ms};
use throttletrace_tests::ensure_staged;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::Report;
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::cpus;
use throttletrace_tests::workload::prober::{Attempt, Prober};
use throttletrace_tests::workload::server::{Config, Server};
use throttletrace_tests::{Unsupported, ensure_eq};

use crate::shared;

pub fn tests() -> Vec<Trial> {
    tests![
        stalled_time_on_one_cpu,
        stalled_time_counts_two_cpus_once,
        stall_histogram,
        overlap,
        no_overlap_without_a_limit,
        probe_histogram,
    ]
}

/// On one CPU, this stalls a busy thread for 80 ms at a time.
const LIMIT: Limit = Limit::ms(20, 100);

const SLEEPS_MS: [u64; 9] = [20, 400, 20, 20, 150, 20, 150, 20, 20];

/// What one limited cgroup went through.
struct Throttled {
    path: String,
    kernel_ns: u64,
    /// For each burner, when it did not run. Every window is inside a gap. The rest of the gaps is
    /// noise from the machine, and the kernel's counter says how much.
    gaps: Vec<Vec<Span>>,
}

struct Run {
    report: Report,
    one_cpu: Throttled,
    two_cpus: Result<Throttled>,
    throttled_attempts: Vec<Attempt>,
    free_path: String,
    free_attempts: Vec<Attempt>,
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let sandbox = Sandbox::new()?;
    let (one, two) = (sandbox.child("one-cpu")?, sandbox.child("two-cpus")?);
    let free = sandbox.child("free")?;
    let cpus = cpus()?;
    let pinned = Config {
        cpu: Some(cpus[0]),
        ..Config::default()
    };
    let throttled_server = Server::start(&one, pinned)?;
    let free_server = Server::start(&free, Config::default())?;
    let mut prober = Prober::start(&sandbox.child("kubelet")?)?;
    let mut probe =
        |server: &Server, ms: &u64| prober.probe_patiently(server.address, &format!("/sleep/{ms}"));
    let tracer =
        Running::tracing(product::trace([&one, &two, &free].map(Cgroup::path))?.arg("--json"))?;

    let mut throttled_attempts = Vec::new();
    let one_cpu = throttle(&one, &cpus[..1], || {
        for ms in &[250, 850, 0, 450, 650] {
            throttled_attempts.push(probe(&throttled_server, ms)?);
        }
        Ok(())
    })?;
    let two_cpus = match cpus.get(..2) {
        Some(cpus) => Ok(throttle(&two, cpus, || {
            sleep_ms(1500);
            Ok(())
        })?),
        None => Err(Unsupported("needs two CPUs".into()).into()),
    };
    let free_attempts = SLEEPS_MS.iter().map(|ms| probe(&free_server, ms));
    Ok(Run {
        free_attempts: free_attempts.collect::<Result<_>>()?,
        report: tracer.report()?,
        one_cpu,
        two_cpus,
        throttled_attempts,
        free_path: free.path(),
    })
});

fn throttle(
    cgroup: &Cgroup,
    cpus: &[usize],
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<Throttled> {
    let burners = cpus
        .iter()
        .map(|&cpu| Burner::start(cgroup, Load::Stopwatch { cpu }));
    let burners = burners.collect::<Result<Vec<_>>>()?;
    cgroup.set_limit(LIMIT)?;
    meanwhile()?;
    cgroup.lift_limit()?;
    let throttled = Throttled {
        path: cgroup.path(),
        kernel_ns: cgroup.throttled_ns(&[cgroup])?,
        gaps: burners
            .into_iter()
            .map(Burner::gaps)
            .collect::<Result<_>>()?,
    };
    // The margins grow with the noise, so with much of it they would accept anything.
    let (kernel_ms, noise_ms) = (throttled.kernel_ns / MS, throttled.noise_ns() / MS);
    let together_ms = throttled.together_ns() / MS;
    ensure_staged!(
        kernel_ms > 1000 && noise_ms < kernel_ms / 2 && together_ms > 500,
        "{kernel_ms} ms throttled, {noise_ms} ms of noise, all CPUs stopped for {together_ms} ms"
    );
    Ok(throttled)
}

impl Throttled {
    /// How long the first burner and the last were both stopped.
    fn together_ns(&self) -> u64 {
        let (first, last) = (&self.gaps[0], &self.gaps[self.gaps.len() - 1]);
        let overlaps = |a: &Span| last.iter().map(|b| a.overlap_ns(*b)).sum::<u64>();
        first.iter().map(overlaps).sum()
    }

    fn gaps_ns(&self) -> u64 {
        self.gaps.iter().flatten().map(|gap| gap.length_ns()).sum()
    }

    fn noise_ns(&self) -> u64 {
        self.gaps_ns().saturating_sub(self.kernel_ns)
    }
}

/// Checks `found` against a figure from gaps, which `noise_ns` may have inflated.
fn matches_gaps(what: &str, found_ns: u64, gaps_ns: u64, noise_ns: u64) -> Result<()> {
    let margin_ns = gaps_ns / 50 + 3 * MS;
    let expected = gaps_ns.saturating_sub(noise_ns + margin_ns)..=gaps_ns + margin_ns;
    ensure!(
        expected.contains(&found_ns),
        "{what} is {found_ns}, outside {expected:?}"
    );
    Ok(())
}

fn stalled_time_on_one_cpu() -> Result<()> {
    let Run {
        report, one_cpu, ..
    } = shared(&RUN)?;
    let stalled_ns = report.cgroup(&one_cpu.path)?.stalled_ns;
    let kernel_ns = one_cpu.kernel_ns;
    ensure!(
        stalled_ns.abs_diff(kernel_ns) <= kernel_ns / 1000,
        "stalled for {stalled_ns} ns, but its only CPU was throttled for {kernel_ns}"
    );
    matches_gaps(
        "stalled_ns",
        stalled_ns,
        one_cpu.gaps_ns(),
        one_cpu.noise_ns(),
    )
}

fn stalled_time_counts_two_cpus_once() -> Result<()> {
    let run = shared(&RUN)?;
    let truth = shared(&run.two_cpus)?;
    let cgroup = run.report.cgroup(&truth.path)?;
    matches_gaps(
        "throttled_ns",
        cgroup.throttled_ns,
        truth.gaps_ns(),
        truth.noise_ns(),
    )?;
    matches_gaps(
        "stalled_ns",
        cgroup.stalled_ns,
        truth.gaps_ns() - truth.together_ns(),
        truth.noise_ns(),
    )
}

fn stall_histogram() -> Result<()> {
    const LONG_NS: u64 = 40 * MS;
    let Run {
        report, one_cpu, ..
    } = shared(&RUN)?;
    let cgroup = report.cgroup(&one_cpu.path)?;
    let mut stalls = cgroup.stall_histogram.values_ns()?;
    ensure_eq!(cgroup.stall_histogram.count, cgroup.windows);
    let sum_ns: u64 = stalls.iter().sum();
    ensure!(
        sum_ns.abs_diff(one_cpu.kernel_ns) <= sum_ns / 100,
        "the stalls add up to {sum_ns}"
    );

    let mut gaps = Vec::from_iter(one_cpu.gaps[0].iter().map(|gap| gap.length_ns()));
    gaps.sort_unstable();
    gaps.retain(|&ns| ns >= LONG_NS);
    stalls.retain(|&ns| ns >= LONG_NS);
    let both = format!("stalls {stalls:?}, gaps {gaps:?}");
    // Noise can make a long gap, or join two.
    let slack = 1 + one_cpu.noise_ns() / LONG_NS;
    ensure!(stalls.len() >= 10 && gaps.len() >= 10, both);
    ensure!(stalls.len().abs_diff(gaps.len()) as u64 <= slack, both);
    let p50_ns = cgroup.stall_histogram.p50_ns;
    ensure!(
        (60 * MS..90 * MS).contains(&p50_ns),
        "the median is {p50_ns}: {both}"
    );
    let noise_ns = 2 * one_cpu.noise_ns() / gaps.len() as u64;
    let median = |values: &[u64]| values[values.len() / 2];
    matches_gaps("the median stall", median(&stalls), median(&gaps), noise_ns)
}

fn overlap() -> Result<()> {
    let run = shared(&RUN)?;
    let probes = run.report.probes_in(&run.one_cpu.path);
    ensure_eq!(probes.len(), run.throttled_attempts.len());
    let gaps = &run.one_cpu.gaps[0];
    let (mut total_ns, mut total_gaps_ns, mut total_unseen_ns) = (0, 0, 0);
    for (probe, attempt) in probes.iter().zip(&run.throttled_attempts) {
        let gaps_ns = gaps.iter().map(|gap| gap.overlap_ns(attempt.span)).sum();
        // The prober's span also covers its own wake-up and close.
        let unseen_ns = attempt.span.length_ns().saturating_sub(probe.duration_ns);
        let noise_ns = run.one_cpu.noise_ns() + unseen_ns;
        matches_gaps("a probe's overlap_ns", probe.overlap_ns, gaps_ns, noise_ns)?;
        total_ns += probe.overlap_ns;
        total_gaps_ns += gaps_ns;
        total_unseen_ns += unseen_ns;
    }
    let noise_ns = run.one_cpu.noise_ns() + total_unseen_ns;
    matches_gaps("the total overlap_ns", total_ns, total_gaps_ns, noise_ns)
}

fn no_overlap_without_a_limit() -> Result<()> {
    let run = shared(&RUN)?;
    let cgroup = run.report.cgroup(&run.free_path)?;
    ensure_eq!((cgroup.quota_us, cgroup.windows), (None, 0));
    ensure_eq!((cgroup.throttled_ns, cgroup.stalled_ns), (0, 0));
    ensure_eq!(cgroup.stall_histogram.count, 0);
    let probes = run.report.probes_in(&run.free_path);
    ensure_eq!(probes.len(), SLEEPS_MS.len());
    for probe in probes {
        ensure_eq!((probe.overlap_ns, probe.time.throttled_ns), (0, 0));
    }
    Ok(())
}

fn probe_histogram() -> Result<()> {
    let run = shared(&RUN)?;
    let latencies = run
        .report
        .cgroup(&run.free_path)?
        .probe_histogram
        .values_ns()?;
    ensure_eq!(latencies.len(), SLEEPS_MS.len());
    // Each latency is between its handler's sleep and the prober's measure, so the sorted ones are.
    let mut lows = SLEEPS_MS.map(|ms| ms * MS);
    let mut highs = Vec::from_iter(
        run.free_attempts
            .iter()
            .map(|attempt| attempt.span.length_ns()),
    );
    lows.sort_unstable();
    highs.sort_unstable();
    for ((latency, low), high) in latencies.iter().zip(lows).zip(highs) {
        let expected = low..=high + high / 100;
        ensure!(
            expected.contains(latency),
            "{latency} is outside {expected:?}: {latencies:?}"
        );
    }
    Ok(())
}
