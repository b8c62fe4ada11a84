//! Traced throttled time against the kernel's own counter.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use libtest_mimic::Trial;
use throttletrace_tests::cgroup::{Cgroup, Limit, Sandbox, Stat};
use throttletrace_tests::clock::{MS, monotonic_ns, sleep_ms};
use throttletrace_tests::ensure_staged;
use throttletrace_tests::node::{Driver, Node, PodSpec};
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::report::Report;
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::cpus;
use throttletrace_tests::{Unsupported, ensure_eq};

use crate::staging::playable;
use crate::{in_parallel, shared};

pub fn tests() -> Vec<Trial> {
    let cases = CASES.iter().enumerate();
    cases
        .map(|(index, case)| crate::test(module_path!(), case.name, move || check_case(index)))
        .chain(tests![
            two_copies_agree,
            earlier_throttling_is_not_counted_among_many_cgroups,
            stalled_time_never_exceeds_throttled_time,
            windows_longer_than_a_period,
            started_and_stopped_in_mid_throttle,
            started_and_stopped_while_windows_keep_closing,
            task_that_passes_through_without_running,
        ])
        .collect()
}

/// Two levels of cgroups, with the load in the inner one.
struct Case {
    name: &'static str,
    target: Target,
    outer_limit: Option<Limit>,
    inner_limit: Option<Limit>,
    load: Load,
    twist: Twist,
}

#[derive(PartialEq)]
enum Target {
    Inner,
    Outer,
    /// The outer level is a pod, with the load in each of two containers.
    Pod,
}

enum Twist {
    None,
    Burst {
        us: u64,
    },
    /// A sibling draws on the outer quota too, so that each of the two limits bites.
    Sibling,
    ChangeLimit(Limit),
    KillLastTask,
    MoveLastTaskAway,
}

const OWN_LIMIT: Case = Case {
    name: "own_limit",
    target: Target::Inner,
    outer_limit: None,
    inner_limit: Some(Limit::ms(8, 100)),
    load: Load::Busy { threads: 3 },
    twist: Twist::None,
};

/// They run together, so their limits add up to about one CPU.
const CASES: &[Case] = &[
    OWN_LIMIT,
    Case {
        name: "limit_on_the_parent",
        outer_limit: Some(Limit::ms(7, 100)),
        inner_limit: None,
        ..OWN_LIMIT
    },
    Case {
        name: "limits_on_both_levels",
        outer_limit: Some(Limit::ms(25, 250)),
        inner_limit: Some(Limit::ms(3, 33)),
        twist: Twist::Sibling,
        ..OWN_LIMIT
    },
    Case {
        name: "limit_on_a_descendant",
        target: Target::Outer,
        ..OWN_LIMIT
    },
    Case {
        name: "two_containers_in_a_limited_pod",
        target: Target::Pod,
        outer_limit: Some(Limit::ms(15, 100)),
        inner_limit: None,
        ..OWN_LIMIT
    },
    Case {
        name: "short_period",
        inner_limit: Some(Limit::ms(1, 8)),
        load: Load::Busy { threads: 1 },
        ..OWN_LIMIT
    },
    Case {
        name: "long_period",
        inner_limit: Some(Limit::ms(50, 1000)),
        ..OWN_LIMIT
    },
    Case {
        name: "burst",
        load: Load::Sleepy {
            threads: 1,
            work_us: 45_000,
            sleep_us: 300_000,
        },
        twist: Twist::Burst { us: 8000 },
        ..OWN_LIMIT
    },
    Case {
        name: "limit_changed_while_tracing",
        twist: Twist::ChangeLimit(Limit::ms(4, 60)),
        ..OWN_LIMIT
    },
    Case {
        name: "threads_that_often_sleep",
        load: Load::Sleepy {
            threads: 4,
            work_us: 300,
            sleep_us: 2000,
        },
        ..OWN_LIMIT
    },
    Case {
        name: "bursts_of_work",
        load: Load::Sleepy {
            threads: 2,
            work_us: 12_000,
            sleep_us: 170_000,
        },
        ..OWN_LIMIT
    },
    Case {
        name: "last_task_killed_while_throttled",
        inner_limit: Some(Limit::ms(10, 500)),
        twist: Twist::KillLastTask,
        ..OWN_LIMIT
    },
    Case {
        name: "last_task_moved_while_throttled",
        inner_limit: Some(Limit::ms(10, 500)),
        twist: Twist::MoveLastTaskAway,
        ..OWN_LIMIT
    },
];

const HALF_TIME_MS: u64 = 1750;

/// The cgroups of one case.
struct Stage {
    case: &'static Case,
    target: String,
    outer: Cgroup,
    inner: Vec<Cgroup>,
    elsewhere: Cgroup,
}

/// What the kernel counted for one entry of the report.
struct Truth {
    path: String,
    throttled_ns: u64,
    /// Of the limiting level, if there is only one.
    stat: Option<Stat>,
}

struct Run {
    report: Report,
    /// Of a second copy that ran meanwhile, with `--hooks auto`.
    other: Report,
    truths: Vec<Result<Vec<Truth>>>,
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let sandbox = Sandbox::new()?;
    let node = Node::new(&sandbox, Driver::Cgroupfs)?;
    let stages = CASES.iter().map(|case| Stage::new(case, &sandbox, &node));
    let stages = stages.collect::<Result<Vec<_>>>()?;
    let mut command = product::trace(stages.iter().map(|stage| &stage.target))?;
    let mut second = product::command()?;
    second
        .arg("--cgroup")
        .args(stages.iter().map(|stage| &stage.target));
    let start = |command: &mut std::process::Command| {
        Running::tracing(command.arg("--json").arg("--host-root").arg(node.root()))
    };
    let tracers = Result::<Vec<_>>::from_iter(in_parallel([&mut command, &mut second], start))?;
    let truths = std::thread::scope(|scope| {
        let unplugged = std::env::var_os("THROTTLETRACE_UNPLUG").map(|file| {
            scope.spawn(|| {
                sleep_ms(HALF_TIME_MS * 3 / 2);
                std::fs::write(file, "0")
            })
        });
        let truths = in_parallel(&stages, Stage::play);
        ensure!(
            unplugged.is_none_or(|it| matches!(it.join(), Ok(Ok(())))),
            "no CPU went offline"
        );
        playable(truths)
    })?;
    let [tracer, second]: [Running; 2] = tracers.try_into().ok().context("no tracers")?;
    let (report, other) = (
        tracer.report()?,
        second.signal(product::Signal::TERM)?.report()?,
    );
    Ok(Run {
        report,
        other,
        truths,
    })
});

impl Stage {
    fn new(case: &'static Case, sandbox: &Cgroup, node: &Node) -> Result<Self> {
        let (target, outer, inner) = if case.target == Target::Pod {
            let pod = node.pod(PodSpec::new("shop", "api"))?;
            let inner = vec![
                node.container(&pod, "app")?.cgroup,
                node.container(&pod, "proxy")?.cgroup,
            ];
            (pod.spec.name, pod.cgroup, inner)
        } else {
            let outer = sandbox.child(case.name)?;
            let inner = outer.child("inner")?;
            let target = if case.target == Target::Outer {
                &outer
            } else {
                &inner
            };
            (target.path(), outer, vec![inner])
        };
        Ok(Self {
            case,
            target,
            outer,
            inner,
            elsewhere: sandbox.child(&format!("{}-elsewhere", case.name))?,
        })
    }

    /// Throttles only between here and the return, so the counters cover just what was traced.
    fn play(&self) -> Result<Vec<Truth>> {
        let (case, inner) = (self.case, &self.inner[0]);
        let mut limited = Vec::new();
        for (cgroup, limit) in [(&self.outer, case.outer_limit), (inner, case.inner_limit)] {
            if let Some(limit) = limit {
                cgroup.set_limit(limit)?;
                limited.push(cgroup);
            }
        }
        // Only now, as so many with no limit would starve the tracer.
        let burners = self
            .inner
            .iter()
            .map(|cgroup| Burner::start(cgroup, case.load));
        let mut burners = burners.collect::<Result<Vec<_>>>()?;

        sleep_ms(HALF_TIME_MS);
        match case.twist {
            Twist::None => {}
            Twist::Burst { us } => inner.set_burst_us(us)?,
            Twist::Sibling => {
                burners.push(Burner::start(&self.outer.child("sibling")?, case.load)?)
            }
            Twist::ChangeLimit(limit) => inner.set_limit(limit)?,
            Twist::KillLastTask => burners.clear(),
            Twist::MoveLastTaskAway => {
                self.elsewhere.set_limit(Limit::ms(5, 100))?;
                burners[0].move_to(&self.elsewhere)?;
            }
        }
        sleep_ms(HALF_TIME_MS);

        for level in &limited {
            level.lift_limit()?;
            let path = level.path();
            ensure_staged!(level.stat()?.throttled_ns > 0, "{path} was never throttled");
        }
        drop(burners);
        let truth = |cgroup: &Cgroup| {
            let reported = if case.target == Target::Outer {
                &self.outer
            } else {
                cgroup
            };
            let throttled_ns = cgroup.throttled_ns(&limited)?;
            let name = case.name;
            ensure_staged!(
                throttled_ns > 200 * MS,
                "{name} was throttled for only {throttled_ns} ns"
            );
            Ok(Truth {
                path: reported.path(),
                throttled_ns,
                stat: (limited.len() == 1).then_some(limited[0].stat()?),
            })
        };
        self.inner.iter().map(truth).collect()
    }
}

fn check_case(index: usize) -> Result<()> {
    let (case, run) = (&CASES[index], shared(&RUN)?);
    let limit = match case.twist {
        Twist::ChangeLimit(limit) => limit,
        _ => case.inner_limit.or(case.outer_limit).context("no limit")?,
    };
    for truth in shared(&run.truths[index])? {
        let cgroup = run.report.cgroup(&truth.path)?;
        let context = || format!("{} records lost, {cgroup:#?}", run.report.lost_events);
        print_error(cgroup.throttled_ns, truth.throttled_ns);
        agree("throttled_ns", cgroup.throttled_ns, truth.throttled_ns).with_context(context)?;
        let kernel_ns = cgroup.kernel_throttled_ns.with_context(context)?;
        agree("kernel_throttled_ns", kernel_ns, truth.throttled_ns).with_context(context)?;
        ensure!(cgroup.windows > 0 && cgroup.stalled_ns > 0, context());

        // Neither the limit nor the periods of a descendant are the target's own.
        if case.target != Target::Outer {
            ensure_eq!(cgroup.quota_us, Some(limit.quota_us));
            ensure_eq!(cgroup.period_us, Some(limit.period_us));
            if let Some(stat) = truth.stat {
                // The period timer runs on briefly after the limit is lifted.
                ensure!(
                    cgroup.periods.abs_diff(stat.periods) <= 3,
                    "{stat:?}, {cgroup:#?}"
                );
                ensure_eq!(cgroup.throttled_periods, stat.throttled_periods);
            }
        }
    }
    Ok(())
}

fn two_copies_agree() -> Result<()> {
    let Run { report, other, .. } = shared(&RUN)?;
    let totals = |cgroup: &throttletrace_tests::report::CgroupReport| {
        anyhow::Ok((
            other.cgroup(&cgroup.path)?.throttled_ns,
            cgroup.throttled_ns,
        ))
    };
    let pairs = Result::<Vec<_>>::from_iter(report.cgroups.iter().map(totals))?;
    let worst = pairs
        .iter()
        .max_by_key(|(a, b)| u128::from(a.abs_diff(*b)) * 1_000_000_000 / u128::from(b + 1));
    let (other_ns, own_ns) = *worst.context("no cgroups")?;
    print!(
        "[{}] ",
        other.json["hooked"][0].as_str().unwrap_or_default()
    );
    print_error(other_ns, own_ns);
    agree("the other copy's throttled_ns", other_ns, own_ns)
}

/// One is the union of the windows, and the other their sum.
fn stalled_time_never_exceeds_throttled_time() -> Result<()> {
    let cgroups = &shared(&RUN)?.report.cgroups;
    ensure!(cgroups.len() >= CASES.len(), "{cgroups:#?}");
    for cgroup in cgroups {
        ensure!(cgroup.stalled_ns <= cgroup.throttled_ns, "{cgroup:#?}");
    }
    Ok(())
}

/// A CPU overruns so small a quota, and takes several periods to repay it.
fn windows_longer_than_a_period() -> Result<()> {
    const PERIOD_MS: u64 = 40;
    let sandbox = Sandbox::new()?;
    let cgroup = sandbox.child("app")?;
    let tracer = Running::tracing(product::trace([cgroup.path()])?.arg("--json"))?;
    let _burner = Burner::start(&cgroup, Load::InKernel { cpu: cpus()?[0] })?;
    cgroup.set_limit(Limit::ms(1, PERIOD_MS))?;
    // On one CPU, a rise of the counter between two close readings is the length of one window.
    let (mut longest_ns, mut last_time_ns, mut last_ns) = (0, 0, 0);
    for _ in 0..400 {
        let time_ns = monotonic_ns();
        let counter_ns = cgroup.throttled_ns(&[&cgroup])?;
        if monotonic_ns() - last_time_ns < PERIOD_MS * MS / 2 {
            longest_ns = longest_ns.max(counter_ns - last_ns);
        }
        (last_time_ns, last_ns) = (time_ns, counter_ns);
        sleep_ms(4);
    }
    cgroup.lift_limit()?;
    if longest_ns < PERIOD_MS * MS * 3 / 2 {
        bail!(Unsupported(
            "this kernel enforces a limit too promptly for long windows".into()
        ));
    }

    let (kernel_ns, report) = (cgroup.throttled_ns(&[&cgroup])?, tracer.report()?);
    let traced = report.cgroup(&cgroup.path())?;
    print_error(traced.throttled_ns, kernel_ns);
    agree("throttled_ns", traced.throttled_ns, kernel_ns)?;
    let stalls = traced.stall_histogram.values_ns()?;
    let found = stalls
        .iter()
        .any(|ns| ns.abs_diff(longest_ns) <= longest_ns / 100);
    ensure!(found, "no stall of {longest_ns} ns in {stalls:?}");
    Ok(())
}

/// The kernel credits a window only at its end, so its counter lags by up to a whole window at the
/// start and at the stop.
fn started_and_stopped_in_mid_throttle() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (mut cgroups, mut burners) = (Vec::new(), Vec::new());
    for limit in [Limit::ms(5, 100), Limit::ms(10, 700)] {
        let cgroup = sandbox.child(&format!("period-{}", limit.period_us))?;
        burners.push(Burner::start(&cgroup, Load::Stopwatch { cpu: cpus()?[0] })?);
        cgroup.set_limit(limit)?;
        cgroups.push(cgroup);
    }
    // An overrun makes a window last many periods, so only the counter can bound the total.
    let counters = || Result::<Vec<_>>::from_iter(cgroups.iter().map(|it| it.throttled_ns(&[it])));
    let before_start = counters()?;
    let tracer = Running::tracing(product::trace(cgroups.iter().map(Cgroup::path))?.arg("--json"))?;
    let after_start = counters()?;
    sleep_ms(3000);
    let before_stop = counters()?;
    let report = tracer.report()?;
    let after_stop = counters()?;

    for (index, path) in cgroups.iter().map(Cgroup::path).enumerate() {
        let cgroup = report.cgroup(&path)?;
        let kernel_ns = cgroup.kernel_throttled_ns.context("no kernel figure")?;
        print_error(cgroup.throttled_ns, kernel_ns);
        agree("throttled_ns", cgroup.throttled_ns, kernel_ns).with_context(|| path.clone())?;
        let least_ns = before_stop[index] - after_start[index];
        let most_ns = after_stop[index] - before_start[index];
        ensure!(
            (least_ns..=most_ns).contains(&kernel_ns),
            "the counter rose by {least_ns} to {most_ns} ns: {cgroup:#?}"
        );
        ensure_staged!(
            least_ns >= 1500 * MS,
            "the windows that closed in {path} came to only {least_ns} ns"
        );
    }
    Ok(())
}

/// So many that some close while the counters are read, as on a busy node.
fn started_and_stopped_while_windows_keep_closing() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (mut paths, mut burners) = (Vec::new(), Vec::new());
    for number in 0..24 {
        let cgroup = sandbox.child(&format!("busy-{number}"))?;
        cgroup.set_limit(Limit::ms(1, 60 + number))?;
        burners.push(Burner::start(&cgroup, Load::Stopwatch { cpu: cpus()?[0] })?);
        paths.push(cgroup.path());
        // They make a reading of all counters slow.
        for idle in 0..20 {
            sandbox.child(&format!("idle-{number}-{idle}"))?;
        }
    }
    let mut command = product::trace(paths.iter().chain([&sandbox.path()]))?;
    let report = product::run(command.args(["--json", "--duration", "1s"]))?.live_report()?;
    let mut sum_ns = 0;
    for path in &paths {
        let cgroup = report.cgroup(path)?;
        let kernel_ns = cgroup.kernel_throttled_ns.context("no kernel figure")?;
        agree("throttled_ns", cgroup.throttled_ns, kernel_ns).with_context(|| path.clone())?;
        sum_ns += kernel_ns;
    }
    ensure_staged!(
        sum_ns > 5000 * MS,
        "they were throttled for only {sum_ns} ns"
    );
    Ok(())
}

/// Up to 6.17 that throttles a queue on which no task is ever switched or woken.
fn task_that_passes_through_without_running() -> Result<()> {
    let [home, away, ..] = cpus()?[..] else {
        bail!(Unsupported("needs two CPUs".into()));
    };
    let sandbox = Sandbox::new()?;
    let (cgroup, outside) = (sandbox.child("app")?, sandbox.child("outside")?);
    let tracer = Running::tracing(product::trace([cgroup.path()])?.arg("--json"))?;
    let visitor = Burner::start(&outside, Load::Stopwatch { cpu: away })?;
    outside.set_limit(Limit::ms(1, 1000))?;
    let _burner = Burner::start(&cgroup, Load::Stopwatch { cpu: home })?;
    cgroup.set_limit(Limit::ms(5, 1000))?;
    sleep_ms(300);
    visitor.move_to(&cgroup)?;
    visitor.move_to(&outside)?;
    sleep_ms(1000);
    cgroup.lift_limit()?;
    outside.lift_limit()?;
    sleep_ms(50);

    let (kernel_ns, report) = (cgroup.throttled_ns(&[&cgroup])?, tracer.report()?);
    ensure_staged!(kernel_ns > 0, "it was never throttled");
    let traced_ns = report.cgroup(&cgroup.path())?.throttled_ns;
    print_error(traced_ns, kernel_ns);
    agree("throttled_ns", traced_ns, kernel_ns)
}

/// The baseline of each queue is taken in a walk of the whole tree, a few cgroups at a time.
fn earlier_throttling_is_not_counted_among_many_cgroups() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let cgroups = (0..200).map(|number| sandbox.child(&format!("idle-{number}")));
    let cgroup = &cgroups.collect::<Result<Vec<_>>>()?[100];
    let throttle = || {
        // Left running with no limit, it would starve the tracer's start in a guest.
        let _burner = Burner::start(cgroup, Load::Busy { threads: 2 })?;
        cgroup.set_limit(Limit::ms(5, 100))?;
        sleep_ms(500);
        cgroup.lift_limit()?;
        sleep_ms(50);
        cgroup.throttled_ns(&[cgroup])
    };
    let earlier_ns = throttle()?;
    let tracer = Running::tracing(product::trace([cgroup.path()])?.arg("--json"))?;
    let kernel_ns = throttle()? - earlier_ns;
    ensure_staged!(earlier_ns > 0 && kernel_ns > 0, "it was never throttled");
    agree(
        "throttled_ns",
        tracer.report()?.cgroup(&cgroup.path())?.throttled_ns,
        kernel_ns,
    )
}

fn agree(field: &str, reported_ns: u64, kernel_ns: u64) -> Result<()> {
    ensure!(
        reported_ns.abs_diff(kernel_ns) <= kernel_ns / 1000,
        "{field} is {reported_ns}, which is not within 0.1% of the kernel's {kernel_ns}"
    );
    Ok(())
}

/// Puts the measured error on the test's line of output.
fn print_error(reported_ns: u64, kernel_ns: u64) {
    let error_ns = i128::from(reported_ns) - i128::from(kernel_ns);
    print!("({error_ns:+} ns in {} ms) ", kernel_ns / MS);
}
