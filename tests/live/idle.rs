//! The recorder's idle tier: that it loses no probe, harms none, and says when it cannot be had.

use std::fs::File;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use libtest_mimic::Trial;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;
use throttletrace_tests::cgroup::{Cgroup, Hierarchy};
use throttletrace_tests::clock::{MS, sleep_ms, wait_until};
use throttletrace_tests::metrics::Scrape;
use throttletrace_tests::netns::PodNetwork;
use throttletrace_tests::node::Pod;
use throttletrace_tests::product;
use throttletrace_tests::report::{Cause, Certainty, Outcome, Report};
use throttletrace_tests::terminal::Terminal;
use throttletrace_tests::workload::SPEND_CPU;
use throttletrace_tests::workload::prober::{Client, LONG_TIMEOUT, Prober};
use throttletrace_tests::workload::process::Process;
use throttletrace_tests::workload::server::{Config, Server};
use throttletrace_tests::{Unsupported, ensure_eq, ensure_staged};

use crate::flight::{Recorder, Site, incidents};
use crate::restarts::start_main;
use crate::subject::{BUSY, LIMIT, Subject};
use crate::together;

pub fn tests() -> Vec<Trial> {
    tests![
        every_kind_of_probe_is_counted_with_its_status,
        a_restart_loop_after_a_calm_gets_its_cause_and_advice,
        a_shell_is_not_late,
        an_exec_that_takes_as_long_as_ever_is_not_late,
        probes_pass_while_it_starts_is_stopped_and_is_killed,
        a_new_prober_is_met_at_rest_and_none_passes_unseen,
        it_rests_and_says_why,
        it_displaces_no_other_program,
        it_says_whether_cgroup_v2_is_missing,
        every_probe_is_counted_though_the_hook_on_sockets_is_skipped,
    ]
}

pub const SOON: &[&str] = &["--idle-after=1s"];
const QUICK: &str = "/quick";

/// A pod with a network of its own, and a kubelet with a cgroup of its own.
pub struct Stage {
    pub app: Subject,
    pub pod: Pod,
    kubelet: Cgroup,
    network: PodNetwork,
    pub dir: TempDir,
    pub site: Site,
}

fn service(site: &Site, name: &str) -> Result<(Cgroup, Cgroup)> {
    let mut cgroup = site.node.system()?.child(name)?;
    let in_v2 = cgroup.twin(Hierarchy::V2)?;
    Ok((cgroup, in_v2))
}

impl Stage {
    pub fn new() -> Result<Self> {
        Self::with(|_| Ok(())).map(|(stage, ())| stage)
    }

    /// `first` starts what is to be in the container before its server.
    fn with<T>(first: impl FnOnce(&Cgroup) -> Result<T>) -> Result<(Self, T)> {
        let (site, network) = (Site::new()?, PodNetwork::new()?);
        let (kubelet, _) = service(&site, "kubelet.service")?;
        let (pod, [cgroup]) = site.node.deploy("api", ["app"])?;
        let first = first(&cgroup)?;
        let stage = Self {
            app: Subject {
                server: network.serve(&cgroup)?,
                prober: network.prober(&kubelet)?,
                cgroup,
            },
            pod,
            kubelet,
            network,
            dir: TempDir::new()?,
            site,
        };
        Ok((stage, first))
    }

    /// Returns once it is idle. It has then counted one probe.
    pub fn record(&mut self, flags: &[&str]) -> Result<Recorder> {
        let recorder = self.site.record(self.dir.path(), flags)?;
        self.app.expect(Client::Kubelet, "/first", Outcome::Ok)?;
        until_idle(&recorder).map(|()| recorder)
    }
}

fn seconds(recorder: &Recorder, tier: &str) -> Result<f64> {
    Ok(Scrape::of(recorder.address)?.sum("tier_seconds_total", &[("tier", tier)]))
}

pub fn awake_seconds(recorder: &Recorder) -> Result<f64> {
    Ok(seconds(recorder, "resting")? + seconds(recorder, "armed")?)
}

fn until_idle(recorder: &Recorder) -> Result<()> {
    let more = seconds(recorder, "idle")? + 0.5;
    (recorder.wait_for("tier_seconds_total", &[("tier", "idle")], more)).map(drop)
}

/// Those that passed, failed and are unknown, once there are `all` of them.
fn results(recorder: &Recorder, all: u32) -> Result<[u32; 3]> {
    let scrape = recorder.wait_for("probes_total", &[], all.into())?;
    let count = |result| scrape.sum("probes_total", &[("result", result)]) as u32;
    Ok(["passed", "failed", "unknown"].map(count))
}

fn every_kind_of_probe_is_counted_with_its_status() -> Result<()> {
    let mut stage = Stage::new()?;
    let closed = stage.network.serve_closed(&stage.app.cgroup)?;
    let config = Config {
        ip: Ipv6Addr::LOCALHOST.into(),
        ..Config::default()
    };
    let by_v6 = (stage.network.node).enter(|| Server::start(&stage.app.cgroup, config))?;
    let recorder = stage.record(SOON)?;
    let (awake, open) = (awake_seconds(&recorder)?, stage.app.server.address);
    let probes = [
        (Client::Kubelet, open, QUICK, Outcome::Ok),
        (Client::Kubelet, open, "/status/503", Outcome::BadStatus),
        (Client::Kubelet, open, "/redirect/0/ok", Outcome::Ok),
        (Client::Kubelet, open, "/reset/0", Outcome::Reset),
        (Client::Kubelet, closed.address, QUICK, Outcome::Refused),
        (
            Client::Kubelet,
            by_v6.address,
            "/status/500",
            Outcome::BadStatus,
        ),
        (Client::Tcp, open, "", Outcome::Ok),
        (Client::Https, open, QUICK, Outcome::Ok),
        (Client::Grpc, open, QUICK, Outcome::Ok),
        (Client::Grpc, open, "/status/503", Outcome::BadStatus),
    ];
    for (client, address, path, outcome) in probes {
        let attempt = stage.app.prober.expect(client, address, path, outcome)?;
        attempt.took_under(230)?;
    }
    ensure_eq!(results(&recorder, 11)?, [6, 5, 0]);
    ensure_eq!(awake_seconds(&recorder)?, awake, "it was not idle");

    recorder.running.send(Signal::USR1)?;
    recorder.wait_for("incidents_saved_total", &[], 1.0)?;
    let report = saved(&stage.dir, &stage.pod, "signal")?;
    ensure_eq!((report.probes.len(), report.lost_events), (11, 0));
    for (found, (client, _, path, outcome)) in report.probes[1..].iter().zip(probes) {
        let outcome = match client {
            Client::Https => Outcome::Answered,
            _ => outcome,
        };
        ensure_eq!(
            (found.outcome, found.certainty),
            (outcome, Certainty::Measured),
            "{client:?} {path}"
        );
    }
    ensure_eq!(report.only_probe_of("/status/500")?.status, Some(500));
    Ok(())
}

/// Idle, only one program sees every socket's state, and the kernel can skip that.
fn every_probe_is_counted_though_the_hook_on_sockets_is_skipped() -> Result<()> {
    let mut stage = Stage::new()?;
    let mut command = stage.site.command("record")?;
    command.env("THROTTLETRACE_LEAVE_OUT", "socket_state");
    let recorder = Recorder::start(command, stage.dir.path(), SOON)?;
    stage.app.expect(Client::Kubelet, "/first", Outcome::Ok)?;
    until_idle(&recorder)?;
    let (awake, address) = (awake_seconds(&recorder)?, stage.app.server.address);
    for (path, outcome) in [(QUICK, Outcome::Ok), ("/status/503", Outcome::BadStatus)] {
        let attempt = (stage.app.prober).expect(Client::Kubelet, address, path, outcome)?;
        attempt.took_under(230)?;
    }
    ensure_eq!(results(&recorder, 3)?, [2, 1, 0]);
    ensure_eq!(awake_seconds(&recorder)?, awake, "it was not idle");
    Ok(())
}

fn saved(dir: &TempDir, pod: &Pod, trigger: &str) -> Result<Report> {
    let mut file = None;
    wait_until("the incident is saved", || {
        let found = incidents(dir.path(), &["--pod", &pod.spec.name])?;
        file = found.into_iter().find(|(found, _)| found == trigger);
        Ok(file.is_some())
    })?;
    let (_, file) = file.context("no incident")?;
    product::run(product::replay(file)?.arg("--json"))?.report()
}

/// The cause of the restart with its certainty, and the limit that is advised.
fn restart_loop(is_idle: bool) -> Result<(String, u64)> {
    let (mut stage, mut main) = Stage::with(|cgroup| start_main(cgroup, ""))?;
    let get = json!({"port": stage.app.server.address.port(), "path": BUSY});
    let spec = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": stage.pod.spec.name, "namespace": stage.pod.spec.namespace},
        "spec": {"containers": [{"name": "app", "livenessProbe": {"httpGet": get}}]},
    });
    let file = stage.site.node.root().join("pod.json");
    std::fs::write(&file, spec.to_string())?;
    let spec = format!("--pod-spec={}", file.display());
    let recorder = match is_idle {
        true => stage.record(&["--idle-after=4s", &spec])?,
        false => stage.site.record(stage.dir.path(), &[&spec])?,
    };
    stage.app.expect(Client::Kubelet, QUICK, Outcome::Ok)?;
    let first = stage.app.cgroup.clone();
    first.set_limit(LIMIT)?;
    for _ in 0..3 {
        stage.app.expect_throttled(Client::Kubelet, BUSY)?;
    }
    kill_process(Pid::from_child(&main), Signal::TERM)?;
    first.lift_limit()?;
    sleep_ms(300);
    let throttled_ns = first.throttled_ns(&[&first])?;
    let server = Pid::from_raw(stage.app.server.pid() as i32).context("no pid")?;
    kill_process(server, Signal::KILL)?;
    main.kill()?;
    main.wait()?;
    sleep_ms(300);
    let next = stage.site.node.container(&stage.pod, "app")?.cgroup;
    let _next = stage.network.serve(&next)?;
    recorder.wait_for("restarts_total", &[], 1.0)?;
    recorder.running.signal(Signal::TERM)?.exits(0)?;

    let report = saved(&stage.dir, &stage.pod, "restart")?;
    let [first, later @ ..] = &report.probes_of(BUSY)[..] else {
        anyhow::bail!("no failure was seen");
    };
    ensure_eq!(first.doubts.contains(&"recorder_idle".into()), is_idle);
    let is_sound = matches!(first.cause, Some(Cause::Throttling | Cause::Unknown));
    ensure!(first.outcome == Outcome::Timeout && is_sound, "{first:#?}");
    ensure_eq!(later.len(), 2);
    for probe in later {
        probe.timed_out(Cause::Throttling)?.is_measured()?;
    }
    let traced_ns: u64 = report.cgroups.iter().map(|it| it.throttled_ns).sum();
    ensure!(
        traced_ns.abs_diff(throttled_ns) <= throttled_ns / 1000,
        "{traced_ns} of {throttled_ns}"
    );
    let restart = &report.json["restarts"][0];
    let cause = ["reason", "cause", "cause_certainty"].map(|key| restart[key].to_string());
    let limit = report.json["advice"][0]["millicores"].as_u64();
    Ok((cause.join(" "), limit.context("no limit is advised")?))
}

fn a_restart_loop_after_a_calm_gets_its_cause_and_advice() -> Result<()> {
    let ((at_rest, usual), (idle, limit)) = (restart_loop(false)?, restart_loop(true)?);
    ensure_eq!(at_rest, r#""liveness" "throttling" "measured""#);
    ensure_eq!(idle, at_rest);
    // The handler needs 150 ms in its second.
    ensure!(limit.min(usual) > 150, "{limit}m and {usual}m");
    ensure!(limit.abs_diff(usual) < usual / 2, "{limit}m and {usual}m");
    Ok(())
}

fn a_shell_is_not_late() -> Result<()> {
    let terminal =
        Terminal::open().map_err(|error| Unsupported(format!("no terminal to be had: {error}")))?;
    let mut stage = Stage::new()?;
    let recorder = stage.record(SOON)?;
    let awake = awake_seconds(&recorder)?;
    terminal.shell_in(&stage.app.cgroup, 1)?.wait()?.exits(0)?;
    sleep_ms(600);
    ensure_eq!(awake_seconds(&recorder)?, awake, "it was not idle");
    Ok(())
}

fn an_exec_that_takes_as_long_as_ever_is_not_late() -> Result<()> {
    const CPU_MS: u64 = 100;
    let mut stage = Stage::new()?;
    let recorder = stage.record(SOON)?;
    let program = std::env::current_exe()?;
    let script = format!(
        "{} {SPEND_CPU} {CPU_MS}; sleep 1; exit 0",
        program.display()
    );
    let argv = ["/bin/sh", "-c", &script].map(Into::into);
    let run = || {
        let began = std::time::Instant::now();
        let exec = Process::start(&stage.app.cgroup, &argv, &[])?;
        exec.finish_within(LONG_TIMEOUT)?.context("it hangs")?;
        anyhow::Ok(began.elapsed())
    };
    let usual = run()?;
    ensure!(seconds(&recorder, "armed")? > 0.0, "a new exec is not late");
    until_idle(&recorder)?;
    let awake = awake_seconds(&recorder)?;
    for _ in 0..2 {
        let took = run()?;
        ensure_staged!(took < usual * 5 / 4, "it took {took:?}, and not {usual:?}");
    }
    sleep_ms(600);
    ensure_eq!(awake_seconds(&recorder)?, awake, "it was not idle");

    recorder.running.send(Signal::USR1)?;
    recorder.wait_for("incidents_saved_total", &[], 1.0)?;
    let (_, file) = incidents(stage.dir.path(), &[])?.pop().context("no file")?;
    let capture = std::fs::read_to_string(file)?;
    let events = capture.lines().map(serde_json::from_str);
    let events: Vec<serde_json::Value> = events.collect::<Result<_, _>>()?;
    let cpu_ns = Vec::from_iter(events.iter().filter_map(|it| it["exec"]["cpu_ns"].as_u64()));
    ensure_eq!(cpu_ns.len(), 3);
    ensure!(
        cpu_ns[1..].iter().all(|ns| *ns >= CPU_MS * MS),
        "{cpu_ns:?}"
    );
    Ok(())
}

fn probes_pass_while_it_starts_is_stopped_and_is_killed() -> Result<()> {
    let mut stage = Stage::new()?;
    let (address, is_over) = (stage.app.server.address, AtomicBool::new(false));
    let recorders = || {
        for signal in [Signal::TERM, Signal::KILL] {
            let recorder = stage.site.record(stage.dir.path(), SOON)?;
            until_idle(&recorder)?;
            recorder.running.send(Signal::STOP)?;
            sleep_ms(500);
            recorder.running.send(Signal::CONT)?;
            let [_, failed, unknown] = results(&recorder, 10)?;
            ensure_eq!((failed, unknown), (0, 0));
            recorder.running.signal(signal)?;
            sleep_ms(300);
        }
        Ok(())
    };
    together([
        &mut || {
            let result = recorders();
            is_over.store(true, Ordering::Relaxed);
            result
        },
        &mut || {
            while !is_over.load(Ordering::Relaxed) {
                let attempt = stage.app.prober.probe_patiently(address, QUICK)?;
                ensure_eq!(attempt.outcome, Outcome::Ok);
                sleep_ms(20);
            }
            Ok(())
        },
    ])
}

fn a_new_prober_is_met_at_rest_and_none_passes_unseen() -> Result<()> {
    let mut stage = Stage::new()?;
    let recorder = stage.record(&["--idle-after=3s"])?;
    let address = stage.app.server.address;
    let fail = |prober: &mut Prober| {
        let attempt = prober.expect(Client::Kubelet, address, "/status/503", Outcome::BadStatus);
        attempt?.took_under(230)
    };

    // Nothing tells of another prober before its first probe, so that one's status is not known,
    // except on a kernel that keeps the hook on writes.
    let (other, _) = service(&stage.site, "other.service")?;
    let mut other = stage.network.prober(&other)?;
    fail(&mut other)?;
    let [passed, failed, unknown] = results(&recorder, 2)?;
    ensure_eq!((passed, failed + unknown), (1, 1));
    until_idle(&recorder)?;
    fail(&mut other)?;
    ensure_eq!(results(&recorder, 3)?, [1, failed + 1, unknown]);

    // systemd makes a new cgroup for a kubelet that restarts.
    let awake = awake_seconds(&recorder)?;
    drop(std::mem::replace(&mut stage.app.prober, other));
    stage.kubelet.twin(Hierarchy::V2)?.remove()?;
    let (kubelet, _) = service(&stage.site, "kubelet.service")?;
    wait_until("it rests", || Ok(awake_seconds(&recorder)? > awake))?;
    let mut kubelet = stage.network.prober(&kubelet)?;
    fail(&mut kubelet)?;
    until_idle(&recorder)?;
    fail(&mut kubelet)?;
    ensure_eq!(results(&recorder, 5)?, [1, failed + 3, unknown]);
    Ok(())
}

/// It must give that reason, say `why`, and not become idle.
pub fn rests(recorder: &Recorder, reason: &str, why: &str) -> Result<()> {
    recorder.wait_for("idle_unavailable", &[("reason", reason)], 1.0)?;
    let (idle, awake) = (seconds(recorder, "idle")?, awake_seconds(recorder)?);
    wait_until("it has rested", || {
        Ok(awake_seconds(recorder)? > awake + 1.5)
    })?;
    ensure_eq!(seconds(recorder, "idle")?, idle);
    let said = recorder.running.stderr();
    ensure!(product::mentions(&said, &[why]), "{said}");
    Ok(())
}

fn it_rests_and_says_why() -> Result<()> {
    let mut stage = Stage::new()?;
    let address: SocketAddr = stage.app.server.address;

    let recorder = stage.record(SOON)?;
    let pod = stage.site.node.deploy("meshed", ["app", "proxy"])?;
    let (network, [app, proxy]) = (PodNetwork::new()?, pod.1);
    let (app, proxy) = (network.serve(&app)?, network.serve(&proxy)?);
    let mut kubelet = network.prober(&stage.kubelet)?;
    sleep_ms(600);
    let path = format!("/sidecar/{}/0/status/503", app.address.port());
    kubelet.expect(Client::Kubelet, proxy.address, &path, Outcome::BadStatus)?;
    rests(&recorder, "sidecar", "a sidecar passes probes on")?;
    let of_the_app = [("container", "app"), ("result", "failed")];
    ensure_eq!(
        Scrape::of(recorder.address)?.sum("probes_total", &of_the_app),
        1.0
    );
    drop(recorder);

    let (crowded, in_v2) = service(&stage.site, "crowded.service")?;
    std::fs::create_dir(in_v2.dir().join("pods"))?;
    let mut prober = stage.network.prober(&crowded)?;
    let recorder = stage.site.record(stage.dir.path(), SOON)?;
    prober.expect(Client::Kubelet, address, QUICK, Outcome::Ok)?;
    rests(&recorder, "shared_cgroup", "holds others")?;
    drop(recorder);

    let without = |command: std::process::Command| {
        let mut wrapped = product::piped("setpriv");
        wrapped.args(["--bounding-set=-net_admin", "--inh-caps=-net_admin"]);
        wrapped.arg(command.get_program()).args(command.get_args());
        wrapped
    };
    let command = without(stage.site.command("record")?);
    let recorder = Recorder::start(command, stage.dir.path(), SOON)?;
    rests(&recorder, "no_net_admin", "CAP_NET_ADMIN")?;
    product::run(without(product::command()?).arg("check"))?
        .exits(0)?
        .prints(&["limited recorder's idle tier", "CAP_NET_ADMIN"])
        .map(drop)
}

/// Puts a program that passes every packet on a cgroup, such that one below it would take its place.
#[allow(unsafe_code, reason = "it needs the system call itself")]
fn attach_to_be_overridden(cgroup: &Cgroup) -> Result<()> {
    let [load, attach, of_packets, egress, allow_override] = [5u64, 8, 8, 1, 1];
    let bpf = |command: u64, words: &[u64]| {
        // SAFETY: the kernel checks every address, and only reads what those here point to.
        match unsafe { libc::syscall(libc::SYS_bpf, command, words.as_ptr(), size_of_val(words)) } {
            ..0 => Err(std::io::Error::last_os_error()),
            result => Ok(result as i32),
        }
    };
    let (return_one, license) = ([0xb7u64 | 1 << 32, 0x95], c"Dual MIT/GPL".as_ptr());
    let words = [
        of_packets | 2 << 32,
        return_one.as_ptr() as u64,
        license as u64,
    ];
    // SAFETY: the kernel has just made it.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(load, &words)?) };
    let folder = File::open(cgroup.dir())?;
    let both = folder.as_raw_fd() as u64 | (program.as_raw_fd() as u64) << 32;
    Ok(bpf(attach, &[both, egress | allow_override << 32]).map(drop)?)
}

fn it_displaces_no_other_program() -> Result<()> {
    let stage = Stage::new()?;
    attach_to_be_overridden(&service(&stage.site, "guarded.slice")?.1)?;
    let (kubelet, _) = service(&stage.site, "guarded.slice/kubelet.service")?;
    let mut kubelet = stage.network.prober(&kubelet)?;
    let recorder = stage.site.record(stage.dir.path(), SOON)?;
    kubelet.expect(
        Client::Kubelet,
        stage.app.server.address,
        QUICK,
        Outcome::Ok,
    )?;
    rests(&recorder, "refused", "does not share its packets")
}

fn it_says_whether_cgroup_v2_is_missing() -> Result<()> {
    let (site, dir) = (Site::new()?, TempDir::new()?);
    let reason = match std::fs::read_to_string("/proc/self/mounts")?.contains(" cgroup2 ") {
        true => "no_prober",
        false => "no_cgroup_v2",
    };
    let recorder = site.record(dir.path(), SOON)?;
    (recorder.wait_for("idle_unavailable", &[("reason", reason)], 1.0)).map(drop)
}
