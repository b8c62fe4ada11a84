//! What runs in the pods of `cargo xtask e2e`: a health endpoint that can be put in trouble.

use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use rustix::time::{ClockId, clock_gettime};

const PORT: u16 = 8080;
/// The trouble lasts while this file exists.
const TROUBLE_FILE: &str = "/control/trouble";
const STALL_FILE: &str = "/control/stall";
const QUIT_FILE: &str = "/control/quit";
const POLL: Duration = Duration::from_millis(250);
/// Well inside kubelet's timeout of 1 s.
const PROMPT: Duration = Duration::from_millis(700);

static IN_TROUBLE: AtomicBool = AtomicBool::new(false);

/// With no command it only waits, as a pod's sandbox does.
#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    mode: Option<Mode>,
}

#[derive(Subcommand)]
enum Mode {
    /// Answer HTTP requests, each on a thread of its own
    Serve(Server),
    /// Pass as an exec probe, but too late while /control/stall exists
    Check,
    /// Wait for trouble, then exit with code 3
    Crash,
    /// Wait for trouble, then take memory without end
    Leak,
    /// As a preStop hook, make the server exit by itself
    Quit,
}

#[derive(Args, Clone, Copy)]
struct Server {
    /// CPU time that each request needs
    #[arg(long, default_value_t = 0)]
    work_ms: u64,
    /// In trouble, how long each request sleeps
    #[arg(long, default_value_t = 0)]
    sleep_ms: u64,
    /// In trouble, how many threads spin
    #[arg(long, default_value_t = 0)]
    burners: usize,
}

fn main() -> Result<()> {
    match Cli::parse().mode {
        Some(Mode::Serve(server)) => server.run(),
        Some(Mode::Check) => {
            if Path::new(STALL_FILE).exists() {
                thread::sleep(Duration::from_secs(10));
            }
            Ok(())
        }
        Some(Mode::Crash) => {
            await_trouble();
            process::exit(3)
        }
        Some(Mode::Leak) => {
            await_trouble();
            loop {
                black_box(vec![1_u8; 1 << 20].leak());
            }
        }
        Some(Mode::Quit) => {
            fs::write(QUIT_FILE, "")?;
            // The runtime sends no signal while the hook runs.
            thread::sleep(Duration::from_secs(10));
            Ok(())
        }
        None => loop {
            thread::park();
        },
    }
}

impl Server {
    fn run(self) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT))
            .with_context(|| format!("cannot listen on port {PORT}"))?;
        println!("listening");
        let burners = (0..self.burners).map(|_| spawn("burner", burn));
        let burners = burners.collect::<Result<Vec<_>>>()?;
        spawn("control", move || follow_trouble_file(&burners))?;
        loop {
            let (client, _) = listener.accept().context("cannot accept")?;
            spawn("handler", move || match self.answer(&client) {
                Ok(took) if took < PROMPT => println!("answered promptly, in {took:?}"),
                Ok(took) => println!("answered late, in {took:?}"),
                Err(error) => println!("could not answer: {error}"),
            })?;
        }
    }

    fn answer(self, mut client: &TcpStream) -> io::Result<Duration> {
        let start = Instant::now();
        for line in BufReader::new(client).lines() {
            if line?.is_empty() {
                break;
            }
        }
        if IN_TROUBLE.load(Ordering::Relaxed) {
            thread::sleep(Duration::from_millis(self.sleep_ms));
        }
        // Counted in CPU time, so that the need is the same however slow the emulation is.
        let done = cpu_time() + Duration::from_millis(self.work_ms);
        while cpu_time() < done {
            spin();
        }
        client
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\nConnection: close\r\n\r\nok\n")?;
        Ok(start.elapsed())
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<thread::Thread> {
    let handle = thread::Builder::new().name(name.into()).spawn(work);
    let handle = handle.with_context(|| format!("cannot start a {name} thread"))?;
    Ok(handle.thread().clone())
}

/// Removes the file, so that the next container has no trouble.
fn await_trouble() {
    println!("waiting");
    while fs::remove_file(TROUBLE_FILE).is_err() {
        thread::sleep(POLL);
    }
}

fn follow_trouble_file(burners: &[thread::Thread]) {
    loop {
        if fs::remove_file(QUIT_FILE).is_ok() {
            let _ = fs::remove_file(TROUBLE_FILE);
            process::exit(0);
        }
        let trouble = Path::new(TROUBLE_FILE).exists();
        IN_TROUBLE.store(trouble, Ordering::Relaxed);
        if trouble {
            burners.iter().for_each(thread::Thread::unpark);
        }
        thread::sleep(POLL);
    }
}

fn burn() {
    loop {
        thread::park();
        while IN_TROUBLE.load(Ordering::Relaxed) {
            spin();
        }
    }
}

fn spin() {
    for step in 0..20_000 {
        black_box(step);
    }
}

fn cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
