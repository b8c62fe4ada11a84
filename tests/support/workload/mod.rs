//! The processes that get traced, and the ones that probe them.
//!
//! Each is the running executable started again in a role, so that a guest needs only one file.
//! `main` must therefore begin with [`play_role_if_asked`]. Parent and child exchange lines of JSON,
//! and the child ends when its input closes, so none outlives a killed test.

pub mod burner;
mod grpc;
pub mod prober;
pub mod process;
mod request;
pub mod server;
pub mod site;
mod tls;
pub mod visitor;
pub mod waits;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::exit;
use std::time::Duration;
use std::{env, hint, thread};

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::process::Process;
use crate::clock::{MS, thread_cpu_ns};

const VARIABLE: &str = "THROTTLETRACE_WORKLOAD";

/// With this argument and a number, the executable ends once it has used that many ms of CPU.
pub const SPEND_CPU: &str = "--spend-cpu";

/// With this argument, a port, a path and a number, it fails unless loopback answers within that many ms.
pub const ASK: &str = "--ask";

#[derive(Deserialize, Serialize)]
enum Role {
    Burner(burner::Load),
    Prober,
    /// Its command line, and the files by which it joins its cgroups.
    Program(Vec<OsString>, Vec<PathBuf>),
    Server(server::Config),
    ClosedServer(server::Config),
    Site(site::Config),
}

/// Never returns in a process that was started as a workload.
pub fn play_role_if_asked() {
    if env::args_os()
        .nth(1)
        .is_some_and(|first| first == SPEND_CPU)
        && let Some(Ok(ms)) = env::args().nth(2).map(|ms| ms.parse::<u64>())
    {
        // Its start-up counts, however long that takes on this machine.
        spend_cpu((ms * MS).saturating_sub(thread_cpu_ns()));
        exit(0);
    }
    if let [_, first, port, path, ms] = &Vec::from_iter(env::args())[..]
        && first == ASK
    {
        exit(ask(port, path, ms).is_err().into());
    }
    if env::var_os(VARIABLE).is_some() {
        exit_on_error(play_role());
        exit(0);
    }
}

pub fn ask(port: &str, path: &str, ms: &str) -> Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port.parse()?))?;
    server.set_read_timeout(Some(Duration::from_millis(ms.parse()?)))?;
    server.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    Ok(server.read_exact(&mut [0])?)
}

fn play_role() -> Result<()> {
    match receive()?.context("no role")? {
        Role::Burner(load) => burner::run(load),
        Role::Prober => prober::run(),
        Role::Program(argv, joins) => process::exec(&argv, &joins),
        Role::Server(config) => server::run(config),
        Role::ClosedServer(config) => server::run_closed(config),
        Role::Site(config) => site::run(config),
    }
}

/// The parent's next message, or `None` once it has gone.
fn receive<T: DeserializeOwned>() -> Result<Option<T>> {
    let line = io::stdin().lines().next().transpose()?;
    Ok(line.map(|line| serde_json::from_str(&line)).transpose()?)
}

fn send(message: &impl Serialize) -> Result<()> {
    write_line(&mut io::stdout(), message)
}

fn write_line(output: &mut impl Write, message: &impl Serialize) -> Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    Ok(output.write_all(line.as_bytes())?)
}

fn exit_on_error(result: Result<()>) {
    if let Err(error) = result {
        eprintln!("workload: {error:#}");
        exit(1);
    }
}

/// Starts a thread whose failure ends the workload, so that the parent notices.
fn spawn_thread(work: impl FnOnce() -> Result<()> + Send + 'static) {
    thread::spawn(|| exit_on_error(work()));
}

/// Uses that much CPU time, however long it takes.
pub fn spend_cpu(ns: u64) {
    let end_ns = thread_cpu_ns() + ns;
    while thread_cpu_ns() < end_ns {
        for step in 0..1000 {
            hint::black_box(step);
        }
    }
}

/// The CPUs that this process may use.
pub fn cpus() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .collect())
}

/// Keeps this thread, and those that it starts, on one CPU.
pub fn pin(cpu: Option<usize>) -> Result<()> {
    if let Some(cpu) = cpu {
        let mut set = CpuSet::new();
        set.set(cpu);
        sched_setaffinity(None, &set)?;
    }
    Ok(())
}
