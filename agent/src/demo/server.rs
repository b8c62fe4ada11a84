//! The demo's workload, which runs as a child process inside the demo's cgroup.

use std::{
    hint::black_box,
    io::{self, BufRead, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

const BUSY_THREADS: usize = 2;
const HEALTH_WORK: Duration = Duration::from_millis(60);
const READY_WAIT: Duration = Duration::from_millis(1300);

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

fn work(amount: Duration) {
    let start = cpu_time();
    while cpu_time().saturating_sub(start) < amount {
        (0..20_000u32).for_each(|step| _ = black_box(step));
    }
}

fn answer(mut connection: TcpStream) -> io::Result<()> {
    let mut request = [0; 512];
    let len = connection.read(&mut request)?;
    if request[..len].starts_with(b"GET /ready") {
        thread::sleep(READY_WAIT);
    } else {
        work(HEALTH_WORK);
    }
    connection.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\nConnection: close\r\n\r\nok\n")
}

fn accept(listener: &TcpListener) {
    for connection in listener.incoming().flatten() {
        // A handler that cannot start shows up as a reset probe.
        let _ = thread::Builder::new()
            .name("handler".into())
            .spawn(|| answer(connection));
    }
}

/// The pod of deploy/examples: it warms up on several threads, as a JIT does, and is then idle.
pub fn serve_example() -> Result<()> {
    const THREADS: usize = 4;
    const WARM_UP_EACH: Duration = Duration::from_millis(2500);
    let listener = TcpListener::bind("[::]:8080").or_else(|_| TcpListener::bind("0.0.0.0:8080"))?;
    for _ in 0..THREADS {
        thread::Builder::new()
            .name("warm-up".into())
            .spawn(|| work(WARM_UP_EACH))?;
    }
    accept(&listener);
    Ok(())
}

/// Starts at a line on standard input and ends when that closes, so it cannot outlive the demo.
pub fn serve() -> Result<()> {
    let mut input = io::stdin().lock();
    if input.read_line(&mut String::new())? == 0 {
        return Ok(());
    }
    let listener = TcpListener::bind("127.0.0.1:0")?;
    writeln!(io::stdout(), "{}", listener.local_addr()?)?;
    for _ in 0..BUSY_THREADS {
        thread::Builder::new()
            .name("burn".into())
            .spawn(|| work(Duration::MAX))?;
    }
    thread::Builder::new()
        .name("accept".into())
        .spawn(move || accept(&listener))?;
    io::copy(&mut input, &mut io::sink())?;
    Ok(())
}
