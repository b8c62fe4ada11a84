//! Exec probes, and other commands that come into a container the same way.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, mem, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use libtest_mimic::Trial;
use rustix::process::{Pid, Signal, WaitOptions, getpid, getppid, kill_process, wait, waitpid};
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Cgroup, Sandbox};
use throttletrace_tests::clock::MS;
use throttletrace_tests::ensure_staged;
use throttletrace_tests::miss::{Shows, known_miss};
use throttletrace_tests::node::{Driver, Node};
use throttletrace_tests::product::Running;
use throttletrace_tests::report::{Cause, Outcome, Probe, Report};
use throttletrace_tests::workload::burner::{Burner, Load};
use throttletrace_tests::workload::prober::TIMEOUT;
use throttletrace_tests::workload::server::{Config, Server};
use throttletrace_tests::workload::{ASK, SPEND_CPU};
use throttletrace_tests::{Unsupported, ensure_eq};

use crate::staging::playable;
use crate::subject::LIMIT;
use crate::{in_parallel, shared};

pub fn tests() -> Vec<Trial> {
    tests![
        regular_runs_are_probes,
        busy_child_is_throttled,
        busy_child_that_passed_before_is_throttled,
        a_script_is_followed_into_its_throttled_server,
        a_script_whose_server_sleeps_is_not_throttlings,
        joined_by_itself,
        handed_over_as_by_runc,
        cloned_into_the_cgroup,
        forked_as_by_crun,
        a_runtime_that_runs_no_command_is_no_pass,
        irregular_runs_are_other_execs,
        first_process_is_neither,
        arguments_are_not_kept,
    ]
}

const SHELL: &str = "/bin/sh";
const PRIVATE_ARGUMENT: &str = "private-argument-text";
/// Three in step make a period. The first is often late, as nothing is cached yet.
const REGULAR: &[u64] = &[0, 3000, 6000, 9000];
/// Well inside the tenth of a period by which a probe may be out of step.
const JITTER: Duration = Duration::from_millis(200);

const CPU_MS: u64 = 200;

/// How a runtime gets a process into the container.
#[derive(Clone, Copy, PartialEq)]
enum Entry {
    /// Its parent moves it there, and it runs the command.
    Moved,
    /// It moves itself.
    Join,
    /// It is moved, and leaves the command to a sibling made with `CLONE_PARENT`.
    HandOver,
    /// It is born there, by `CLONE_INTO_CGROUP`.
    CloneInto,
    /// It moves itself, forks and exits. Its child runs the command once it is an orphan.
    Fork,
    /// It moves itself, forks, waits for the command and exits with 0, as a conmon in there may.
    Watch,
}

/// One container, and what is run in it.
struct Case {
    name: &'static str,
    entry: Entry,
    /// `spend MS` uses that much CPU time in a child. `ask PATH` waits 0.6 s for the container's server.
    script: &'static str,
    starts_ms: &'static [u64],
    /// `None` if it is killed at the timeout.
    exit_code: Option<i32>,
    /// The run before which the container gets a limit. The earlier ones pass.
    limited_from: Option<usize>,
}

const PASSING: Case = Case {
    name: "passing",
    entry: Entry::Moved,
    script: "spend 200; exit 0",
    starts_ms: REGULAR,
    exit_code: Some(0),
    limited_from: None,
};

const BUSY: Case = Case {
    name: "busy",
    script: "spend 150; exit 0",
    exit_code: None,
    limited_from: Some(0),
    ..PASSING
};

const CASES: &[Case] = &[
    PASSING,
    BUSY,
    Case {
        name: "slowed",
        limited_from: Some(1),
        ..BUSY
    },
    Case {
        name: "asking",
        script: "ask /cpu/150; exit $?",
        exit_code: Some(1),
        ..BUSY
    },
    Case {
        name: "asking-a-sleeper",
        script: "ask /sleep/1300; exit $?",
        exit_code: Some(1),
        ..BUSY
    },
    Case {
        name: "joined",
        entry: Entry::Join,
        script: "exit 4",
        exit_code: Some(4),
        ..PASSING
    },
    Case {
        name: "handed-over",
        entry: Entry::HandOver,
        script: "exit 4",
        exit_code: Some(4),
        ..PASSING
    },
    Case {
        name: "cloned",
        entry: Entry::CloneInto,
        script: "exit 4",
        exit_code: Some(4),
        ..PASSING
    },
    Case {
        name: "forked",
        entry: Entry::Fork,
        script: "sleep 2; exit 0",
        exit_code: None,
        ..PASSING
    },
    Case {
        name: "watched",
        entry: Entry::Watch,
        script: "exit 4",
        ..PASSING
    },
    Case {
        name: "irregular",
        script: "exit 5",
        starts_ms: &[500, 1500, 4700],
        exit_code: Some(5),
        ..PASSING
    },
    Case {
        name: "new",
        script: "exit 0",
        starts_ms: &[1000],
        ..PASSING
    },
];

struct Run {
    report: Report,
    capture: String,
    /// Of each case that could be played.
    played: Vec<Result<Played>>,
}

struct Played {
    cgroup: String,
    /// The longest that a run took on the test's clock.
    longest: Duration,
}

static RUN: LazyLock<Result<Run>> = once!(|| {
    let (sandbox, dir) = (Sandbox::new()?, TempDir::new()?);
    let node = Node::new(&sandbox, Driver::Cgroupfs)?;
    let (pod, []) = node.deploy("api", [])?;
    let (mut cgroups, mut residents, mut servers) = (Vec::new(), Vec::new(), Vec::new());
    for case in CASES {
        let cgroup = node.container(&pod, case.name)?.cgroup;
        let mut port = 0;
        if let Some(rest) = case.script.strip_prefix("ask ") {
            let server = Server::start(&cgroup, Config::default())?;
            port = server.address.port();
            servers.push((server, rest.split(';').next().unwrap_or(rest)));
        } else if case.name != "new" {
            residents.push(Burner::start(&cgroup, Load::Busy { threads: 0 })?);
        }
        cgroups.push((cgroup, port));
    }
    let capture = dir.path().join("capture.jsonl");
    let mut command = node.trace([&pod.spec.name])?;
    command.arg("--json").arg("--capture").arg(&capture);
    let tracer = Running::tracing(&mut command)?;
    let play = |(case, cgroup)| play(case, cgroup);
    let played = playable(in_parallel(CASES.iter().zip(&cgroups), play))?;
    // A verdict needs the late answer, so the trace must outlast the last one.
    for (server, path) in &servers {
        (REGULAR.iter()).try_for_each(|_| server.wait_for_answer(path))?;
    }
    Ok(Run {
        report: tracer.report()?,
        capture: fs::read_to_string(capture)?,
        played,
    })
});

fn play(case: &Case, (cgroup, port): &(Cgroup, u16)) -> Result<Played> {
    if case.entry == Entry::CloneInto && !cgroup.is_v2() {
        bail!(Unsupported("CLONE_INTO_CGROUP needs cgroup v2".into()));
    }
    let spend = format!("spend() {{ \"$0\" {SPEND_CPU} $1; }}");
    let script = format!(
        "{spend}; ask() {{ \"$0\" {ASK} {port} $1 600; }}; {}",
        case.script
    );
    let (began, mut entries, mut longest) = (Instant::now(), Vec::new(), Duration::ZERO);
    for (run, &start_ms) in case.starts_ms.iter().enumerate() {
        if case.limited_from == Some(run) {
            cgroup.set_limit(LIMIT)?;
        }
        let passes = case.limited_from.is_some_and(|first| run < first);
        let exit_code = if passes { Some(0) } else { case.exit_code };
        thread::sleep(Duration::from_millis(start_ms).saturating_sub(began.elapsed()));
        let mut command = Command::new(SHELL);
        command
            .args(["-c", &script])
            .arg(env::current_exe()?)
            .arg(PRIVATE_ARGUMENT);
        let before = Instant::now();
        let (pid, entered) = exec_in(cgroup, case.entry, command)?;
        let running = Instant::now();
        entries.push(entered);
        if exit_code.is_none() {
            // As containerd does: timed from the start of the command, and sparing its children.
            thread::sleep(TIMEOUT);
            kill_process(pid, Signal::KILL)?;
        }
        let killed_ms = running.elapsed().as_millis();
        let ended = match case.entry {
            // An orphan is init's to reap. That the kill found it shows that it had not ended.
            Entry::Fork => None,
            _ => waitpid(Some(pid), WaitOptions::empty())?,
        };
        longest = longest.max(before.elapsed());
        let (name, code) = (case.name, ended.and_then(|(_, it)| it.exit_status()));
        ensure_staged!(code == exit_code, "{name} exited with {code:?}");
        ensure_staged!(killed_ms < 1250, "{name} was killed after {killed_ms} ms");
    }
    let in_step = |three: &[Instant]| (three[1] - three[0]).abs_diff(three[2] - three[1]) < JITTER;
    ensure_staged!(
        entries.windows(3).any(in_step) == (case.starts_ms == REGULAR),
        "{} ran at {:?}",
        case.name,
        Vec::from_iter(entries.iter().map(|entered| *entered - began))
    );
    Ok(Played {
        cgroup: cgroup.path(),
        longest,
    })
}

/// Returns once the command runs, with the process to wait for and the time when it entered.
#[expect(
    unsafe_code,
    reason = "only clone3(2) has these flags, and rustix does not wrap it"
)]
fn exec_in(cgroup: &Cgroup, entry: Entry, mut command: Command) -> Result<(Pid, Instant)> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let dir = File::open(cgroup.dir())?;
    let mut procs = File::options()
        .write(true)
        .open(cgroup.dir().join("cgroup.procs"))?;
    let (mut pids, mut pid_output) = io::pipe()?;
    let (mut permits, mut permit_output) = io::pipe()?;
    // `struct clone_args`, which starts with `flags`, has `exit_signal` fifth and `cgroup` last.
    let mut arguments = [0; 11];
    match entry {
        Entry::Fork | Entry::Watch => arguments[4] = libc::SIGCHLD as u64,
        _ => arguments[0] = libc::CLONE_PARENT as u64,
    }
    if entry == Entry::CloneInto {
        arguments[0] |= CLONE_INTO_CGROUP;
        arguments[10] = dir.as_raw_fd().try_into()?;
    }
    let enter = move || {
        match entry {
            Entry::Moved | Entry::HandOver => {
                pid_output.write_all(&process::id().to_ne_bytes())?;
                permits.read_exact(&mut [0])?;
            }
            Entry::Join | Entry::Fork | Entry::Watch => procs.write_all(b"0")?,
            Entry::CloneInto => {}
        }
        if matches!(entry, Entry::Moved | Entry::Join) {
            return pid_output.write_all(&process::id().to_ne_bytes());
        }
        let (stage, size) = (getpid(), mem::size_of_val(&arguments));
        // SAFETY: the kernel reads `size` bytes, and with no CLONE_VM the two share no memory.
        match unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size) } {
            ..0 => Err(io::Error::last_os_error()),
            0 => {
                while entry == Entry::Fork && getppid() == Some(stage) {
                    thread::sleep(Duration::from_millis(1));
                }
                let result = if entry == Entry::Watch {
                    stage
                } else {
                    getpid()
                };
                pid_output.write_all(&result.as_raw_pid().to_ne_bytes())
            }
            _ if entry == Entry::Watch && wait(WaitOptions::empty()).is_err() => {
                Err(io::Error::last_os_error())
            }
            // SAFETY: it ends the process at once, running none of the parent's handlers.
            _ => unsafe { libc::_exit(0) },
        }
    };
    // SAFETY: `enter` only makes system calls, so it needs no lock that the fork left held.
    unsafe { command.pre_exec(enter) };
    let mut next_pid = || {
        let mut pid = [0; 4];
        pids.read_exact(&mut pid).map(|()| u32::from_ne_bytes(pid))
    };
    let mut moved_at = None;
    // `spawn` returns only after the exec, so another thread must do the move.
    let mut first = thread::scope(|scope| {
        let spawner = scope.spawn(move || command.stdin(Stdio::null()).spawn());
        if matches!(entry, Entry::Moved | Entry::HandOver) {
            let moved = cgroup.add(next_pid()?);
            moved_at = Some(Instant::now());
            permit_output.write_all(&[0])?;
            moved?;
        }
        anyhow::Ok(spawner.join().map_err(|_| anyhow!("a thread panicked"))??)
    })?;
    if matches!(entry, Entry::HandOver | Entry::CloneInto | Entry::Fork) {
        first.wait()?;
    }
    let pid = Pid::from_raw(next_pid()?.try_into()?).context("no process")?;
    Ok((pid, moved_at.unwrap_or_else(Instant::now)))
}

fn played(name: &str) -> Result<&'static Played> {
    let index = CASES.iter().position(|case| case.name == name);
    shared(&shared(&RUN)?.played[index.context("no such case")?])
}

fn cgroup_of(name: &str) -> Result<&'static str> {
    Ok(&played(name)?.cgroup)
}

/// The exit code of each of a container's other execs.
fn other_execs(name: &str) -> Result<Vec<Option<u32>>> {
    let (cgroup, all) = (cgroup_of(name)?, &shared(&RUN)?.report.other_execs);
    let own = all.iter().filter(|exec| exec.cgroup == cgroup);
    Ok(own.map(|exec| exec.exit_code).collect())
}

fn probes(name: &str, count: usize) -> Result<Vec<&'static Probe>> {
    let report = &shared(&RUN)?.report;
    let probes = report.probes_in(cgroup_of(name)?);
    ensure_eq!(
        probes.len(),
        count,
        "{probes:#?}, {:#?}",
        report.other_execs
    );
    for probe in &probes {
        ensure_eq!(
            (probe.kind.as_str(), probe.path.as_deref()),
            ("exec", Some(SHELL))
        );
    }
    Ok(probes)
}

fn regular_runs_are_probes() -> Result<()> {
    let (mut total_ns, longest) = (0, played("passing")?.longest);
    for probe in probes("passing", REGULAR.len())? {
        ensure_eq!(probe.ended(Outcome::Ok, None)?.exit_code, Some(0));
        let cpu_ns = probe.cpu_ns.unwrap_or(0);
        // The shell and its child can be on two CPUs for a moment.
        let most_ns = u64::try_from(longest.as_nanos())? + 20 * MS;
        ensure!(
            ((CPU_MS - 20) * MS..most_ns).contains(&cpu_ns),
            "the longest run took {longest:?}: {probe:#?}"
        );
        total_ns += cpu_ns;
    }
    let cgroup = shared(&RUN)?.report.cgroup(cgroup_of("passing")?)?;
    ensure_eq!(cgroup.exec_cpu_ns, total_ns);
    ensure_eq!(other_execs("passing")?, []);
    Ok(())
}

fn check_failures(name: &str, exit_code: u32) -> Result<()> {
    for probe in probes(name, REGULAR.len())? {
        probe.ended(Outcome::Failed, Some(Cause::AppError))?;
        ensure_eq!(probe.exit_code, Some(exit_code));
    }
    ensure_eq!(other_execs(name)?, []);
    Ok(())
}

fn check_timeout(probe: &Probe, cause: Cause) -> Result<()> {
    let deadline_ns = probe.timed_out(cause)?.deadline_ns.unwrap_or(0);
    ensure!((900 * MS..1400 * MS).contains(&deadline_ns), "{probe:#?}");
    Ok(())
}

fn busy_child_is_throttled() -> Result<()> {
    let what = "it cannot tell why an exec that has never passed was late";
    known_miss(Shows::Always, what, |miss| {
        for probe in probes("busy", REGULAR.len())? {
            match miss.is(probe.cause == Some(Cause::Unknown)) {
                true => check_timeout(probe, Cause::Unknown)?,
                false => check_timeout(probe, Cause::Throttling)?,
            }
        }
        Ok(())
    })
}

fn busy_child_that_passed_before_is_throttled() -> Result<()> {
    let probes = probes("slowed", REGULAR.len())?;
    probes[0].ended(Outcome::Ok, None)?;
    (probes[1..].iter()).try_for_each(|probe| check_timeout(probe, Cause::Throttling))
}

fn check_gave_up(name: &str, late_because: Cause) -> Result<()> {
    for probe in probes(name, REGULAR.len())? {
        probe.ended(Outcome::Failed, Some(Cause::AppError))?;
        let expected = (Some(late_because), late_because == Cause::Throttling);
        ensure_eq!(
            (probe.late_because, probe.throttling_contributed),
            expected,
            "{probe:#?}"
        );
        ensure!(probe.own_deadline_ns >= Some(600 * MS), "{probe:#?}");
    }
    Ok(())
}

fn a_script_is_followed_into_its_throttled_server() -> Result<()> {
    check_gave_up("asking", Cause::Throttling)
}

fn a_script_whose_server_sleeps_is_not_throttlings() -> Result<()> {
    check_gave_up("asking-a-sleeper", Cause::Blocked)
}

fn joined_by_itself() -> Result<()> {
    check_failures("joined", 4)
}

/// The process that entered exits with 0, which is not the result.
fn handed_over_as_by_runc() -> Result<()> {
    check_failures("handed-over", 4)
}

fn cloned_into_the_cgroup() -> Result<()> {
    check_failures("cloned", 4)
}

fn forked_as_by_crun() -> Result<()> {
    (probes("forked", REGULAR.len())?.iter())
        .try_for_each(|probe| check_timeout(probe, Cause::Blocked))
}

fn a_runtime_that_runs_no_command_is_no_pass() -> Result<()> {
    let report = &shared(&RUN)?.report;
    let probes = report.probes_in(cgroup_of("watched")?);
    let results = Vec::from_iter(probes.iter().map(|probe| (probe.outcome, probe.exit_code)));
    ensure_eq!(results, [(Outcome::Unknown, None); REGULAR.len()]);
    Ok(())
}

fn irregular_runs_are_other_execs() -> Result<()> {
    probes("irregular", 0)?;
    ensure_eq!(other_execs("irregular")?, [Some(5); 3]);
    for exec in &shared(&RUN)?.report.other_execs {
        ensure_eq!(exec.program.as_deref(), Some(SHELL));
    }
    Ok(())
}

fn first_process_is_neither() -> Result<()> {
    probes("new", 0)?;
    ensure_eq!(other_execs("new")?, []);
    Ok(())
}

fn arguments_are_not_kept() -> Result<()> {
    let run = shared(&RUN)?;
    for text in [&run.capture, &run.report.json.to_string()] {
        ensure!(text.contains(SHELL), "no exec was recorded");
        for argument in [PRIVATE_ARGUMENT, SPEND_CPU] {
            ensure!(!text.contains(argument), "{argument} was kept");
        }
    }
    Ok(())
}
