//! A quiet pod's verdicts, and the agent's memory, beside a traced neighbour that does nothing but switch.

use std::time::Instant;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow};
use throttletrace_tests::markdown::table;
use throttletrace_tests::product::Running;
use throttletrace_tests::report::Cause;
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::cpus;
use throttletrace_tests::workload::prober::Prober;
use throttletrace_tests::workload::server::{Config, Server};

use crate::agent::memory_mib;
use crate::stage::Stage;
use crate::tracer::{field, our_command};
use crate::{Results, stop};

/// Too few for either pod to be sampled.
const PROBES: usize = 8;
const FLOODED_CPUS: usize = 2;
/// A quiet pod still switches thousands of times a second.
const CHATTER: Load = Load::Sleepy {
    threads: 2,
    work_us: 5,
    sleep_us: 400,
};
const QUIET_PATH: &str = "/sleep/1300";
/// What the neighbour is asked, beside each probe of the quiet pod.
const CASES: [(&str, Option<&str>); 3] = [
    ("Never probed", None),
    ("Its probes hang", Some("/sleep/8000")),
    ("Its probes' handlers switch too", Some("/switches/40000")),
];
/// The memory limit in the chart.
const MOST_MIB: f64 = 384.0;

fn switches(burners: &[Burner]) -> Result<u64> {
    let mut total = 0;
    for burner in burners {
        for thread in fs::read_dir(format!("/proc/{}/task", burner.pid()))? {
            let status = fs::read_to_string(thread?.path().join("status"))?;
            total += field(&status, "nonvoluntary_ctxt_switches").context("no count")?;
        }
    }
    Ok(total)
}

struct Figures {
    per_second: f64,
    measured: usize,
    lost: u64,
    peak_mib: f64,
}

fn run(path: Option<&str>) -> Result<Figures> {
    let mut stage = Stage::new()?;
    let (noisy, network) = (&stage.bystander, &stage.network);
    let server = network.enter(|| Server::start(&noisy.container, Config::default()))?;
    let mut prober = network.enter(|| Prober::start(&stage.system))?;
    // Before the trace, which would take them for commands that are run in the pod.
    let yielding = |cpu| Burner::start(&noisy.container, Load::Yielding { cpu });
    let burners =
        Result::<Vec<_>>::from_iter(cpus()?.into_iter().take(FLOODED_CPUS).map(yielding))?;
    let _chatter = Burner::start(&stage.traced.container, CHATTER)?;
    let mut command = our_command(&stage, "auto")?;
    let running = Running::tracing(command.args(["--cgroup", &noisy.pod.spec.name]))?;
    stage.system.add(running.pid())?;

    let (began, before) = (Instant::now(), switches(&burners)?);
    for _ in 0..PROBES {
        stop::check()?;
        thread::scope(|scope| {
            let beside = scope.spawn(|| path.map(|path| prober.probe(server.address, path)));
            stage.prober.probe(stage.server.address, QUIET_PATH)?;
            stage.server.wait_for_answer(QUIET_PATH)?;
            let probed = beside.join().map_err(|_| anyhow!("a thread panicked"))?;
            probed.transpose().map(drop)
        })?;
    }
    let per_second = (switches(&burners)? - before) as f64 / began.elapsed().as_secs_f64();
    // The last paths are walked while the flood goes on.
    if let Some(path) = path {
        (0..PROBES).try_for_each(|_| server.wait_for_answer(path).map(drop))?;
    }
    stage.prober.probe(stage.server.address, "/sleep/2000")?;
    let peak_mib = memory_mib(running.pid(), "VmHWM")?;
    drop(burners);

    let report = running.report()?;
    let mut probes = report.probes_of(QUIET_PATH);
    probes
        .retain(|probe| (probe.timed_out(Cause::Blocked)).is_ok_and(|it| it.is_measured().is_ok()));
    Ok(Figures {
        per_second,
        measured: probes.len(),
        lost: report.lost_events,
        peak_mib,
    })
}

pub fn measure(results: &mut Results) -> Result<()> {
    let found = Result::<Vec<_>>::from_iter(CASES.map(|(_, path)| run(path)))?;
    let measured: usize = found.iter().map(|one| one.measured).sum();
    let peak_mib = found.iter().map(|one| one.peak_mib).fold(0.0, f64::max);
    let all = PROBES * CASES.len();
    results.row(
        "Beside a flood: a quiet pod's verdicts, right and `measured`",
        format!("{measured} of {all}"),
        "all",
        measured == all,
    );
    results.row(
        "Beside a flood: the agent's peak memory",
        format!("{peak_mib:.0} MiB"),
        &format!("at most {MOST_MIB} MiB"),
        peak_mib <= MOST_MIB,
    );
    let rows = CASES.iter().zip(&found).map(|((name, _), one)| {
        [
            (*name).into(),
            format!("{:.0}", one.per_second),
            format!("{} of {PROBES}", one.measured),
            one.lost.to_string(),
            format!("{:.0}", one.peak_mib),
        ]
    });
    let head = [
        "The neighbour",
        "Its switches a second",
        "The quiet pod's verdicts",
        "Records lost",
        "Peak MiB",
    ];
    results.section("A neighbour's flood", &table(head, &Vec::from_iter(rows)));
    Ok(())
}
