//! What runs in the pods of the cluster tests. Their trouble lasts while `TROUBLE_FILE` exists.
//!
//! | Arguments | Does |
//! |---|---|
//! | none | only waits, as a pod's sandbox does |
//! | `serve [THREADS]` | is the Rust test server; in trouble, that many threads spin beside it |
//! | `accept` | takes TCP probes, and in trouble leaves its accept queue full |
//! | `check` | passes as an exec probe, but in trouble too late |
//! | `ask PORT` | prints `ok` once the server there has answered, as a chart's script wants it |
//! | `fail` | fails as an exec probe, with code 4 |
//! | `probe PORT SECONDS` | sends one probe as kubelet does, with that timeout, and prints its outcome |
//! | `crash`, `leak` | waits for trouble, then exits with code 3, or takes memory without end |
//! | `quit` | as a preStop hook, makes the server exit by itself |

use std::hint::black_box;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, process, thread};

use anyhow::{Result, bail};
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::workload::prober::{self, Client, Request};
use throttletrace_tests::workload::server::{self, TROUBLE_FILE};

const QUIT_FILE: &str = "/control/quit";
const POLL_MS: u64 = 250;

static IN_TROUBLE: AtomicBool = AtomicBool::new(false);

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [] => loop {
            thread::park();
        },
        ["serve"] => serve(0)?,
        ["serve", threads] => serve(threads.parse()?)?,
        ["accept"] => accept()?,
        ["check"] => sleep_ms(10_000 * u64::from(is_in_trouble())),
        ["ask", port] => throttletrace_tests::workload::ask(port, "/healthz", "60000")
            .map(|()| println!("ok"))?,
        ["fail"] => process::exit(4),
        ["probe", port, seconds] => probe(port.parse()?, seconds.parse()?)?,
        ["crash"] => {
            await_trouble();
            process::exit(3)
        }
        ["leak"] => {
            await_trouble();
            loop {
                black_box(vec![1_u8; 1 << 20].leak());
            }
        }
        ["quit"] => {
            fs::write(QUIT_FILE, "")?;
            // The runtime sends no signal while the hook runs.
            sleep_ms(10_000);
        }
        _ => bail!("unknown arguments {arguments:?}"),
    }
    Ok(())
}

fn probe(port: u16, seconds: u64) -> Result<()> {
    let attempt = prober::attempt(Request {
        client: Client::Kubelet,
        address: (Ipv4Addr::LOCALHOST, port).into(),
        path: "/healthz".into(),
        timeout: Duration::from_secs(seconds),
    })?;
    println!("{}", serde_json::to_string(&attempt.outcome)?);
    Ok(())
}

fn is_in_trouble() -> bool {
    Path::new(TROUBLE_FILE).exists()
}

/// Removes the file, so that the next container has no trouble.
fn await_trouble() {
    while fs::remove_file(TROUBLE_FILE).is_err() {
        sleep_ms(POLL_MS);
    }
}

fn serve(threads: usize) -> Result<()> {
    server::start_from_env()?;
    let burners = Vec::from_iter((0..threads).map(|_| thread::spawn(burn)));
    while fs::remove_file(QUIT_FILE).is_err() {
        IN_TROUBLE.store(is_in_trouble(), Ordering::Relaxed);
        if IN_TROUBLE.load(Ordering::Relaxed) {
            burners.iter().for_each(|burner| burner.thread().unpark());
        }
        sleep_ms(POLL_MS);
    }
    Ok(fs::remove_file(TROUBLE_FILE)?)
}

fn burn() {
    loop {
        thread::park();
        while IN_TROUBLE.load(Ordering::Relaxed) {
            black_box(());
        }
    }
}

/// The kernel answers a TCP probe, so only a full accept queue makes one late.
fn accept() -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 7070))?;
    // With no backlog, the queue holds one connection.
    socket2::SockRef::from(&listener).listen(0)?;
    loop {
        listener.accept()?;
        while is_in_trouble() {
            sleep_ms(POLL_MS);
        }
    }
}
